"""Under the default limits, the server stays within the memory that docs/deployment.md states."""

import asyncio
import resource

import numpy as np
import pytest
import yaml

from believer.deploy import InvalidRequest, Overloaded, connect, load
from believer.v1 import agent_pb2 as pb
from benchmarks.serving.crowds import Crowd, press
from benchmarks.serving.processes import Believer
from tests.deploy.models import box, build
from tests.deploy.support import (
    METRICS,
    ROOT,
    Raw,
    assert_same,
    eventually,
    readings,
    refused,
    replace_file,
    undisturbed,
)

BOUND_MB = 1.8 * 2**30 / 1e6


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "camera.onnx").write_bytes(build((box((56, 56, 3), "uint8", 0, 255),)))
    (folder / "deck.onnx").write_bytes(build(spare=2**14 - 8))  # 64 KiB for each lane.
    return sorted(folder.iterdir())


def manifest_limit():
    deployment = next(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30


@pytest.mark.slow
def test_a_full_server_under_the_heaviest_steps_fits_its_manifest(models):
    with (
        Believer(*models, *METRICS) as server,
        connect(server.address, model="deck", timeout=60) as agent,
    ):
        resource.prlimit(server.popen.pid, resource.RLIMIT_DATA, (manifest_limit(),) * 2)
        decks = [agent.vector_session(1900) for _ in range(6)]
        with pytest.raises(Overloaded, match="--max-stored-mb"):
            agent.vector_session(1900)
        decks[0].act(readings(1900))
        # A stream's second request is read unasked, so it is the one to fear.
        for client, sessions, rounds in ("ours", 100, 1), ("unary", 50, 1), ("streams", 50, 2):
            crowd = Crowd("camera", sessions, 1600, 1600, client)
            assert min(asyncio.run(press(server.address, crowd, rounds))) > 0
            decks[0].act(readings(1), lanes=[7])
        eventually(lambda: server.metric("believer_waiting_bytes") == 0)
        assert 750 < server.peak_megabytes() < BOUND_MB < manifest_limit() / 1e6
        assert "Traceback" not in server.log()


def test_a_step_that_alone_would_pass_the_bound_is_refused_and_can_be_sent_in_halves(models):
    with Believer(models[1]) as server, connect(server.address) as agent:
        session, observations = agent.vector_session(2200, 0), readings(2200)
        with pytest.raises(InvalidRequest, match="fewer lanes"):
            session.act(observations)
        actions = session.act(observations[:1100], lanes=np.arange(1100))
    assert_same(actions[:2], load(models[1]).vector_session(2, 0).act(observations[:2]))


@pytest.mark.parametrize("method", ["Step", "OpenSession"])
def test_a_malformed_request_takes_little_more_than_its_own_size(model, method):
    with Believer(model) as server, Raw(server.address) as raw:
        before = server.peak_megabytes()
        for payload in b"\x1a\x00" * 7_500_000, b"\x22\xc0\xc3\x93\x07" + bytes(15_000_000):
            with refused("INVALID_ARGUMENT"):
                raw.channel.unary_unary(f"/believer.v1.Agent/{method}")(payload)
        assert server.peak_megabytes() - before < 100


def test_bytes_are_limited_and_every_ending_returns_them(model, store):
    with (
        Believer(model, "--max-stored-mb", 1, *METRICS, *store) as server,
        connect(server.address) as agent,
        Raw(server.address) as raw,
    ):
        with agent.vector_session(10_000, belief=True) as session:
            session.act(readings(10_000))
            data = session.snapshot()
            for opening in {"lanes": 10_000}, {"restore": data}:
                with pytest.raises(Overloaded, match="limit of 1 MB"):
                    agent.vector_session(**opening)
        with refused("INVALID_ARGUMENT", "cut short"):
            raw.RestoreSession(iter([pb.SnapshotPart(data=data[:-100])]))
        with agent.vector_session(restore=data):
            eventually(lambda: server.metric("believer_stored_bytes") > 700_000)
        eventually(lambda: server.metric("believer_stored_bytes") == 0)


def test_a_kept_reply_counts_towards_the_limit(model):
    with Believer(model, "--max-stored-mb", 1) as server, connect(server.address) as agent:
        session, other = agent.vector_session(10_000, belief=True), agent.vector_session(4000)
        with pytest.raises(Overloaded, match="limit of 1 MB"):
            session.act(readings(10_000))
        other.close()
        assert session.settle().shape == (10_000, 2)


def test_pinned_versions_of_a_model_are_limited(model, tmp_path):
    path = tmp_path / "live.onnx"
    path.write_bytes(model.read_bytes())
    options = "--max-stored-models", 2, "--reload-seconds", 0.05, *METRICS
    with Believer(path, *options) as server, connect(server.address) as agent:
        sessions = []
        for seed in 1, 2:
            sessions.append(agent.session(0))
            replace_file(path, build(seed=seed))
            eventually(lambda: server.metric("believer_reloads_total") == len(sessions))
        with pytest.raises(Overloaded, match="limit of 2 models"):
            agent.session()
        sessions[1].close()
        assert_same([agent.session(0).act(readings())], undisturbed(path, [readings()]))
        assert_same([sessions[0].act(readings())], undisturbed(model, [readings()]))
