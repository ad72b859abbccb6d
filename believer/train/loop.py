"""The whole algorithm, in order: play at random, pretrain, improve the policy, and hold out."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

from believer.train.calibration.fitting import calibrate
from believer.train.choosing.discount import choose_discount, choose_replay_discount
from believer.train.choosing.fitting import Fitting
from believer.train.choosing.runaway import choose_limit, cut_short
from believer.train.data.episodes import Episodes
from believer.train.data.experience import Experience
from believer.train.data.replay import Replay, Sources
from believer.train.data.rollout import Rollout
from believer.train.networks.bundle import Networks
from believer.train.objectives import Metrics, Pretrained, Shared, make_objectives
from believer.train.objectives.plateau import Plateau
from believer.train.play.arena import Arena
from believer.train.play.collectors import LEAST_STEPS, Collector, Order
from believer.train.play.held_out import HeldOut
from believer.train.play.random_play import RandomPlay, sample_of, whole_episodes, worth_keeping
from believer.train.play.stitching import Stitcher, fold, side_by_side
from believer.train.run.budget import Budget, Phase
from believer.train.run.folder import Run
from believer.train.run.hooks import Callback, Progress
from believer.train.run.keeper import Keeper
from believer.train.run.kept_replay import KeptReplay
from believer.train.run.monitor import Monitor
from believer.train.run.repairs import Repairs
from believer.train.run.scores import Scores
from believer.train.run.stopping import Stop

CHECKPOINT_SECONDS = 20
CHECK_EVERY, CHECK_UNTIL = 0.1, 0.45  # Later, too little would be left to use a repair.
LOGGED_SHARE = 0.9  # Of pretraining's updates, where there is a dataset.


@dataclass
class HeadStart:
    """An earlier run's networks and what it had to repair in them, and logged episodes."""

    networks: Networks | None = None
    repairs: Repairs = field(default_factory=Repairs)
    logged: Experience | None = None


class Trainer:
    def __init__(
        self,
        run: Run,
        arena: Arena,
        head_start: HeadStart,
        device: torch.device,
        monitor: Monitor,
        stop: Stop,
        started: float,
        callback: Callback | None = None,
    ) -> None:
        self.callback, self.arena = callback, arena
        self.run, self.simulator, self.head_start = run, arena.simulator, head_start
        self.device, self.monitor, self.stop = device, monitor, stop
        last = run.load("last") if run.has("last") else None
        self.random_play = RandomPlay(run, device)
        self.counters = last.header.counters if last else self.random_play.counters()
        self.budget = Budget(run.config, self.counters, arena.paced.lanes, started)
        # A resumed run must not play the episodes that it has already played.
        self.seeds = np.random.default_rng([run.config.seed, self.counters.frames])
        self.generator = torch.Generator(device).manual_seed(self._seed())
        logged = head_start.logged
        self.logged = logged and logged.map(lambda tensor: tensor.to(device))
        self.sources = Sources(run.config.belief.replay, self.logged)
        self.stitcher = Stitcher(self.sources, out_of_step=bool(run.config.ray))
        self.kept_replay = KeptReplay(run, self.sources)
        self.kept_replay.restore(device)
        self.first_play: Experience | None = None
        self.has_networks, self.saved_at = False, time.monotonic()
        if last:
            self._take_on(
                last.build(run.config, self.simulator), last.header.repairs, last.header.scores
            )
            self.keeper.restore_optimisers(last)
        run.rewind(self.counters.seconds)
        if self.counters.phase == "done":
            self.budget.reopen()
            self._save()  # Before the new budget is, or a failure would leave it looking spent.

    def train(self) -> None:
        if self.counters.phase != "policy":
            self._play_at_random()
        while self.counters.phase != "done":
            if objective := self.pretrained.get(self.counters.phase):
                self._pretrain(objective)
                continue
            ending = self._improve_policy()
            self.stitcher.flush()
            if ending != "repair":
                trial = self._hold_out(self.networks, is_trial=True)
                if self.keeper.is_over(trial.score, ending == "spent") or ending == "stopped":
                    self._finish(trial)

    def rescue(self) -> str:
        """Save a run that has been stopped, and say how to go on with it."""
        self.stitcher.flush()
        self._save()
        return f"Progress is saved in {self.run.path}; go on with --resume."

    def _play_at_random(self) -> None:
        """Gather what pretraining learns from, and make networks that suit it."""
        if self.counters.phase == "collect" or not self.random_play.streams:
            if self.run.config.ray and not self.counters.frames:
                self.budget.begin("collect")  # Starting the collectors may have used up its time.
            given = (self.arena, self.budget, self.generator, self._seed())
            with closing(self.random_play.collect(*given)) as playing:
                for progress in playing:
                    self._report(progress, {})
        streams = self.random_play.joined()
        if not self.has_networks:
            whole = streams[0] if len(streams) == 1 else fold(streams, 1)  # No episode is split.
            replays = self.run.config.algorithm == "replay"
            for choose in (choose_replay_discount if replays else choose_discount, choose_limit):
                self.monitor.say(self.run.adopt(choose(whole)))
        limit = self.run.config.policy.first_limit
        play = fold([cut_short(s, limit) if limit else s for s in streams], self.budget.lanes)
        self.sources.begin_with(play)
        if not self.has_networks:
            self.run.save_episodes("episodes", Episodes(whole_episodes(play)))
            self.budget.expect_episodes(max(each.longest_episode() for each in streams))
            if self.head_start.networks:
                self._take_on(self.head_start.networks, self.head_start.repairs, Scores())
                self.budget.begin("policy")
            else:
                self._make_networks(play)
                self.budget.begin(self.phases[0])
            self.keeper.note_baselines(side_by_side(streams), self.simulator)
        self.first_play = play

    def _make_networks(self, play: Experience) -> None:
        run, sources = self.run, [play] if self.logged is None else [play, self.logged]
        sample = Experience.concatenate([sample_of(source, self.seeds) for source in sources])
        given = (sample, self.sources, self.generator, self._trial_schedule, self.monitor.say)
        networks = Fitting(run, self.simulator, *given).networks(
            play.longest_episode() or len(play.first)
        )
        run.save_config()
        self._take_on(networks, Repairs(), Scores())

    def _trial_schedule(self, updates: int) -> Iterator[float]:
        self.budget.begin("trial")
        while (progress := self.budget.phase_progress(self.counters.updates, updates)) < 1:
            self.budget.count_update()
            self._report(progress, {})
            yield progress

    def _pretrain(self, objective: Pretrained) -> None:
        budget, counters, updates = self.budget, self.counters, objective.begin()
        plateau = Plateau(objective, self.sources.held_out)
        while (
            updates
            and (progress := budget.phase_progress(counters.updates - plateau.extra, updates)) < 1
        ):
            plateau.count(progress)
            budget.count_update()
            replay = self.sources.for_update(counters.updates, LOGGED_SHARE)
            self._report(progress, objective.pretrain(replay, progress))
        if plateau.extra:
            self.monitor.say(
                f"The {objective.phase} went on improving for {plateau.extra} more updates."
            )
        self.keeper.note_belief(objective.has_learned())
        if not self._repairs([objective]):
            budget.begin(self.phases[self.phases.index(objective.phase) + 1])

    def _improve_policy(self) -> Literal["spent", "stopped", "on target", "repair"]:
        """Learn from rollouts until the budget is spent, or there is reason to stop and look."""
        self._leave_random_play()
        self._save()
        self.random_play.delete()
        self.keeper.open_window()
        given = (self.budget, self.generator, self._seed(), self.networks)
        with self.arena.collector(*given) as collector:
            checked = progress = self.budget.policy_progress()
            ordered = self._order(collector, update_seconds := 0.0)
            while ordered and (rollout := self._take(collector)):
                ordered = collector.ahead and self._order(collector, 2 * update_seconds)
                began = time.monotonic()
                metrics = self._learn(rollout, progress) | collector.infos
                update_seconds, progress = time.monotonic() - began, self.budget.policy_progress()
                self._report(progress, metrics := metrics | self.keeper.record(rollout, progress))
                stopping, repairing = self._is_told_to_stop(collector, progress, metrics), False
                if checked + CHECK_EVERY <= progress < CHECK_UNTIL and not stopping:
                    checked, repairing = progress, self._repairs(self.pretrained.values())
                if stopping or repairing or self.keeper.on_target():
                    if ordered:
                        self._take(collector)  # Its frames count, though it is not wanted.
                    return "stopped" if stopping else "repair" if repairing else "on target"
                ordered = ordered if collector.ahead else self._order(collector, update_seconds)
        return "spent"

    def _is_told_to_stop(self, collector: Collector, progress: float, metrics: Metrics) -> bool:
        if self.callback is None:
            return False
        numbers = {
            name: torch.as_tensor(v, dtype=torch.double).item() for name, v in metrics.items()
        }
        spent = (self.counters.frames, self.counters.seconds)
        told = Progress(self.run, *spent, progress, numbers, collector.call)
        try:
            self.callback(told)
        except Exception:
            self._save()
            raise
        return told.stopped

    def _leave_random_play(self) -> None:
        """It fills the replay at first, and some of it is kept for the belief to rehearse."""
        if self.first_play is not None:
            self._store(self.first_play)
            self.stitcher.flush()
            if self.pretrained and self.run.config.belief.rehearsal:
                self.run.save_episodes("rehearsal", Episodes(worth_keeping(self.first_play)))
        self.first_play = self.sources.held_out = self.sources.random = None
        if self.run.has("rehearsal"):
            kept = self.run.load_episodes("rehearsal").experience
            self.sources.random = Replay(kept.map(lambda tensor: tensor.to(self.device)), 0)
        self.random_play.forget()

    def _order(self, collector: Collector, kept_seconds: float) -> bool:
        """Ask for the next rollout, if the budget has room for it and for the updates to come."""
        steps, seconds = self.budget.room(kept_seconds)
        if steps < LEAST_STEPS or seconds <= 0:
            return False
        progress = self.budget.policy_progress()
        oracle_share = max(objective.oracle_share(progress) for objective in self.objectives)
        steps = int(min(steps, self.run.config.policy.horizon))
        order = Order(self.counters.updates, steps, seconds, oracle_share, progress)
        collector.order(self.networks.weights(), order)
        return True

    def _take(self, collector: Collector) -> Rollout | None:
        if rollout := collector.take():
            self.budget.spend(rollout.experience.first.numel())
        return rollout

    def _learn(self, rollout: Rollout, progress: float) -> Metrics:
        self._store(rollout.experience, rollout.lanes)
        self.budget.count_update()
        metrics: Metrics = {}
        for objective in self.objectives:
            metrics |= objective.learn(rollout, progress)
        return metrics | {"reward": rollout.experience.reward.mean()}

    def _repairs(self, objectives: Iterable[Pretrained]) -> bool:
        """Go back to the phase of the first objective that has failed silently, if any has."""
        repairs = self.shared.repairs
        for objective in objectives if self.run.config.repair else ():
            if repairs.allow(objective.phase) and (reason := objective.repair()):
                self.monitor.say(reason)
                repairs.count(objective.phase)
                self.budget.begin(objective.phase)
                return True
        return False

    def _finish(self, trial: HeldOut) -> None:
        """Choose the best weights by the latest ones' `trial`, and score them on other episodes."""
        chosen = self.keeper.choose(trial.score, trial.most_likely)
        networks = chosen.build(self.run.config).to(self.device)
        fresh = self._hold_out(networks, is_trial=False)
        if fresh.episodes:
            self.run.save_episodes("held-out", fresh.episodes)
        plays = (fresh.played, trial.played if self.keeper.chose_latest else None)
        seconds = self.budget.last_second - self.budget.elapsed()
        given = (self.sources.latest, plays, seconds, self.counters.updates)
        chosen.tensors |= calibrate(networks.agent.cpu(), *given)
        self.keeper.crown(chosen, fresh.score, fresh.openings)
        self.budget.finish()
        self._save()
        self.run.delete("rehearsal")

    def _hold_out(self, networks: Networks, is_trial: bool) -> HeldOut:
        if not self.budget.held_out_steps():
            return HeldOut()
        return self.arena.hold_out(self.budget, self.generator, self._seed(), networks, is_trial)

    def _take_on(self, networks: Networks, repairs: Repairs, scores: Scores) -> None:
        self.networks, self.has_networks = networks.to(self.device), True
        self.shared = Shared(networks, self.generator, self.sources, self.counters, repairs)
        self.objectives = make_objectives(self.shared)
        self.pretrained = {o.phase: o for o in self.objectives if isinstance(o, Pretrained)}
        self.phases: list[Phase] = [*self.pretrained, "policy"]
        self.keeper = Keeper(self.run, self.budget, scores, self.shared, self.objectives)

    def _store(self, experience: Experience, lanes: torch.Tensor | None = None) -> None:
        if any(objective.reads_replay for objective in self.objectives):
            self.stitcher.store(experience, None if lanes is None else lanes.tolist())

    def _seed(self) -> int:
        return int(self.seeds.integers(2**31))

    def _report(self, progress: float, metrics: Metrics) -> None:
        self.monitor.report(self.run, self.counters, progress, metrics)
        self.stop.check()
        if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self._save()

    def _save(self) -> None:
        self.random_play.save()
        self.kept_replay.save()
        if self.has_networks:
            self.keeper.save()
        self.saved_at = time.monotonic()
