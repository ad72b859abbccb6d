"""sb3-contrib's RecurrentPPO on a budget of minutes: TASK SEED MINUTES EPISODES.

It gets what believer's defaults get where it can: scaled rewards and observations, and a
learning rate that falls over the budget. The score is printed as JSON.
"""

import time

STARTED = time.monotonic()  # Start-up counts, as it does for believer.

import json  # noqa: E402
import sys  # noqa: E402

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
from gymnasium.wrappers import DtypeObservation, FlattenObservation  # noqa: E402
from minigrid.wrappers import ImgObsWrapper  # noqa: E402
from sb3_contrib import RecurrentPPO  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize  # noqa: E402

from benchmarks.peers import score  # noqa: E402

LANES = 32


class Deadline(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds

    def left(self) -> float:
        return max(0, 1 - (time.monotonic() - STARTED) / self.seconds)

    def _on_step(self) -> bool:
        return self.left() > 0


def lanes_of(task: str, seed: int, **scaling: bool) -> VecNormalize:
    def make() -> gymnasium.Env:
        env = gymnasium.make(task, disable_env_checker=True)
        if task.startswith("minigrid:"):
            env = ImgObsWrapper(env)
        # Its LSTM fails on a MultiDiscrete observation, which this makes one-hot.
        is_discrete = isinstance(env.observation_space, gymnasium.spaces.Discrete)
        # Its buffer has the space's dtype, and integers would truncate the scaled observations.
        return env if is_discrete else DtypeObservation(FlattenObservation(env), np.float32)

    lanes = VecMonitor(DummyVecEnv([make] * LANES))
    lanes.seed(seed)
    return VecNormalize(
        lanes, norm_obs=isinstance(lanes.observation_space, gymnasium.spaces.Box), **scaling
    )


def main(task: str, seed: int, minutes: float, episodes: int) -> None:
    deadline, lanes = Deadline(60 * minutes), lanes_of(task, seed)
    model = RecurrentPPO(
        "MlpLstmPolicy",
        lanes,
        learning_rate=lambda _: 1e-3 * min(1, 1.5 * deadline.left()),
        n_steps=128,
        batch_size=1024,
        n_epochs=4,
        ent_coef=0.005,
        policy_kwargs={"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False},
        seed=seed,
    )
    began = time.monotonic()
    model.learn(10**12, callback=deadline)
    ended = time.monotonic()
    fresh = lanes_of(task, 10**6 + seed, training=False, norm_reward=False)
    if fresh.norm_obs:
        fresh.obs_rms = lanes.obs_rms
    result = score(model, fresh, episodes) | {
        "seconds": ended - STARTED,
        "frames": model.num_timesteps,
        "frames_per_second": model.num_timesteps / (ended - began),
    }
    print(json.dumps(result, default=float))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]))
