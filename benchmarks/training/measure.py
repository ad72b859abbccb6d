"""One run of one case, through the commands that a user types."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.training.suites import PEER, Case

EVALUATION_SEED = 1000


def measure(case: Case, seed: int, folder: Path, cores: list[int]) -> dict[str, Any]:
    """A failed run gives a result with an `error`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    result = {"case": case.name, "learner": case.learner, "seed": seed, "cores": len(cores)}
    run = _peer if case.learner == PEER else _believer
    try:
        return result | run(case, seed, folder, cores)
    except subprocess.CalledProcessError:
        return result | {"error": (folder / "log").read_text().strip().splitlines()[-1]}


def _believer(case: Case, seed: int, folder: Path, cores: list[int]) -> dict[str, Any]:
    run, model = folder / "run", folder / "model.onnx"
    budget = ("--minutes", case.minutes) if case.minutes else ()
    train = ["believer", "train", case.task, "--out", run, "--seed", seed, *case.options, *budget]
    _, cost = _python(train, folder, cores)
    _python(["believer", "export", run, "--out", model], folder, cores)
    # A model names a built-in task by itself, with its arguments.
    task = ("--task", case.task) if ":" in case.task else ()
    episodes = ("--episodes", case.episodes, "--seed", EVALUATION_SEED)
    scored, _ = _python(["believer", "evaluate", model, *task, *episodes, "--json"], folder, cores)
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    policy = [row for row in rows if row["phase"] == "policy"]
    played, spent = (policy[-1][key] - policy[0][key] for key in ("frames", "seconds"))
    return {
        **json.loads(scored),
        **cost,
        "frames": rows[-1]["frames"],
        "frames_per_second": played / spent if spent else None,
        "curve": [(row["seconds"], row["return"]) for row in policy if "return" in row],
    }


def _peer(case: Case, seed: int, folder: Path, cores: list[int]) -> dict[str, Any]:
    arguments = [case.task, seed, case.minutes, case.episodes]
    output, _ = _python(["benchmarks.training.recurrent_ppo", *arguments], folder, cores)
    return json.loads(output.splitlines()[-1])


def _python(words: list[Any], folder: Path, cores: list[int]) -> tuple[str, dict[str, float]]:
    """A module's stdout, with its wall time and peak memory."""
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", *map(str, words)]
    began = time.monotonic()
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        log.write(output)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return output, {"seconds": time.monotonic() - began, "megabytes": usage.ru_maxrss / 1000}
