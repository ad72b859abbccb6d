"""Stable-Baselines3's SAC with its defaults, seeing the whole state: TASK SEED FRAMES EPISODES.

It gets one thread, as believer's small networks do. The score is printed as JSON.
"""

import time

STARTED = time.monotonic()  # Start-up counts, as it does for believer.

import json  # noqa: E402
import sys  # noqa: E402

import torch  # noqa: E402
from stable_baselines3 import SAC  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402

from benchmarks.peers import score  # noqa: E402


def main(task: str, seed: int, frames: int, episodes: int) -> None:
    torch.set_num_threads(1)
    model = SAC("MlpPolicy", task, seed=seed, device="cpu").learn(frames)
    seconds, fresh = time.monotonic() - STARTED, make_vec_env(task, 8, seed=10**6 + seed)
    result = score(model, fresh, episodes)
    print(json.dumps(result | {"seconds": seconds, "frames": frames}, default=float))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
