"""How sessions lie in Redis: what a step moves, what a crash leaves, and the older format."""

import hashlib
import struct

import numpy as np
import pytest
import redis

from believer.deploy import connect, load
from believer.deploy.server.shared.layout import SESSION_PREFIX, key_of
from believer.deploy.session.snapshot import Snapshot
from believer.v1 import agent_pb2 as pb
from benchmarks.serving.processes import Believer
from tests.deploy.support import (
    METRICS,
    ROOT,
    Raw,
    Relay,
    assert_same,
    eventually,
    readings,
    refused,
    step_request,
)

FORMATS = ROOT / "tests/formats"


def test_a_step_moves_only_its_own_lanes(model, redis_server):
    store = redis.Redis(port=redis_server.port)

    def traffic():
        counts = store.info("stats")
        return counts["total_net_input_bytes"] + counts["total_net_output_bytes"]

    with Believer(model, "--store", redis_server.url) as server, connect(server.address) as agent:
        with agent.vector_session(2**17) as session:  # 7 MB.
            for lanes in [70_000], np.arange(0, 2**17, 100):
                before = traffic()
                session.act(readings(len(lanes)), lanes=lanes)
                assert traffic() - before < 20_000 + 200 * len(lanes)
        assert store.keys(f"{SESSION_PREFIX}*") == []


def test_an_expired_session_leaves_no_page_behind(model, redis_server):
    store = redis.Redis(port=redis_server.port)
    with (
        Believer(model, "--store", redis_server.url, "--idle-seconds", 1) as server,
        connect(server.address) as agent,
    ):
        agent.vector_session(20_000)
        assert len(store.keys(f"{SESSION_PREFIX}*")) > 3
        eventually(lambda: not store.keys(f"{SESSION_PREFIX}*"))


@pytest.mark.parametrize("stage", ["queue", "commit"])
def test_a_replica_that_dies_within_a_large_step_leaves_all_of_it_or_none(
    model, redis_server, stage
):
    lanes, store = 30_000, redis.Redis(port=redis_server.port)
    twin = load(model).vector_session(lanes, 0)
    with (
        Relay(redis_server.address) as relay,
        Believer(model, "--store", f"redis://{relay.address}") as doomed,
        Believer(model, "--store", redis_server.url, *METRICS) as survivor,
        Raw(doomed.address) as one,
        Raw(survivor.address) as other,
    ):
        session = one.open(lanes=lanes)
        relay.after_loss = doomed.kill
        relay.exactly, relay.lose = True, b"*1\r\n:1\r\n" if stage == "commit" else b":1\r\n"
        with refused("UNAVAILABLE"):
            one.Step(step_request(session, 1, readings(lanes)))
        assert store.exists(f"{key_of(session)}:journal") == (stage == "commit")
        for number in 1, 2:
            assert_same(
                other.act(session, number, readings(lanes)), twin.act(readings(lanes)).ravel()
            )
        assert survivor.metric("believer_repeated_steps_total") == (stage == "commit")


def put(store, id, dump, lanes, model, charged=None):
    """With the books of its format. The first `charged` no bytes."""
    key, sha256 = key_of(id), hashlib.sha256(model.read_bytes()).hexdigest()
    store.set(key, dump, ex=600)
    store.zadd("believer:expiries", {key: (store.time()[0] + 600) * 1000})
    store.hset("believer:holdings", key, f"{lanes} {sha256} {charged or ''}".strip())
    store.hset("believer:counts", mapping={"lanes": lanes, sha256: 1})
    if charged:
        store.hset("believer:counts", "bytes", charged)
    store.hset("believer:models", sha256, model.read_bytes())


@pytest.mark.parametrize(("version", "charged"), [("1", None), ("2", 992)])
def test_a_session_of_each_format_still_remembers_its_cue(version, charged, model, redis_server):
    """In a T-maze of length 3, it has seen the left cue and then the corridor."""
    corridor, junction, forward, left = 0, 1, 0, 1
    store = redis.Redis(port=redis_server.port)
    folder = FORMATS / version
    put(store, "id", (folder / "session.bin").read_bytes(), 1, folder / "model.onnx", charged)
    with Believer(model, "--store", redis_server.url) as server, Raw(server.address) as raw:
        for number, seen, action in (3, corridor, forward), (4, junction, left):
            tensor = pb.Tensor(values=[seen])
            reply = raw.Step(pb.StepRequest(session_id="id", step=number, observation=[tensor]))
            assert reply.action.values == [action]
        raw.CloseSession(pb.CloseRequest(session_id="id"))
    assert set(store.hvals("believer:counts")) == {b"0"}


def test_a_wide_session_of_format_1_keeps_its_lanes_and_its_last_reply(model, redis_server):
    lanes, twin = 12_000, load(model).vector_session(12_000, 0)
    request = step_request("id", 1, readings(lanes))
    action = pb.Tensor(data=twin.act(readings(lanes)).tobytes())
    reply = pb.StepReply(step=1, action=action).SerializeToString()
    digests = (
        hashlib.sha256(one).digest() for one in (request.SerializeToString(), model.read_bytes())
    )
    header = struct.pack("<HQ32s32s?I", 1, 1, *digests, False, len(reply))
    dump = header + reply + Snapshot.read(twin.snapshot()).records
    put(redis.Redis(port=redis_server.port), "id", dump, lanes, model)
    with Believer(model, "--store", redis_server.url) as server, Raw(server.address) as raw:
        assert raw.Step(request).action == action
        assert_same(raw.act("id", 2, readings(lanes)), twin.act(readings(lanes)).ravel())
