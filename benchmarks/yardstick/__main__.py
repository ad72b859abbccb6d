"""Train the defaults on a broad set of tasks, and print one table of scaled scores."""

import argparse

from benchmarks.training.measure import add_options, measure_all
from benchmarks.training.suites import Case
from benchmarks.yardstick.rows import ROWS
from benchmarks.yardstick.table import table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.yardstick", description=__doc__)
    add_options(parser, "runs/yardstick")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--share", type=float, default=0.25, help="of each task's full budget")
    parser.add_argument("--set", action="append", default=[], help="a setting for every run")
    options = parser.parse_args()

    rows = [row for row in ROWS if any(part in row.name for part in options.only)]
    changes = [word for setting in options.set for word in ("--set", setting)]
    runs = []
    for row in rows:
        frames = int(options.share * row.frames)
        words = (*row.options, "--frames", str(frames), *changes)
        scoring = tuple(f"--env-arg={key}={value}" for key, value in row.scoring.items())
        name = " ".join([row.name, str(frames), *options.set])
        case = Case(name, row.task, options.seeds, row.episodes, words, scoring=scoring)
        runs += [(case, seed) for seed in range(options.seeds)]
    results = iter(measure_all(runs, options.out, options.jobs))
    print(table([(row, [next(results) for _ in range(options.seeds)]) for row in rows]))


main()
