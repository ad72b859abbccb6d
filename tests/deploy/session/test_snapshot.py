"""A session goes on exactly from its snapshot, anywhere, and from no other bytes."""

import hashlib
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.deploy import DeadlineExceeded, InvalidRequest, OutOfOrder, connect, load
from believer.deploy.session.snapshot import HEADER_BYTES
from believer.v1 import agent_pb2 as pb
from tests.deploy.models import build
from tests.deploy.support import (
    Raw,
    assert_same,
    frozen,
    readings,
    refused,
    step_request,
    undisturbed,
)


@pytest.fixture(scope="module")
def saved(model):
    with load(model) as agent, agent.vector_session(3, 0) as session:
        session.act(readings(3))
        session.reset()
        session.act(readings(1), lanes=[1])
        return session.snapshot()


def upload(raw, data, size=50):
    parts = (pb.SnapshotPart(data=data[at : at + size]) for at in range(0, len(data), size))
    return raw.RestoreSession(parts)


@pytest.mark.parametrize("lanes", [1, 7000])
@pytest.mark.parametrize("most_likely", [False, True])
def test_a_session_moves_between_a_process_a_server_and_redis(
    model, server, replicas, lanes, most_likely
):
    with ExitStack() as stack:
        agents = [load(model), *(connect(one.address) for one in (server, *replicas))]
        local, *_ = map(stack.enter_context, agents)
        session, twin = (local.vector_session(lanes, 5, most_likely=most_likely) for _ in range(2))
        for step, agent in enumerate(agents[1:] + agents):
            if step % 3 == 1:
                session.reset(), twin.reset()
            data = session.snapshot()
            assert data == twin.snapshot()
            session.close()
            session = agent.vector_session(restore=data)
            some = np.arange(lanes)[:: 1 + step % 2]
            observations = readings(len(some), seed=step)
            actions = session.act(observations, lanes=some)
            np.testing.assert_array_equal(actions, twin.act(observations, lanes=some))
        session.close()


def test_a_snapshot_can_be_restored_twice_while_its_session_goes_on(client, server, model):
    observations = readings(3)
    with client(server.address) as agent:
        session = agent.session(0)
        session.act(observations[0])
        data = session.snapshot()
        for one in session, agent.session(restore=data), agent.session(restore=data, belief=True):
            actions = [one.act(observation) for observation in observations[1:]]
            assert_same(actions, undisturbed(model, observations)[1:])
        assert one.belief.mean.shape == (3,)


def test_a_pending_step_must_be_settled_first(server):
    with connect(server.address) as agent, agent.session() as session:
        with frozen(server), pytest.raises(DeadlineExceeded):
            session.act(readings(), timeout=0.05)
        with pytest.raises(OutOfOrder, match="settle"):
            session.snapshot()


def sealed(body):
    return body + hashlib.sha256(body).digest()


def test_foreign_bytes_are_refused_with_their_cause(agent, saved, tmp_path):
    (tmp_path / "other.onnx").write_bytes(build(seed=1))
    body, memory = saved[:-32], HEADER_BYTES + 16
    for data, cause in [
        (load(tmp_path / "other.onnx").session().snapshot(), "another model"),
        (sealed(body[:8] + b"\2" + body[9:]), "format 2.*upgrade"),
        (sealed(body[:memory] + np.float32("nan").tobytes() + body[memory + 4 :]), "damaged"),
        (sealed(body + np.uint32(3).tobytes()), "damaged"),
        (b"\x80\x04N.", "not a snapshot"),
        (b"", "not a snapshot"),
        ("text", "is bytes"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            agent.vector_session(restore=data)
    with pytest.raises(InvalidRequest, match="has 3 lanes"):
        agent.session(restore=saved)
    with pytest.raises(InvalidRequest, match="own seed"):
        agent.vector_session(seed=1, restore=saved)


def test_no_damage_gets_past_the_client_or_the_server(model, raw, saved):
    local = load(model)

    @settings(max_examples=100, deadline=None, derandomize=True)
    @given(start=st.integers(0, len(saved)), cut=st.integers(0, 300), new=st.binary(max_size=4))
    def check(start, cut, new):
        if (data := saved[:start] + new + saved[start + cut :]) != saved:
            with pytest.raises(InvalidRequest):
                local.vector_session(restore=data)
            with pytest.raises(Exception, match=r"INVALID_ARGUMENT|RESOURCE_EXHAUSTED"):
                upload(raw, data)

    check()


def test_other_clients_may_cut_a_snapshot_anywhere_and_are_told_its_restarts(raw, model, saved):
    opened = upload(raw, saved, size=7)
    assert (opened.lanes, opened.restarts) == (3, [0, 2])
    actions = raw.act(opened.session_id, 1, readings(3), first=[True, False, True])
    assert_same(actions, load(model).vector_session(restore=saved).act(readings(3)).ravel())


def test_a_snapshot_never_mixes_two_steps(server, replicas):
    for one in server, replicas[0]:
        options = [("grpc.http2.bdp_probe", 0)]  # So that unread parts hold the server back.
        with Raw(one.address, options) as raw:
            session = raw.open(lanes=100_000)
            parts = raw.SaveSession(pb.SaveRequest(session_id=session))
            next(parts)
            raw.Step(step_request(session, 1, readings(1), lanes=[99_999]))
            with refused("FAILED_PRECONDITION", "during its snapshot"):
                list(parts)
            raw.CloseSession(pb.CloseRequest(session_id=session))
