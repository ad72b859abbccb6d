"""Where a run stands against its budget of frames and minutes."""

import math
import time
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from believer.train.config.schema import Config

Phase = Literal["collect", "trial", "representation", "belief", "policy", "done"]
# Kept back from the budget, for the held-out episodes, calibration, checkpoints and the exit.
CLOSING_SECONDS, EXIT_SECONDS = 7, 2
CLOSING_TIME_SHARES = 0.02, 0.2  # The closing seconds are held between these shares of the minutes.
HELD_OUT_SHARES = 0.03, 0.04  # Of the frames, for each of the two plays.
LEAST_HELD_OUT_STEPS, PLENTY_OF_FRAMES = 128, 50_000
PRETRAINING_TIME_SHARE = 0.08  # Of a budget in minutes, at most, for each phase.
# Of the frames that the policy needed to reach its goal: for guidance to fade in, at most, and then
# for the rest. A bonus that goes faster than the critic can follow looks like a penalty.
FADING, SETTLING = 0.75, 0.5


class WindDown(NamedTuple):
    """The policy phase's `progress` at these counts of `frames`, in place of the budget's own."""

    frames: tuple[int, int, int]
    progress: tuple[float, float, float]


class Counters(BaseModel):
    """How far a run has come. Only its Budget changes these."""

    phase: Phase = "collect"
    updates: int = 0  # In this phase.
    frames: int = 0
    seconds: float = 0
    phase_began: float = 0  # Seconds.
    policy_began: tuple[int, float] | None = None  # Frames and seconds. A repair leaves it alone.
    episode_steps: int = 0  # The longest episode so far.
    wind_down: WindDown | None = None


class Budget:
    def __init__(self, config: Config, counters: Counters, lanes: int, started: float) -> None:
        """`started` is when this process began work, by time.monotonic."""
        self.counters, self.lanes = counters, lanes
        self.lanes_at_work = lanes  # A cluster may play more, but holds out only as many.
        self.frames = config.frames or float("inf")
        self.all_seconds = seconds = 60 * (config.minutes or float("inf"))
        self.last_second = max(seconds - EXIT_SECONDS, 0.9 * seconds)  # Held-out play stops here.
        self.pretraining_scale = min(1, self.frames / config.collect.full_budget)
        self._zero = started - counters.seconds

    @property
    def seconds(self) -> float:
        """When learning stops."""
        counters, (least, most) = self.counters, CLOSING_TIME_SHARES
        frames, began = counters.policy_began or (counters.frames, 0)
        lanes = max(self.lanes, self.lanes_at_work)
        step = lanes * (counters.seconds - began) / max(counters.frames - frames, 1)
        playing = 2 * self.trial_steps() * step if counters.frames > frames else 0
        closing = (CLOSING_SECONDS + playing) / self.all_seconds
        return self.all_seconds * (1 - min(max(closing, least), most))

    def elapsed(self) -> float:
        self.counters.seconds = time.monotonic() - self._zero
        return self.counters.seconds

    def spend(self, frames: int) -> None:
        self.counters.frames += frames

    def count_update(self) -> None:
        self.counters.updates += 1

    def expect_episodes(self, steps: int) -> None:
        self.counters.episode_steps = steps

    def reopen(self) -> None:
        """Go on learning, with all of a budget that was cut short or has been raised."""
        self.counters.phase, self.counters.wind_down = "policy", None

    def wind_down(self, guided_until: float) -> None:
        """Hurry through what is left of every schedule, if that ends the run sooner."""
        counters, progress = self.counters, self.policy_progress()
        learned = counters.frames - (counters.policy_began or (0,))[0]
        fading = min(max(guided_until / progress - 1, 0), FADING)
        if counters.wind_down is None and (1 + fading + SETTLING) * progress < 1:
            unguided = counters.frames + int(fading * learned)
            counters.wind_down = WindDown(
                (counters.frames, unguided, unguided + int(SETTLING * learned)),
                (progress, max(progress, guided_until), 1),
            )

    def finish(self) -> None:
        self.counters.phase = "done"

    def begin(self, phase: Phase) -> None:
        counters = self.counters
        counters.phase, counters.updates = phase, 0
        counters.phase_began = self.elapsed()
        if phase == "policy" and counters.policy_began is None:
            counters.policy_began = (counters.frames, counters.seconds)

    def phase_progress(self, done: float, wanted: float) -> float:
        """From 0 to 1: by work done, unless the phase's share of the minutes runs out sooner."""
        by_work = done / max(wanted * self.pretraining_scale, 1)
        spent = self.elapsed() - self.counters.phase_began
        return min(1, max(by_work, spent / (PRETRAINING_TIME_SHARE * self.seconds)))

    def policy_progress(self) -> float:
        """From 0 to 1, over whatever pretraining left of the budget."""
        counters = self.counters
        began_frames, began_seconds = counters.policy_began or (0, 0.0)
        by_frames = (counters.frames - began_frames) / max(
            self._learning_frames() - began_frames, 1
        )
        by_time = (self.elapsed() - began_seconds) / max(self.seconds - began_seconds, 1e-9)
        if counters.wind_down:
            by_frames = float(np.interp(counters.frames, *counters.wind_down))
        return min(1, max(by_frames, by_time))

    def trial_steps(self) -> int:
        """Enough for the longest episode, if the frames allow. Two such plays end a run."""
        least, most = HELD_OUT_SHARES
        frames = self.frames if self.frames < math.inf else self.counters.frames
        frames = self.counters.wind_down.frames[-1] if self.counters.wind_down else frames
        plenty = min(least * frames, PLENTY_OF_FRAMES) / self.lanes
        episode = self.counters.episode_steps + 1
        # A slow simulator's minutes are not to be spent on many short episodes.
        usual = min(LEAST_HELD_OUT_STEPS, max(2 * episode, most * frames / self.lanes))
        wanted = max(episode, usual, plenty)
        return int(min(wanted, most * self.frames / self.lanes))

    def held_out_steps(self) -> int:
        left = (self.frames - self.counters.frames) / self.lanes
        return int(max(0, min(left, self.trial_steps())))

    def held_out_until(self, is_trial: bool) -> float:
        """A trial leaves half of the time."""
        now = self.elapsed()
        return now + (self.last_second - now) / (1 + is_trial)

    def _learning_frames(self) -> float:
        frames = self.frames - 2 * self.trial_steps() * self.lanes
        if wind_down := self.counters.wind_down:
            return min(frames, wind_down.frames[-1])
        return frames

    def room(self, kept_seconds: float) -> tuple[float, float]:
        """The steps and the seconds that are left to learn from, after keeping some time back."""
        steps = (self._learning_frames() - self.counters.frames) / self.lanes
        return steps, self.seconds - self.elapsed() - kept_seconds
