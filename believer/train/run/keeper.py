"""Keeps a run's scores, and decides when its checkpoints are written and what they hold."""

from collections.abc import Iterable, Sequence

from believer.envs.simulator import Simulator
from believer.spec import Score
from believer.train.data.experience import Experience
from believer.train.data.records import under_prefix, with_prefix
from believer.train.data.rollout import Rollout
from believer.train.objectives import Objective, Shared
from believer.train.run.budget import Budget
from believer.train.run.checkpoints import Checkpoint, Header
from believer.train.run.folder import Run
from believer.train.run.monitor import DivergedError
from believer.train.run.scoreboard import Scoreboard
from believer.train.run.scores import SURE, Scores, holds_up, score_openings, score_play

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
        self.next_trial = 0.0  # Of the target, by the policy phase's progress.

    def restore_optimisers(self, last: Checkpoint) -> None:
        for name, optimiser in self.optimisers.items():
            optimiser.load(under_prefix(name, last.tensors))

    def note_baselines(self, random_play: Experience, simulator: Simulator) -> None:
        scores = self.scores
        outcomes = (random_play.reward, random_play.ended, random_play.counted)
        scores.random, scores.random_openings = score_play(*outcomes), score_openings(*outcomes)
        scores.optimum, scores.threshold = simulator.best_return(), simulator.reward_threshold
        scores.endless = simulator.time_limit is None and not random_play.ended.any()

    def note_belief(self, learned: bool) -> None:
        self.scores.belief_learned = learned

    def open_window(self) -> None:
        """Begin to score lanes that have just been reset."""
        scores, latest = self.scores, self.scores.training or self.scores.random
        self.board = Scoreboard(self.budget.lanes, per_step=latest is None or latest.per_step)
        scores.earned = scores.most_likely = scores.confirmed = None
        self.judged, self.candidate = self.budget.policy_progress(), self._checkpoint()
        self.has_played = True  # The candidate plays the first rollout.

    def record(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """Score a rollout, and give the latest score as a metric.

        Weights become the best once they have opened a window of episodes that held up. The
        latest weights have not played yet, so they only become the next candidate, whose window
        waits for any rollouts that older weights are still playing.
        """
        scores, board = self.scores, self.board
        if not self.has_played and rollout.version >= self.candidate.header.counters.updates:
            self.has_played = True
            board.turn_over()
        board.record(rollout.experience, rollout.cut, rollout.lanes)
        if board.longest > self.budget.counters.episode_steps:
            self._note_longer_episode(board.longest)
        if (score := board.score()) is None:
            return {}
        scores.training = score
        if self.has_played and board.complete and progress >= self.judged + JUDGE_EVERY:
            peak = scores.peak if scores.peak and scores.peak.per_step == score.per_step else None
            scores.peak = score if peak is None or score.mean_return > peak.mean_return else peak
            if holds_up(score, peak):
                self.candidate.header.scores = scores.model_copy()
                self.run.save("best", self.candidate)
            self.judged, self.candidate, self.has_played = progress, self._checkpoint(), False
            if self._may_finish_early(progress) and scores.reached(score, SURE):
                self.budget.wind_down(self.run.config.policy.guide_until)
        return {"reward_per_step" if score.per_step else "return": score.mean_return}

    def _note_longer_episode(self, steps: int) -> None:
        scores, first = self.scores, not self.budget.counters.episode_steps
        self.budget.expect_episodes(steps)
        scores.endless = False
        if first and scores.random and scores.random.per_step:  # It was cut off before its end.
            length = max(scores.random.steps or 0, steps)
            scores.random = scores.random.model_copy(update={"steps": length})

    def _may_finish_early(self, progress: float) -> bool:
        config = self.run.config
        return config.finish_early and config.target is None and progress >= self.next_trial

    def on_target(self) -> bool:
        """Whether training's score makes the target worth a trial. Each failure waits longer."""
        target, progress = self.run.config.target, self.budget.policy_progress()
        if target is None or progress < self.next_trial or not self.board.complete:
            return False
        return self.scores.meets(self.scores.training, target, errors=1)

    def is_over(self, trial: Score | None, spent: bool) -> bool:
        """Whether the run ends with this `trial`. One that wound down too soon takes up again."""
        target, budget = self.run.config.target, self.budget
        if target is not None and self.scores.meets(trial, target):
            self.scores.confirmed = target
        if budget.counters.wind_down and not self.scores.reached(trial):
            budget.reopen()
            spent = False
        self.next_trial = 1.3 * budget.policy_progress() + JUDGE_EVERY
        return spent or self.scores.confirmed is not None

    def choose(self, trial: Score | None, most_likely: Score | None) -> Checkpoint:
        """The latest weights, if their `trial` on fresh episodes held up, or else the best."""
        peak, confirmed = self.scores.peak, self.scores.confirmed is not None
        self.chose_latest = (
            confirmed or peak is None or (trial is not None and holds_up(trial, peak))
        )
        self.scores.most_likely = most_likely if self.chose_latest else None
        return self._checkpoint() if self.chose_latest else self.run.load("best")

    def crown(self, chosen: Checkpoint, earned: Score | None, openings: Sequence[Score]) -> None:
        """Save the `chosen` weights as the best, with what they have since `earned`."""
        chosen.header.scores.earned, chosen.header.scores.earned_openings = earned, list(openings)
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
