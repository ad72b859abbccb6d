"""Each command's help, and the smallest job that it can be given."""

import time
from pathlib import Path

from believer.tables import markdown
from benchmarks.commands import run_module
from benchmarks.serving.processes import Believer

PLAN = 'seeds = 1\nepisodes = 2\nsettings.frames = 1000\ntasks = [{ task = "tiger" }]'


def tables(folder: Path) -> str:
    run, plan = folder / "smallest", folder / "plan.toml"
    plan.write_text(PLAN)

    def seconds(*words: object) -> str:
        return f"{run_module(['believer', *words], folder / 'log').seconds:.2f} s"

    jobs: dict[str, list[object]] = {
        "train": ["tiger", "--out", run, "--frames", 1000],
        "export": [run, "--out", folder / "smallest.onnx"],
        "report": [run, "--out", folder / "smallest.html"],
        "sweep": [plan, "--out", folder / "sweep"],
        "evaluate": ["tiger", "--episodes", 2],
        "bench": ["tiger", "--seconds", 0.001],
    }
    rows = [["`believer`", seconds("--help"), ""]]
    rows += [
        [f"`{name}`", seconds(name, "--help"), seconds(name, *job)] for name, job in jobs.items()
    ]
    began = time.monotonic()
    with Believer("tiger"):
        listening = f"{time.monotonic() - began:.2f} s"
    rows.append(["`serve`, until it listens", seconds("serve", "--help"), listening])
    return markdown(["Command", "`--help`", "Smallest job"], rows)
