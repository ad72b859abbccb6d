"""Training and sweeps on one real Ray cluster, whose second node comes and goes."""

import inspect
import json
import signal
import socket
from subprocess import PIPE

import pytest
import torch

from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.study import sweep
from believer.train import Run, export, train
from believer.train.config.settings import flatten
from benchmarks.cluster.nodes import ADDRESS, Cluster, has_namespaces, innermost, wait_for
from tests.train import toys
from tests.train.test_replay_algorithm import REPLAY

ENVIRONMENT = """
import os, pathlib, tempfile, time
from recall import Recall

class Watched(Recall):
    "It leaves marks in its node's temporary folder, and reads there how long a step takes."
    level = 0

    def __init__(self, fails=False):
        super().__init__()
        self.node = pathlib.Path(tempfile.gettempdir()) if "TMPDIR" in os.environ else None
        self.mark("gpus", os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
        assert not fails, "out of order"

    def mark(self, name, text=""):
        if self.node:
            (self.node / name).write_text(text)

    def step(self, action):
        if not self.node:
            time.sleep(0.001 * ("RAY_AUTH_MODE" in os.environ))  # So the learner finds it waiting.
        elif (self.node / "delay").exists():
            self.mark("stepped")
            time.sleep(float((self.node / "delay").read_text() or 0))
        *rest, info = super().step(action)
        return *rest, info | {"level": self.level}

    def close(self):
        self.mark("closed")
"""
PLAN = """
methods = ["recurrent"]
seeds = 1
episodes = 200
settings = { frames = 20_000, lanes = 32, policy.horizon = 16, policy.minibatch = 256, policy.rate = 0.01, policy.layers = [16], belief.memory = 16 }
tasks = [
    { task = "mine/watched.py:Watched", label = "failing", settings.env_args.fails = true },
    { task = "mine/watched.py:Watched" },
]
"""  # noqa: E501
HOOKED = """
import json, sys
from believer.train import train
from watched import Watched

seen = []

def on_progress(progress):
    seen.append([progress.metrics["info/level"], progress.call("level")])
    progress.set("level", 7)

settings = json.loads(sys.argv[2])
train(lambda: Watched(), "hooked", overrides=settings, ray=sys.argv[1], callback=on_progress)
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def shared_cluster():
    if not has_namespaces():
        pytest.skip("this machine gives no namespaces")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TMPDIR", raising=False)
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        with Cluster(cpus=1, gpus=1) as started:
            (mine := started.project / "mine").mkdir()
            imports = "import gymnasium, numpy as np\nfrom gymnasium import spaces\n"
            (mine / "recall.py").write_text(imports + inspect.getsource(toys.Recall))
            (mine / "watched.py").write_text(ENVIRONMENT)
            yield started


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.keep_only_head()
    for mark in ("delay", "gpus", "closed"):
        (shared_cluster.head.scratch / mark).unlink(missing_ok=True)


def delay(node, seconds):
    (node.scratch / "delay").write_text(str(seconds))


def until(process, condition):
    wait_for(lambda: condition() or process.poll() is not None)
    assert process.poll() is None


def latest(run, name):
    return next((row[name] for row in reversed(run.metrics()) if name in row), 0)


def test_a_run_goes_to_a_cluster_and_back_and_outlives_a_node_that_it_took_on(cluster):
    out, task = cluster.project / "run", f"{cluster.project}/mine/watched.py:Watched"
    with pytest.raises(ZeroDivisionError):
        toys.quickly(task, out, callback=lambda _: 1 / 0)
    run = Run.open(out)
    assert latest(run, "return") < 0.6

    delay(cluster.head, 0.1)
    command = ["-m", "believer", "train", task, "--out", out, "--resume", "--ray", ADDRESS]
    process = cluster.python(*command, "--set=workers=4", stderr=PIPE)
    until(process, cluster.head.work)
    node = cluster.add_node(cpus=1)
    delay(node, 0.002)
    until(process, (node.scratch / "stepped").exists)
    before = latest(run, "frames")
    until(process, lambda: latest(run, "frames") > before)
    node.kill()
    assert (cluster.head.scratch / "gpus").read_text() == ""
    assert len(cluster.head.work()) == 1 + 4  # Its steps wait, so the workers share one CPU.
    delay(cluster.head, 0)
    before = latest(run, "frames")
    until(process, lambda: latest(run, "frames") > before + 512 and latest(run, "return") > 0.8)
    innermost(process).send_signal(signal.SIGTERM)
    assert "stopped by SIGTERM\nProgress is saved" in process.communicate()[1]
    assert (cluster.head.scratch / "closed").exists()
    wait_for(lambda: not cluster.head.work(), seconds=10)

    earlier = run.metrics()
    header = train(task, out, resume=True, ray="", workers=0, quiet=True).load("last").header
    assert run.metrics()[: len(earlier)] == earlier
    assert 0.9 < header.scores.earned.mean_return <= 1


@pytest.mark.slow
def test_replay_and_hooks_work_from_another_machine_beside_a_collector_that_crawls(cluster):
    node = cluster.add_node(cpus=1)
    delay(node, 0.1)  # At that pace, half of the frames would take 100 s.
    (script := cluster.project / "mine/hooked.py").write_text(HOOKED)
    settings = flatten(toys.QUICK) | flatten(REPLAY)
    process = cluster.python(script, ADDRESS, json.dumps(settings), outside=True, stdout=PIPE)
    seen = json.loads(process.communicate()[0])
    assert (node.scratch / "stepped").exists()
    assert seen[0][0] == 0
    assert seen[-1] == [7, [7, 7]]
    run = Run.open(cluster.project / "hooked")
    header = run.load("last").header
    assert ADDRESS.encode() not in export(run, cluster.project / "hooked.onnx").read_bytes()
    assert 1800 < header.counters.frames <= 2000
    assert header.scores.random.mean_return == pytest.approx(1 / 3, abs=0.15)
    assert 0.8 < header.scores.earned.mean_return <= 1
    stored = [run.load_episodes(file.stem).experience for file in run.pieces("replay")]
    (cue, time), first = (
        torch.cat([each.state[0] for each in stored])[:, 0].T,
        torch.cat([each.first for each in stored])[:, 0],
    )
    assert len(first) > 1700
    assert (first[1:] | ((time.diff() == 1) & (cue.diff() == 0))).all()


@pytest.mark.slow
def test_a_sweep_from_another_machine_reserves_its_gpus_and_resumes_a_lost_run(cluster):
    node = cluster.add_node(cpus=1)
    (cluster.project / "plan.toml").write_text(PLAN)
    delay(node, 0.0005)
    words = ["-m", "believer", "sweep", "plan.toml", "--out", "out", "--ray", ADDRESS]
    process = cluster.python(*words, outside=True)
    runs = cluster.project / "out/runs"
    until(process, lambda: list(runs.glob("*/run/last.safetensors")))
    node.kill()
    (run,) = map(Run.open, runs.glob("*/run"))
    assert not run.finished
    earlier = run.metrics()[:10]  # With their times, which no second start would repeat.
    assert process.wait() == 1

    bad, good = json.loads((cluster.project / "out/results.json").read_text())
    assert "out of order" in bad["error"]
    assert (node.scratch / "gpus").read_text() == ""
    assert (cluster.head.scratch / "gpus").read_text() == "0"
    assert run.finished
    assert run.metrics()[:10] == earlier
    assert not run.pieces("play")
    assert good["score"]["mean_return"] > 0.8
    assert evaluate(run.path.parent / "model.onnx", toys.Recall, episodes=200).mean_return > 0.8
    wait_for(lambda: not cluster.head.work(), seconds=10)


@pytest.fixture
def closed_port():
    with socket.socket() as ours:  # Bound, so that it is no one else's, but not listening.
        ours.bind(("127.0.0.1", 0))
        yield ours.getsockname()[1]


@pytest.mark.parametrize(("form", "cause"), [("127.0.0.1:{}", "refused"), ("head", "HOST:PORT")])
def test_a_wrong_address_is_refused_at_once(form, cause, closed_port, tmp_path):
    address = form.format(closed_port)
    (tmp_path / "plan.toml").write_text(PLAN)
    refused = f"cannot join the Ray cluster at {address}.*{cause}"
    with pytest.raises(BelieverError, match=refused):
        sweep(tmp_path / "plan.toml", tmp_path / "out", ray=address)
    with pytest.raises(BelieverError, match=refused):
        train("tiger", tmp_path / "run", ray=address, quiet=True)
    assert not (tmp_path / "run").exists()
