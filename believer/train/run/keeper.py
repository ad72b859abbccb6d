"""Keeps a run's scores, and decides when its checkpoints are written and what they hold."""

from collections.abc import Iterable

from believer.spec import Score
from believer.train.data.experience import Experience
from believer.train.data.records import under_prefix, with_prefix
from believer.train.data.rollout import Rollout
from believer.train.objectives import Objective, Shared
from believer.train.run.budget import Budget
from believer.train.run.checkpoints import Checkpoint, Header
from believer.train.run.folder import Run
from believer.train.run.monitor import DivergedError
from believer.train.run.scores import Scoreboard, Scores, holds_up, score_of, whole_returns

JUDGE_EVERY = 0.04  # Of the policy phase.


class Keeper:
    def __init__(
        self,
        run: Run,
        budget: Budget,
        scores: Scores,
        shared: Shared,
        objectives: Iterable[Objective],
    ) -> None:
        self.run, self.budget, self.scores, self.shared = run, budget, scores, shared
        self.optimisers = {each.phase: each.optimiser for each in objectives if each.optimiser}

    def restore_optimisers(self, last: Checkpoint) -> None:
        for name, optimiser in self.optimisers.items():
            optimiser.load(under_prefix(name, last.tensors))

    def note_baselines(self, random_play: Experience, optimum: float | None) -> None:
        returns = whole_returns(random_play.reward, random_play.ended)
        self.scores.random, self.scores.optimum = score_of(returns), optimum

    def note_belief(self, learned: bool) -> None:
        self.scores.belief_learned = learned

    def open_window(self) -> None:
        """Begin to score lanes that have just been reset."""
        self.board, self.judged = Scoreboard(self.budget.lanes), self.budget.policy_progress()
        self.scores.earned, self.candidate = None, self._checkpoint()

    def record(self, rollout: Rollout, progress: float) -> float | None:
        """Score a rollout, and give the latest mean return.

        Weights become the best once they have opened a window of episodes that held up. The
        latest weights have not played yet, so they only become the next candidate.
        """
        self.board.record(rollout.experience, rollout.cut)
        score = self.board.score()
        self.scores.training = score or self.scores.training
        self.budget.expect_episodes(max(self.board.longest, self.budget.counters.episode_steps))
        if score and self.board.complete and progress >= self.judged + JUDGE_EVERY:
            peak = self.scores.peak
            if peak is None or score.mean_return > peak.mean_return:
                self.scores.peak = score
            if holds_up(score, peak):
                self.candidate.header.scores = self.scores.model_copy()
                self.run.save("best", self.candidate)
            self.judged, self.candidate = progress, self._checkpoint()
            self.board.turn_over()
        return score.mean_return if score else None

    def choose(self, trial: Score | None) -> Checkpoint:
        """The latest weights, if their `trial` on fresh episodes held up, or else the best."""
        peak = self.scores.peak
        self.chose_latest = peak is None or (trial is not None and holds_up(trial, peak))
        return self._checkpoint() if self.chose_latest else self.run.load("best")

    def crown(self, chosen: Checkpoint, earned: Score | None) -> None:
        """Save the `chosen` weights as the best, with what they have since `earned`."""
        chosen.header.scores.earned = earned
        self.scores.earned = earned if self.chose_latest else None
        self.run.save("best", chosen)

    def save(self) -> None:
        checkpoint = self._checkpoint()
        last = Checkpoint(checkpoint.header, dict(checkpoint.tensors))
        for name, optimiser in self.optimisers.items():
            last.tensors |= with_prefix(name, optimiser.state())
        self.run.save("last", last)
        if self.scores.peak is None and self.budget.counters.phase != "done":
            self.run.save("best", checkpoint)  # There is nothing better to export.

    def _checkpoint(self) -> Checkpoint:
        networks = self.shared.networks
        if not all(parameter.isfinite().all() for parameter in networks.parameters()):
            raise DivergedError("training diverged; lower the learning rates")
        self.budget.elapsed()
        header = Header(
            blueprint=networks.agent.blueprint,
            counters=self.budget.counters,
            repairs=self.shared.repairs,
            scores=self.scores,
        )
        weights = {name: tensor.clone() for name, tensor in networks.state_dict().items()}
        return Checkpoint(header.model_copy(deep=True), with_prefix("model", weights))
