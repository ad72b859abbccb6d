"""Batches and updates that suit the budget, the simulator's speed and the kind of action."""

import math
from collections.abc import Collection

from believer.envs.simulator import Simulator
from believer.spec import Field
from believer.train.config.schema import Choice, Config

LEARNER_SECONDS = 30e-6  # For each frame, about, on one core.
ROLLOUTS = 32, 4096  # Frames.
MOST_EFFORT = 8
LEAST_LANES, LEAST_HORIZON = 4, 8
RANDOM_SHARE, RANDOM_FRAMES = 0.05, (40_000, 120_000)


def expected_frames(config: Config, seconds_per_frame: float) -> float:
    """A budget in frames alone gives the same answer on any machine."""
    by_time = 60 * (config.minutes or math.inf) / (seconds_per_frame + LEARNER_SECONDS)
    return min(config.frames or math.inf, by_time)


def rollout_frames(frames: float, continuous: bool) -> int:
    """A larger budget buys both more rollouts and larger ones, each as its square root.

    Continuous control gains from many small steps. A choice among routes is better made slowly.
    """
    least, most = ROLLOUTS
    return min(
        max(2 ** round(math.log2((2 if continuous else 4) * math.sqrt(frames))), least), most
    )


def lanes_for(frames: float, action: Field | None) -> int:
    # Continuous control takes smaller steps in time, so its advantages need a longer horizon.
    continuous = action is not None and action.kind == "box"
    return max(rollout_frames(frames, continuous) // (64 if continuous else 32), LEAST_LANES)


def choose_pace(config: Config, simulator: Simulator, automatic: Collection[str]) -> Choice:
    frames, lanes = expected_frames(config, simulator.seconds_per_frame), simulator.lanes
    continuous = simulator.interface.action.kind == "box"
    rollout = rollout_frames(frames, continuous)
    # While the minutes go on the simulator, more work on each frame costs next to nothing.
    slowness = simulator.seconds_per_frame / LEARNER_SECONDS if config.minutes else 0
    effort = int(min(max(slowness / 10, 1), MOST_EFFORT))
    minibatch = max(rollout // 4, min(256 // effort, rollout // 2))
    minibatch = minibatch if "policy.minibatch" in automatic else config.policy.minibatch
    least, most = RANDOM_FRAMES
    kind = "continuous" if continuous else "discrete"
    return Choice(
        f"For about {float(f'{frames:.2g}'):,.0f} frames of {kind} actions",
        {
            "lanes": lanes,
            "policy.horizon": max(rollout // lanes, LEAST_HORIZON),
            "policy.minibatch": minibatch,
            "policy.epochs": max(4 if continuous and frames < 3e6 else 2, effort),
            "policy.rate": round(
                (2.8e-3 if continuous else 5e-3) * min(minibatch / 1024, 1) ** 0.5, 4
            ),
            # A Gaussian's entropy has no maximum, so a bonus would only fight the falling noise.
            "policy.entropy": 0.0 if continuous else config.policy.entropy,
            "policy.exploration": 0.0 if continuous else config.policy.exploration,
            "policy.novelty": 0.0 if continuous else config.policy.novelty,
            "policy.gae_lambda": 0.95 if continuous else 0.85,
            "collect.frames": int(min(max(RANDOM_SHARE * frames, least), most)),
            "representation.refit": effort * max(0.06, 32 / rollout),
            "representation.extra_updates": int(min(frames / 3000, 2000)),
            "belief.refit": effort * max(0.75, 512 / rollout),
            "belief.extra_updates": int(min(frames / 3000, 2000)),
        },
    )
