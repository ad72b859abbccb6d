"""The whole path from training to serving, at a usual size and at ten times each dimension."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from believer.deploy.bench import bench
from believer.evaluate import evaluate
from believer.study import report
from believer.tables import markdown
from believer.train import export, train
from benchmarks.commands import Finished, run_module
from benchmarks.features import beacon
from benchmarks.serving.processes import Believer

TASK = f"{beacon.__name__}:Beacon"
EPISODES = 128
BENCH_SECONDS = 0.4


@dataclass(frozen=True)
class Size:
    name: str
    env_args: dict[str, int] = field(default_factory=dict)
    logged: int = 0  # Episodes in a dataset.
    frames: int = 100_000


SIZES = [
    Size("Dict, 32 numbers, 50 steps"),
    Size("500 steps", {"length": 500}),
    Size("320 numbers", {"width": 320}),
    Size("3,200 numbers", {"width": 3200}),
    Size("Image, 48 × 48 × 3", {"side": 48}, frames=20_000),
    Size("152 × 152 × 3", {"side": 152}, frames=20_000),
    Size("Dataset, 20,000 frames", logged=400),
    Size("200,000 frames", logged=4000),
]


def tables(folder: Path) -> str:
    os.environ["MINARI_DATASETS_PATH"] = str(folder / "datasets")
    commands, serving = [], []
    for number, size in enumerate(SIZES):
        own = folder / f"size-{number}"
        own.mkdir()
        commands.append([size.name, *map(_cost, _through_commands(size, own))])
        if not size.logged and "length" not in size.env_args:
            serving.append([size.name, *_served(size, own / "model.onnx")])
    commands.insert(1, ["The same, from Python", *_through_python(SIZES[0], folder / "python")])
    return "\n\n".join(
        [
            markdown(["Input", "train", "export", "evaluate", "report"], commands),
            markdown(
                ["Input", "In process", "gRPC", "64 lanes", "64 lanes, gRPC", "evaluate, gRPC"],
                serving,
            ),
        ]
    )


def _cost(finished: Finished) -> str:
    return f"{finished.seconds:.1f} s, {finished.megabytes:,.0f} MB"


def _through_commands(size: Size, folder: Path) -> list[Finished]:
    run, model = folder / "run", folder / "model.onnx"
    options = [f"--env-arg={key}={json.dumps(value)}" for key, value in size.env_args.items()]
    if size.logged:
        beacon.write_dataset(name := f"beacon{size.logged}-v0", size.logged)
        options += ["--data", name]
    commands: list[list[object]] = [
        ["train", TASK, "--out", run, "--frames", size.frames, *options],
        ["export", run, "--out", model],
        ["evaluate", model, "--task", TASK, "--episodes", EPISODES],
        ["report", run, "--out", folder / "report.html"],
    ]
    return [run_module(["believer", *words], folder / "log") for words in commands]


def _through_python(size: Size, folder: Path) -> list[str]:
    run, model = folder / "run", folder / "model.onnx"
    return [
        _timed(train, beacon.Beacon, run, frames=size.frames, quiet=True),
        _timed(export, run, model),
        _timed(evaluate, model, beacon.Beacon, episodes=EPISODES),
        _timed(report, [run], folder / "report.html"),
    ]


def _served(size: Size, model: Path) -> list[str]:
    with Believer(model) as server:
        steps = [
            f"{bench(target, lanes=lanes, seconds=BENCH_SECONDS).p50_us:,.0f} µs"
            for lanes in (1, 64)
            for target in (str(model), server.target)
        ]
        return [*steps, _timed(evaluate, server.target, TASK, episodes=EPISODES)]


def _timed(function: Callable[..., object], *arguments: Any, **options: Any) -> str:
    began = time.monotonic()
    function(*arguments, **options)
    return f"{time.monotonic() - began:.1f} s"
