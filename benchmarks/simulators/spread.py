"""MPE's simple_spread with the other agents hidden beyond a radius, by method, at equal frames.

`python -m benchmarks.simulators.spread [--frames N] [--seeds N]`
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper

from believer.evaluate import evaluate
from believer.train import export, train

OTHERS = slice(10, 14)  # Of an observation: where the two other agents are, relative to this one.


class Nearsighted(BaseParallelWrapper):
    """The landmarks stay in sight, and `state()` still holds everything."""

    def __init__(self, radius: float = 0.5) -> None:
        super().__init__(simple_spread_v4.parallel_env())
        self.radius = radius

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        return self._hide(*self.env.reset(seed, options))

    def step(self, actions: Any) -> Any:
        return self._hide(*self.env.step(actions))

    def _hide(self, observations: dict[str, np.ndarray], *rest: Any) -> Any:
        for observation in observations.values():
            others = observation[OTHERS].reshape(-1, 2)
            others[np.linalg.norm(others, axis=1) > self.radius] = 0
        return observations, *rest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=1000)
    options = parser.parse_args()
    for seed in range(options.seeds):
        for method in ("believer", "recurrent", "memoryless"):
            with tempfile.TemporaryDirectory() as folder:
                settings = {"method": method, "seed": seed, "frames": options.frames}
                run = train(Nearsighted, Path(folder) / "run", quiet=True, **settings)
                model = export(run, Path(folder) / "model.onnx")
                score = evaluate(model, Nearsighted, episodes=options.episodes).score
            print(f"{method}, seed {seed}: {score}", flush=True)


if __name__ == "__main__":
    main()
