"""Time play on two Ray nodes of this machine, and print Markdown tables. It needs Linux."""

import argparse

from benchmarks.cluster import sections
from benchmarks.cluster.nodes import Cluster

SECTIONS = {
    section.__name__: section
    for section in (sections.speed, sections.workers, sections.nodes, sections.returns)
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
parser.add_argument("--seconds", type=float, default=10, help="of each timed stretch")
parser.add_argument("--task", default="tiger", help="whose returns are compared")
parser.add_argument("--algorithms", nargs="+", default=list(sections.COMPARED))
parser.add_argument("--seeds", type=int, default=3)
options = vars(parser.parse_args())
for name in options.pop("only"):
    with Cluster(sections.CPUS) as cluster:
        print(f"## {name.capitalize()}\n\n{SECTIONS[name](cluster, **options)}\n", flush=True)
