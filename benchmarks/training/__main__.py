"""Train, export and score a suite of tasks, and print a table."""

import argparse
import json
import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.training.measure import measure
from benchmarks.training.suites import SUITES, Case
from benchmarks.training.tables import Result, table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"), help="kept and reused")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; they split the cores")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of 'TASK LEARNER'")
    options = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= options.jobs <= len(cores):
        parser.error(f"--jobs must be from 1 to {len(cores)}")
    free: queue.Queue[list[int]] = queue.Queue()
    for job in range(options.jobs):
        free.put(cores[job :: options.jobs])

    def result_of(case: Case, seed: int) -> Result:
        folder = options.out / f"{case.name}-{case.learner}-{seed}".replace(" ", "-")
        file = folder / "result.json"
        if not file.exists():
            share = free.get()
            try:
                file.write_text(json.dumps(measure(case, seed, folder, share)))
            finally:
                free.put(share)
            print(table([json.loads(file.read_text())]).splitlines()[-1], file=sys.stderr)
        return json.loads(file.read_text())

    cases = [case for suite in options.suites for case in SUITES[suite]]
    runs = [
        (case, seed)
        for case in cases
        if any(part in f"{case.name} {case.learner}" for part in options.only)
        for seed in range(case.seeds)
    ]
    with ThreadPoolExecutor(options.jobs) as pool:
        print(table(list(pool.map(lambda run: result_of(*run), runs))))


main()
