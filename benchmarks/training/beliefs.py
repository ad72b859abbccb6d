"""How far exported beliefs lie from exact ones: `python -m benchmarks.training.beliefs RUN...`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from believer.deploy import load
from believer.train import Run, export
from believer.train.agent.belief import CodeBelief
from believer.train.diagnose.diagnostics import Diagnostics, diagnose
from believer.train.exporting.graphs import BELIEF, Wiring
from believer.train.exporting.writing import PARTS, in_a_row


def diagnose_exported(run: Run) -> Diagnostics | None:
    """The run's diagnostics, with the beliefs taken from its ONNX graphs."""
    model, held_out = run.load("best").build(run.config), run.held_out()
    if held_out is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        file = export(run, Path(folder, "model.onnx"), split=True)
        memory_size = load(file).spec.memory_size  # With the surprise's.
        step = in_a_row(file.with_suffix(f".{part}.onnx").read_bytes() for part in PARTS)

    lanes = held_out.experience.first.shape[1]
    memory, steps = np.zeros((lanes, memory_size), np.float32), []
    for named in Wiring(model.agent).replay(held_out.experience, lanes):
        steps.append(step({k: v.numpy() for k, v in named.items()} | {"memory": memory}))
        memory = steps[-1]["next_memory"]
    parts = (torch.from_numpy(np.concatenate([s[name] for s in steps])) for name in BELIEF)
    return diagnose(model, held_out, CodeBelief(*parts))


if __name__ == "__main__":
    print("| Task | Seed | From Bayes | Error ÷ Kalman's |\n| --- | --- | --- | --- |")
    for run in map(Run.open, map(Path, sys.argv[1:])):
        measured = diagnose_exported(run)
        figures = (measured.bayes_distance, measured.kalman_ratio) if measured else (None, None)
        cells = ["" if figure is None else f"{figure:.3f}" for figure in figures]
        print(f"| {run.config.task} | {run.config.seed} | {' | '.join(cells)} |")
