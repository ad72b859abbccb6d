"""Hopper beside SAC, and a simulator of about 30 steps a second beside PPO."""

import argparse
import json
from pathlib import Path

from benchmarks.commands import run_module
from benchmarks.training.measure import measure_all
from benchmarks.training.suites import Case
from benchmarks.training.tables import table

HOPPER = f"{Path(__file__).parents[1]}/tasks/bodies.py:hopper"
HIGHWAY = "highway_env:highway-fast-v0"
FRAMES, EPISODES = 100_000, 64


def hopper(options: argparse.Namespace) -> str:
    """Each learner has one core."""
    words = ("--algorithm", "replay", "--frames", str(FRAMES), "--set", "workers=0")
    case = Case("hopper without velocities", HOPPER, 1, EPISODES, words)
    results = measure_all([(case, seed) for seed in options.seeds], options.out, options.jobs)
    for seed in options.seeds:
        file = options.out / f"hopper-sac-{seed}.json"
        if not file.exists():
            command = ["benchmarks.slow.sac", "Hopper-v5", seed, FRAMES, EPISODES]
            finished = run_module(command, file.with_suffix(".log"))
            result = json.loads(finished.output.splitlines()[-1])
            result |= {"case": "hopper, SAC", "learner": "SAC", "seed": seed}
            file.write_text(json.dumps(result | {"megabytes": finished.megabytes}))
        results.append(json.loads(file.read_text()) | {"frames_per_second": None})
    return table(results)


def highway(options: argparse.Namespace) -> str:
    cases = [
        Case("highway", HIGHWAY, 1, 200, minutes=10),
        Case("highway ppo", HIGHWAY, 1, 200, ("--algorithm", "ppo"), minutes=10),
    ]
    cases = [case for case in cases if any(case.name.endswith(part) for part in options.only)]
    runs = [(case, seed) for case in cases for seed in options.seeds]
    return table(measure_all(runs, options.out, options.jobs))
