"""The measurements. Each is given a cluster whose head has four CPUs, and gives Markdown."""

import itertools
import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

import numpy as np
import torch

from believer.envs import open_simulator
from believer.envs.episodes import standard_error
from believer.evaluate import evaluate
from believer.tables import markdown
from believer.train import Run, export, train
from believer.train.data.records import to_bytes
from believer.train.play.collectors import training_player
from benchmarks.cluster import waiting
from benchmarks.cluster.nodes import ADDRESS, Cluster, Node, innermost

CPUS, COUNTS = 4, (1, 2, 4, 8)  # Of each node, and of collectors.
LANES = 4  # Of each collector, where TIMED is played.
# Only the phases before the policy's are shortened.
TIMED = {
    "env_args.task": "tiger",
    "frames": 100_000,
    "lanes": 8 * LANES,
    "collect.frames": 600,
    "collect.full_budget": 100_000,
    "representation.updates": 20,
    "belief.updates": 10,
    "belief.attention": 0,
    "policy.own_memory": False,
}
# Rollouts short enough for one collector to play a few.
BRIEF = {"policy.horizon": 8, "collect.frames": 200}
COMPARED = {
    "ppo": {"frames": 40_000},
    "replay": {"frames": 5000, "replay.reuse": 32},
}


class Mark(NamedTuple):
    seconds: float
    frames: int
    cpu_seconds: float  # Of the learner's process.


class Learner:
    """A run on the cluster, whose rollouts are followed as they are learned."""

    def __init__(self, cluster: Cluster, name: str, settings: dict[str, Any]) -> None:
        self.out = cluster.project / name
        shutil.copy(waiting.__file__, cluster.project)
        words = ["waiting.py:Waiting", self.out, json.dumps(settings | {"ray": ADDRESS})]
        self.process = cluster.python("-m", "benchmarks.cluster.learner", *words, stdout=PIPE)

    def until(self, condition: Callable[[list[Mark]], bool]) -> list[Mark]:
        marks: list[Mark] = []
        while not (marks and condition(marks)):
            marks.append(Mark(*json.loads(self.process.stdout.readline())))
        return marks

    def stretch(self, seconds: float) -> list[Mark]:
        return self.until(lambda marks: marks[-1].seconds - marks[0].seconds >= seconds)

    def stop(self) -> Run:
        innermost(self.process).terminate()
        self.process.communicate()
        return Run.open(self.out)


def _at_work(*nodes: Node) -> int:
    """A collector moves into a folder of its own as it opens its environments."""
    folders = {(Path(process.cwd()), node.scratch) for node in nodes for process in node.work()}
    return sum(folder.parent == scratch for folder, scratch in folders)


def _rate(marks: list[Mark]) -> float:
    return (marks[-1].frames - marks[0].frames) / (marks[-1].seconds - marks[0].seconds)


def speed(cluster: Cluster, seconds: float, **_: Any) -> str:
    return _scaling(cluster, seconds, BRIEF, [("ppo", count) for count in COUNTS])


def workers(cluster: Cluster, seconds: float, **_: Any) -> str:
    """Each lane waits in a process of its own, which is enough to find this machine's limits."""
    cases = [*(("ppo", count) for count in COUNTS), ("replay", COUNTS[-1])]
    return _scaling(cluster, seconds, {"workers": LANES}, cases)


def _scaling(
    cluster: Cluster, seconds: float, changes: dict[str, Any], cases: list[tuple[str, int]]
) -> str:
    nodes, rows, alone = (cluster.head, cluster.add_node(CPUS)), [], 0.0
    for algorithm, count in cases:
        settings = TIMED | changes | {"algorithm": algorithm, "collectors": count}
        learner = Learner(cluster, f"{algorithm}-{count}", settings)
        learner.until(lambda _, count=count: _at_work(*nodes) == count)
        marks = learner.stretch(seconds)
        run, alone = learner.stop(), alone or _rate(marks)
        cpu = (marks[-1].cpu_seconds - marks[0].cpu_seconds) / (marks[-1].frames - marks[0].frames)
        rate, (weights, frame) = _rate(marks), _sizes(run)
        figures = f"{rate:,.0f}|{rate / alone / count:.0%}|{1e6 * cpu:,.0f}|{weights / 1e3:,.0f}"
        rows.append([algorithm, str(count), *figures.split("|"), f"{frame:,.0f}"])
    head = ["Algorithm", "Collectors", "Frames/s", "Of linear", "Learner's µs a frame"]
    return markdown([*head, "Weights, kB", "A frame, bytes"], rows)


def _sizes(run: Run) -> tuple[int, float]:
    """The bytes of the weights, and of a frame of a piece, as they are sent."""
    networks, steps = run.load("last").build(run.config), run.config.policy.horizon
    arguments = run.config.env_args | {"seconds": 0}
    with open_simulator(waiting.Waiting, LANES, env_args=arguments, workers=0) as simulator:
        player = training_player(simulator, None, networks, torch.Generator(), 0, 0)
        for _ in range(steps):
            player.step(0)
    weights = to_bytes({str(at): weight for at, weight in enumerate(networks.weights())})
    return len(weights), len(to_bytes(player.take_rollout(0).named())) / (steps * LANES)


def nodes(cluster: Cluster, seconds: float, **_: Any) -> str:
    """A second node joins a run, and is then killed."""
    learner = Learner(cluster, "nodes", TIMED | BRIEF)
    learner.until(lambda _: _at_work(cluster.head) == CPUS)
    before = learner.stretch(seconds)
    node, joined = cluster.add_node(CPUS), time.monotonic()
    used = learner.until(lambda _: _at_work(node) == CPUS)[-1].seconds - joined
    both = learner.stretch(seconds)
    node.kill()
    after = [both[-1], *learner.stretch(seconds)]
    learner.stop()
    gap = max(later.seconds - mark.seconds for mark, later in itertools.pairwise(after))
    rows = [
        ["One node", f"{_rate(before):,.0f}", ""],
        ["A second has joined", f"{_rate(both):,.0f}", f"All its collectors play in {used:.0f} s"],
        ["From its killing on", f"{_rate(after):,.0f}", f"At most {gap:.1f} s between rollouts"],
    ]
    return markdown(["", "Frames/s", ""], rows)


def returns(cluster: Cluster, task: str, seeds: int, algorithms: list[str], **_: Any) -> str:
    """A local run with a budget in frames is the same whether or not its steps wait."""
    cluster.add_node(CPUS)
    rows = []
    for algorithm in algorithms:
        local, spread = [], []
        for seed in range(seeds):
            name = f"{task}-{algorithm}-{seed}"
            settings = COMPARED[algorithm] | {"algorithm": algorithm, "seed": seed}
            settings |= {"env_args.task": task}
            learner = Learner(cluster, name, settings)
            learner.process.communicate()
            spread.append(_score(Run.open(learner.out), task))
            here = settings | {"env_args.seconds": 0, "workers": 0}
            out = cluster.project / f"{name}-local"
            local.append(_score(train(waiting.Waiting, out, overrides=here, quiet=True), task))
            print(f"{name}: {local[-1]:.4g} here, {spread[-1]:.4g} on the cluster", file=sys.stderr)
        frames = f"{COMPARED[algorithm]['frames']:,}"
        rows.append([task, algorithm, frames, _summary(local), _summary(spread)])
    return markdown(["Task", "Algorithm", "Frames", "Local", "8 collectors"], rows)


def _score(run: Run, task: str) -> float:
    assert run.finished
    return evaluate(
        export(run, Path(run) / "model.onnx"), task, env_args={}, episodes=1000
    ).mean_return


def _summary(scores: list[float]) -> str:
    if len(scores) == 1:
        return f"{scores[0]:.3g}"
    error = standard_error(np.array(scores))
    return f"{statistics.mean(scores):.3g} ± {error:.2g} ({', '.join(f'{s:.3g}' for s in scores)})"
