"""Runs of cases, through the commands that a user types."""

import argparse
import functools
import json
import os
import queue
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.commands import RELEASE, run_module, unpack
from benchmarks.training.suites import PEER, Case
from benchmarks.training.tables import Result, table

EVALUATION_SEED = 1000


def add_options(parser: argparse.ArgumentParser, out: str) -> None:
    jobs = range(1, len(os.sched_getaffinity(0)) + 1)
    parser.add_argument("--out", type=Path, default=Path(out), help="kept and reused")
    parser.add_argument("--jobs", type=int, default=1, choices=jobs, help="they split the cores")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names to run")


def measure_all(runs: list[tuple[Case, int]], out: Path, jobs: int) -> list[Result]:
    """The result of each case and seed. Those that `out` already holds are not run again."""
    cores = sorted(os.sched_getaffinity(0))
    free: queue.Queue[list[int]] = queue.Queue()
    for job in range(jobs):
        free.put(cores[job::jobs])

    def result_of(case: Case, seed: int) -> Result:
        folder = out.absolute() / f"{case.name}-{case.learner}-{seed}".replace(" ", "-")
        file = folder / "result.json"
        if not file.exists():
            share = free.get()
            try:
                file.write_text(json.dumps(measure(case, seed, folder, share)))
            finally:
                free.put(share)
            print(table([json.loads(file.read_text())]).splitlines()[-1], file=sys.stderr)
        return json.loads(file.read_text())

    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(lambda run: result_of(*run), runs))


def measure(case: Case, seed: int, folder: Path, cores: list[int]) -> dict[str, Any]:
    """A failed run gives a result with an `error`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    result = {"case": case.name, "learner": case.learner, "seed": seed, "cores": len(cores)}
    run = _peer if case.learner == PEER else _believer
    try:
        return result | run(case, seed, folder, cores)
    except RuntimeError as error:
        return result | {"error": str(error)}


def _believer(case: Case, seed: int, folder: Path, cores: list[int]) -> dict[str, Any]:
    run, model = folder / "run", folder / "model.onnx"
    code = unpack(RELEASE, folder / "code") if case.learner == RELEASE else None
    command = functools.partial(run_module, log=folder / "log", cores=cores, cwd=code)
    if code:  # Its modules are compiled first, as an installed package's are.
        command(["compileall", "-q", "believer"])
    budget = ("--minutes", case.minutes) if case.minutes else ()
    train = ["believer", "train", case.task, "--out", run, "--seed", seed, *case.options, *budget]
    trained = command(train)
    command(["believer", "export", run, "--out", model])
    # A model names a built-in task by itself, with its arguments.
    task = ("--task", case.task) if ":" in case.task else ()
    episodes = ("--episodes", case.episodes, "--seed", EVALUATION_SEED, *case.scoring)
    scored = command(["believer", "evaluate", model, *task, *episodes, "--json"])
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {
        **json.loads(scored.output),
        "seconds": trained.seconds,
        "megabytes": trained.megabytes,
        "frames": rows[-1]["frames"],
        "frames_per_second": frames_per_second(rows),
    }


def _peer(case: Case, seed: int, folder: Path, cores: list[int]) -> dict[str, Any]:
    arguments = [case.task, seed, case.minutes, case.episodes]
    peer = run_module(["benchmarks.training.recurrent_ppo", *arguments], folder / "log", cores)
    return json.loads(peer.output.splitlines()[-1])


def frames_per_second(rows: list[dict[str, Any]]) -> float | None:
    """In the policy phase, from a run's metrics."""
    policy = [row for row in rows if row["phase"] == "policy"]
    played, spent = (policy[-1][key] - policy[0][key] for key in ("frames", "seconds"))
    return played / spent if spent else None
