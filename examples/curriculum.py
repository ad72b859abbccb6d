"""Lengthens a task's delay as the agent masters it, and logs to MLflow: `python curriculum.py`."""

import os
import sys
from pathlib import Path

import gymnasium
import mlflow
import numpy as np
from gymnasium import spaces

from believer.train import Progress, train

LONGEST_DELAY = 6


class Delay(gymnasium.Env):
    """A light shows the open door once. After a delay, choose it."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)
    delay = 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door, self.length, self.time = int(self.np_random.integers(2)), self.delay, 0
        return 1 + self.door, {"state": np.array([self.door, self.time])}

    def step(self, action):
        self.time += 1
        over, info = self.time == self.length, {"state": np.array([self.door, self.time])}
        if over:
            info |= {"is_success": action == self.door, "delay": self.length}
        return 0, float(info.get("is_success", 0)), over, False, info


def on_progress(progress: Progress) -> None:
    metrics = progress.metrics
    mlflow.log_metrics(metrics, step=progress.frames)
    delay = progress.call("delay")[0]
    if metrics.get("info/delay") == delay and metrics["info/is_success"] > 0.95:
        if delay == LONGEST_DELAY:
            progress.stop()
        else:
            progress.set("delay", delay + 2)


def main(folder: Path, **settings) -> None:
    # Into a local folder, with no server. Leave out these two lines to log where you usually do.
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    mlflow.set_tracking_uri((folder / "mlruns").resolve().as_uri())
    with mlflow.start_run():
        run = train(Delay, folder / "delay", frames=200_000, callback=on_progress, **settings)
        mlflow.log_params(run.config.model_dump(include={"method", "seed", "lanes"}))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs"))
