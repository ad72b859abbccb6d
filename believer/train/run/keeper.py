"""Keeps a run's scores, and decides when its checkpoints are written and what they hold."""

from collections.abc import Iterable

from believer.train.data.experience import Experience
from believer.train.data.records import under_prefix, with_prefix
from believer.train.objectives import Objective, Shared
from believer.train.run.budget import Budget
from believer.train.run.checkpoints import Checkpoint, Header
from believer.train.run.folder import Run
from believer.train.run.monitor import DivergedError
from believer.train.run.scores import Scoreboard, Scores, holds_up, score_of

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
        self.scores.random, self.scores.optimum = score_of(random_play.returns()), optimum

    def note_belief(self, learned: bool) -> None:
        self.scores.belief_learned = learned

    def open_window(self) -> None:
        """Begin to score lanes that have just been reset."""
        self.board, self.judged = Scoreboard(self.budget.lanes), self.budget.policy_progress()

    def record(self, played: Experience, progress: float) -> float | None:
        """Score a rollout, and give the latest mean return."""
        self.board.record(played)
        score = self.board.score()
        self.scores.training = score or self.scores.training
        if self.board.complete and progress >= self.judged + JUDGE_EVERY:
            self.judged = progress
            self.judge()
            self.board.turn_over()
        return score.mean_return if score else None

    def judge(self) -> None:
        score, peak = self.scores.training, self.scores.peak
        if score and (peak is None or score.mean_return > peak.mean_return):
            self.scores.peak = score
        if holds_up(score, peak):
            self.run.save("best", self._checkpoint())

    def save(self) -> None:
        checkpoint = self._checkpoint()
        last = Checkpoint(checkpoint.header, dict(checkpoint.tensors))
        for name, optimiser in self.optimisers.items():
            last.tensors |= with_prefix(name, optimiser.state())
        self.run.save("last", last)
        if self.scores.peak is None:
            self.run.save("best", checkpoint)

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
        return Checkpoint(header, with_prefix("model", networks.state_dict()))
