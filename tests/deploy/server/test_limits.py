import asyncio
import queue
import time

import grpc
import numpy as np
import pytest

from believer.deploy import InvalidRequest, NotFound, Overloaded, connect, connect_async
from believer.v1 import agent_pb2 as pb
from benchmarks.serving.processes import Believer
from tests.deploy.support import (
    METRICS,
    Raw,
    action_of,
    assert_same,
    eventually,
    frozen,
    readings,
    refused,
    step_request,
    undisturbed,
)


def test_sessions_and_lanes_are_limited_and_nobody_is_evicted(model, store):
    limits = "--max-sessions", 3, "--max-lanes", 802, "--max-session-lanes", 800
    observations = readings(2)
    with Believer(model, *limits, *store) as server, connect(server.address) as agent:
        oldest, wide = agent.session(0), agent.vector_session(800)
        actions = [oldest.act(observations[0])]
        with pytest.raises(Overloaded, match="at most 800 lanes"):
            agent.vector_session(801)
        for lanes in 2, 700:
            with pytest.raises(Overloaded, match="limit of 802"):
                agent.vector_session(lanes)
        agent.session()
        with pytest.raises(Overloaded, match="limit of 3 sessions"):
            agent.session()
        wide.close()
        agent.vector_session(800)
        actions.append(oldest.act(observations[1]))
    assert_same(actions, undisturbed(model, observations))


def test_an_idle_session_expires_while_a_busy_one_lives(model, store):
    with (
        Believer(model, "--idle-seconds", 1.5, *METRICS, *store) as server,
        connect(server.address) as agent,
    ):
        busy, idle = agent.session(), agent.vector_session(5)

        def has_lanes(count):
            busy.act(readings())
            return server.metric("believer_lanes") == count

        eventually(lambda: has_lanes(6))
        eventually(lambda: has_lanes(1))
        with pytest.raises(NotFound, match="expired"):
            idle.act(readings(5))


@pytest.fixture(scope="module")
def tight(model):
    limits = "--max-streams", 4, "--max-message-mb", 0.01, "--max-waiting-mb", 0.01
    with Believer(model, *limits, *METRICS) as server:
        yield server


def test_streams_are_limited_and_a_client_that_leaves_frees_its_own(tight):
    async def check():
        async with grpc.aio.insecure_channel(tight.address) as channel:
            streams = [channel.stream_stream("/believer.v1.Agent/Steps")() for _ in range(4)]
            for stream in streams:
                await stream.write(b"")
                await stream.read()
            async with connect_async(tight.address) as agent, agent.session() as session:
                with pytest.raises(Overloaded, match="limit of 4 streams"):
                    await session.act(readings())
            with pytest.raises(Overloaded, match="limit of 4 streams"):
                blocking.act(readings())
            for stream in streams:
                stream.cancel()

    with connect(tight.address) as agent:
        blocking = agent.session()
        asyncio.run(check())
        eventually(lambda: tight.metric("believer_streams") == 0)
        blocking.settle()
        # Sessions that take turns share one stream.
        for session in [agent.session() for _ in range(10)]:
            session.act(readings())
        assert tight.metric("believer_streams") == 1


def test_a_message_that_is_too_large_is_refused(tight):
    with Raw(tight.address) as raw:
        session = raw.open(lanes=1000)
        with refused("RESOURCE_EXHAUSTED"):
            raw.act(session, 1, readings(1000))
        requests = queue.SimpleQueue()
        replies = raw.Steps(iter(requests.get, None))
        requests.put(step_request(session, 1, readings(1), lanes=[5]))
        assert action_of(next(replies)).shape == (2,)
        requests.put(step_request(session, 2, readings(1000)))
        requests.put(None)
        with refused("RESOURCE_EXHAUSTED"):
            next(replies)
    with connect(tight.address) as agent, agent.vector_session(1000) as session:
        with pytest.raises(InvalidRequest, match="fewer lanes"):
            session.act(readings(1000))
        assert not session.pending


def test_a_burst_beyond_the_queue_is_refused_and_can_be_sent_again(tight):
    with Raw(tight.address) as raw:

        def burst():
            requests = [step_request(raw.open(lanes=600), 1, readings(600)) for _ in range(12)]
            with frozen(tight):
                calls = [raw.Step.future(request) for request in requests]
            codes = [call.code().name for call in calls]
            assert {"OK"} <= set(codes) <= {"OK", "RESOURCE_EXHAUSTED"}
            replies = [raw.Step(request) for request in requests]
            assert replies == replies[:1] * len(replies)
            return "RESOURCE_EXHAUSTED" in codes

        eventually(burst)


def test_a_client_that_never_reads_is_held_back_and_hurts_no_one(server, raw, model):
    lanes, offered = 4096, 3000  # Requests and replies of about 100 kB: 600 MB in all.
    request = step_request(raw.open(lanes=lanes), 1, readings(lanes), with_belief=True)
    sent = 0

    def flood():
        nonlocal sent
        while sent < offered:
            sent += 1
            yield request

    def has_stalled():
        before = sent
        time.sleep(0.3)
        return before == sent > 1

    call = raw.Steps(flood())
    eventually(has_stalled)
    assert sent < offered / 5
    with connect(server.address) as agent:
        assert_same([agent.session(0).act(readings())], undisturbed(model, [readings()]))
    call.cancel()
    raw.CloseSession(pb.CloseRequest(session_id=request.session_id))


def test_a_hundred_thousand_lanes_stay_small(server):
    before = server.megabytes()
    with connect(server.address) as agent, agent.vector_session(100_000) as session:
        assert np.isfinite(session.act(readings(100_000))).all()
        assert server.megabytes() - before < 150
