"""An earlier commit of this project as a contender, with its own client, server and model files."""

import json
import os
import subprocess
import sys
from pathlib import Path

from believer.deploy.bench import Result
from benchmarks.commands import ROOT
from benchmarks.serving.processes import Believer


class Checkout:
    """Runs the commands of the project in `folder`, each in a process of its own."""

    def __init__(self, folder: Path = ROOT) -> None:
        self._folder = folder
        self._options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder)}}

    def version_of(self, model: Path) -> Path:
        """Its own file of a shipped model, and any other model as it is."""
        own = self._folder / "models" / model.name
        return (
            own if model.resolve().parent == ROOT / "models" and own.exists() else model.resolve()
        )

    def serve(self, model: Path) -> Believer:
        return Believer(self.version_of(model), **self._options)

    def bench(self, target: str | Path, seconds: float, streams: int = 1, lanes: int = 1) -> Result:
        options = [f"--seconds={seconds}", f"--streams={streams}", f"--lanes={lanes}", "--json"]
        command = [sys.executable, "-m", "believer", "bench", target, *options]
        return Result(**json.loads(subprocess.check_output(command, **self._options)))
