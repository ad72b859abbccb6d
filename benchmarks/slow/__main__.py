"""The replay algorithm beside PPO in frames, beside SAC in time, and on a slow simulator."""

import argparse

from benchmarks.slow import frames, rivals
from benchmarks.training.measure import add_options

SUITES = {"frames": frames.table, "hopper": rivals.hopper, "highway": rivals.highway}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    add_options(parser, "runs/slow")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    print(SUITES[options.suite](options))


main()
