"""The algorithm, batches and updates that suit the budget, the simulator and the actions."""

import math
from collections.abc import Collection

from believer.envs.simulator import Simulator
from believer.spec import Field
from believer.train.config.schema import Choice, Config

LEARNER_SECONDS, REUSE_SECONDS = 30e-6, 40e-6  # For each frame and each reuse, about, on one core.
ROLLOUTS = 32, 4096  # Frames.
MOST_EFFORT = 8
LEAST_LANES, LEAST_HORIZON = 4, 8
RANDOM_SHARE, RANDOM_FRAMES = 0.05, (40_000, 120_000)
SLOW_SECONDS = 2e-3  # For a frame. From here, the replay algorithm's updates repay their time.
REPLAYED_FRAMES, REUSES = 6_400_000, (8, 256)  # In a whole run, and for each frame played.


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


def choose_algorithm(config: Config, simulator: Simulator) -> Choice:
    """Replay learns more from a frame, and PPO from a second of computing."""
    seconds = simulator.seconds_per_frame
    if seconds >= SLOW_SECONDS and expected_frames(config, seconds) <= config.belief.replay:
        reason = f"The simulator gives only {1 / seconds:,.0f} frames a second, so each is reused"
        return Choice(reason, {"algorithm": "replay"})
    return Choice("The minutes allow enough frames for PPO", {"algorithm": "ppo"})


def choose_pace(config: Config, simulator: Simulator, automatic: Collection[str]) -> Choice:
    frames = expected_frames(config, simulator.seconds_per_frame)
    continuous = simulator.interface.action.kind == "box"
    if config.algorithm == "replay":
        settings = _for_replay(frames, simulator.seconds_per_frame if config.minutes else math.inf)
    else:
        settings = _for_ppo(frames, continuous, config, simulator, automatic)
    kind = "continuous" if continuous else "discrete"
    reason = f"For about {float(f'{frames:.2g}'):,.0f} frames of {kind} actions"
    return Choice(reason, {"lanes": simulator.lanes} | settings)


def _for_replay(frames: float, seconds_per_frame: float) -> dict[str, float]:
    """Learning takes no longer than play does. A small budget shortens only the random play."""
    least, most = REUSES
    reuse = int(max(min(REPLAYED_FRAMES / frames, seconds_per_frame / REUSE_SECONDS, most), least))
    return {
        "policy.horizon": LEAST_HORIZON,
        "replay.reuse": reuse,
        "collect.frames": int(min(max(RANDOM_SHARE * frames, min(frames / 5, 1000)), 40_000)),
        "collect.full_budget": math.ceil(min(frames, 400_000)),
        "representation.refit": reuse / 32,
        "belief.refit": reuse / 8,
    }


def _for_ppo(
    frames: float,
    continuous: bool,
    config: Config,
    simulator: Simulator,
    automatic: Collection[str],
) -> dict[str, float]:
    rollout = rollout_frames(frames, continuous)
    # While the minutes go on the simulator, more work on each frame costs next to nothing.
    slowness = simulator.seconds_per_frame / LEARNER_SECONDS if config.minutes else 0
    effort = int(min(max(slowness / 10, 1), MOST_EFFORT))
    minibatch = max(rollout // 4, min(256 // effort, rollout // 2))
    minibatch = minibatch if "policy.minibatch" in automatic else config.policy.minibatch
    least, most = RANDOM_FRAMES
    # A Gaussian's entropy has no maximum, so a bonus would only fight the falling noise.
    quiet = {"policy.entropy": 0.0, "policy.exploration": 0.0}
    return (quiet if continuous else {}) | {
        "policy.horizon": max(rollout // simulator.lanes, LEAST_HORIZON),
        "policy.minibatch": minibatch,
        "policy.epochs": max(4 if continuous and frames < 3e6 else 2, effort),
        "policy.rate": round((2.8e-3 if continuous else 5e-3) * min(minibatch / 1024, 1) ** 0.5, 4),
        "policy.gae_lambda": 0.95 if continuous else 0.85,
        "collect.frames": int(min(max(RANDOM_SHARE * frames, least), most)),
        "representation.refit": effort * max(0.06, 32 / rollout),
        "representation.extra_updates": int(min(frames / 3000, 2000)),
        "belief.refit": effort * max(0.75, 512 / rollout),
        "belief.extra_updates": int(min(frames / 3000, 2000)),
    }
