"""Train, export and score a suite of tasks, and print a table."""

import argparse

from benchmarks.training.measure import add_options, measure_all
from benchmarks.training.suites import SUITES
from benchmarks.training.tables import table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    add_options(parser, "runs/benchmark")
    options = parser.parse_args()

    cases = [case for suite in options.suites for case in SUITES[suite]]
    runs = [
        (case, seed)
        for case in cases
        if any(part in f"{case.name} {case.learner}" for part in options.only)
        for seed in range(case.seeds)
    ]
    print(table(measure_all(runs, options.out, options.jobs)))


main()
