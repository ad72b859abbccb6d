"""Through lost replies, missed deadlines and reloads, actions equal an undisturbed run's."""

import asyncio
import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from believer.deploy import (
    DeadlineExceeded,
    NotFound,
    OutOfOrder,
    Unavailable,
    connect,
    connect_async,
    load,
)
from believer.v1 import agent_pb2 as pb
from benchmarks.serving.processes import Believer
from tests.deploy.models import box, build
from tests.deploy.support import (
    METRICS,
    Relay,
    assert_same,
    eventually,
    frozen,
    readings,
    replace_file,
    undisturbed,
)

FALLBACK = np.float32([0.5, -0.5])


def reply_prefix(step):
    """How the reply to a step begins on the wire, up to the 8 bytes of its action."""
    return pb.StepReply(step=step, action=pb.Tensor(data=bytes(8))).SerializeToString()[:-8]


def test_a_lost_reply_is_fetched_again_over_a_new_connection(client, server, model):
    observations = readings(12)
    expected, repeats = (
        undisturbed(model, observations),
        server.metric("believer_repeated_steps_total"),
    )
    with Relay(server.address) as relay, client(relay.address) as agent:
        session = agent.session(0)
        for step, observation in enumerate(observations):
            if step % 3 == 1:
                relay.lose = reply_prefix(step + 1)
            assert_same(session.act(observation), expected[step])
    assert relay.losses == 4
    assert server.metric("believer_repeated_steps_total") == repeats + 4


def test_a_lost_connection_costs_one_retry_however_many_streams_it_had(server, model):
    async def play(relay):
        async with connect_async(relay.address) as agent:
            sessions = [await agent.session(0, belief=True) for _ in range(100)]
            await asyncio.gather(*(session.act(observations[0]) for session in sessions))
            relay.lose = reply_prefix(2)
            return await sessions[0].act(observations[1])

    observations = readings(2)
    expected = undisturbed(model, observations)
    with Relay(server.address) as relay:
        assert_same(asyncio.run(play(relay)), expected[1])
    assert relay.losses == 1


def test_a_deadline_holds_while_reconnecting(client, server):
    with Relay(server.address) as relay, client(relay.address) as agent:
        session = agent.session(0)
        stack = ExitStack()
        relay.lose = reply_prefix(1)
        relay.after_loss = lambda: stack.enter_context(frozen(server))
        with stack, pytest.raises(Unavailable):
            session.act(readings(), timeout=1)
        assert session.settle().shape == (2,)


def miss_a_deadline(server, session, observation, **options):
    with frozen(server), pytest.raises(DeadlineExceeded, match=r"in 0\.05 s"):
        session.act(observation, timeout=0.05, **options)
    assert session.pending


@pytest.mark.parametrize("retry", ["settle", "act"])
def test_a_step_that_missed_its_deadline_counts_once(client, server, model, retry):
    observations = readings(3)
    with client(server.address) as agent:
        session = agent.session(0)
        actions = [session.act(observations[0])]
        miss_a_deadline(server, session, observations[1])
        actions.append(session.settle() if retry == "settle" else session.act(observations[1]))
        actions.append(session.act(observations[2]))
    assert_same(actions, undisturbed(model, observations))


def test_after_a_missed_deadline_a_session_goes_on_with_what_really_ran(client, server, model):
    observations = readings(5)
    with client(server.address) as agent, load(model) as local:
        session, twin = agent.session(0), local.session(0)
        miss_a_deadline(server, session, observations[0])
        twin.act(observations[0])
        with pytest.raises(OutOfOrder, match="executed="):
            session.act(observations[1])
        expected = twin.act(observations[1], executed=FALLBACK)
        assert_same(session.act(observations[1], executed=FALLBACK), expected)

        # A new episode needs no account of the last action, even with the same observation.
        miss_a_deadline(server, session, observations[2])
        twin.act(observations[2])
        for one in session, twin:
            one.reset()
        assert_same(session.act(observations[2]), twin.act(observations[2]))

        # A reset belongs to the step that carried it.
        for one in session, twin:
            one.reset()
        miss_a_deadline(server, session, observations[3])
        assert_same(session.act(observations[3]), twin.act(observations[3]))
        assert_same(session.act(observations[4]), twin.act(observations[4]))


def test_every_pending_lane_must_be_accounted_for(client, server):
    with client(server.address) as agent:
        session = agent.vector_session(3)
        miss_a_deadline(server, session, readings(2), lanes=[0, 1])
        with pytest.raises(OutOfOrder):
            session.act(readings(1), lanes=[0], executed=[FALLBACK])
        with pytest.raises(OutOfOrder):
            session.act(readings(3), first=[True, False, True])
        assert session.act(readings(3), first=[True, True, False]).shape == (3, 2)


def test_a_cancelled_step_does_not_hand_its_reply_to_another_session(server, model):
    observations = readings(2)

    async def play():
        async with connect_async(server.address) as agent:
            one, other = await agent.session(1), await agent.session(2)
            await one.act(observations[0])
            with frozen(server), pytest.raises(TimeoutError):
                await asyncio.wait_for(one.act(observations[1]), 0.05)
            return await other.act(observations[0]), await one.settle()

    others, ones = asyncio.run(play())
    assert_same(others, undisturbed(model, observations, 2)[0])
    assert_same(ones, undisturbed(model, observations, 1)[1])


def test_bundled_steps_keep_their_own_deadlines_and_survive_a_lost_connection(server, model):
    observations = readings(3)

    async def play(relay):
        async with connect_async(relay.address) as agent:
            sessions = [await agent.session(seed) for seed in range(40)]
            streams = server.metric("believer_streams")
            actions = [await asyncio.gather(*(one.act(observations[0]) for one in sessions))]
            assert server.metric("believer_streams") <= streams + 3

            with frozen(server):
                steps = [
                    asyncio.create_task(one.act(observations[1], timeout=30 if seed == 5 else 0.05))
                    for seed, one in enumerate(sessions)
                ]
                patient = steps.pop(5)
                failures = await asyncio.gather(*steps, return_exceptions=True)
                assert {type(failure) for failure in failures} == {DeadlineExceeded}
            actions.append(
                await asyncio.gather(
                    *(one.settle() if one is not sessions[5] else patient for one in sessions)
                )
            )

            relay.lose = reply_prefix(3)
            return [*actions, await asyncio.gather(*(one.act(observations[2]) for one in sessions))]

    with Relay(server.address) as relay:
        actions = np.array(asyncio.run(play(relay)))
    assert relay.losses == 1
    for seed in range(40):
        assert_same(actions[:, seed], undisturbed(model, observations, seed))


def test_ctrl_c_leaves_a_step_pending_and_the_agent_usable(server, model):
    observations = readings(2)
    with connect(server.address) as agent, agent.session(0) as session:
        actions = [session.act(observations[0])]

        def interrupt():
            eventually(lambda: session.pending)
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        with frozen(server), pytest.raises(KeyboardInterrupt):
            session.act(observations[1])
        signal.signal(signal.SIGINT, handler)
        actions.append(session.settle())
    assert_same(actions, undisturbed(model, observations))


@contextmanager
def interrupted_at(point):
    """Ctrl-C at the `point`-th place in our code where Python looks for signals."""
    places = itertools.count()

    def watch(frame, event, _):
        ours = frame.f_globals["__name__"].startswith("believer.")
        if ours and event in ("call", "c_return") and next(places) == point:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("lanes", [None, [2, 0]])
def test_ctrl_c_at_any_moment_of_a_step_loses_nothing_and_counts_nothing_twice(agent, model, lanes):
    with load(model) as local:
        session, twin = agent.vector_session(3, 0), local.vector_session(3, 0)
        for point in itertools.count():
            for restarting in False, True:
                observations = readings(len(lanes or range(3)), seed=point)
                if restarting:
                    session.reset(), twin.reset()
                expected, interrupted = twin.act(observations, lanes=lanes), False
                try:
                    with interrupted_at(point):
                        actions = session.act(observations, lanes=lanes)
                except KeyboardInterrupt:
                    actions, interrupted = session.act(observations, lanes=lanes), True
                assert_same(actions, expected)
            if not interrupted:
                break
    assert point > 20


def test_a_session_that_is_gone_says_so_every_time(client, server, raw):
    with client(server.address) as agent:
        session = agent.session()
        raw.CloseSession(pb.CloseRequest(session_id=session.id))
        for seed in range(2):
            with pytest.raises(NotFound, match="open a new one"):
                session.act(readings(seed=seed))
            assert not session.pending
        with pytest.raises(NotFound):
            session.settle()


def test_a_restarted_server_never_serves_a_blank_memory(client, model):
    with Believer(model) as server, client(server.address) as agent:
        session = agent.session()
        session.act(readings())
        server.kill()
        with pytest.raises(Unavailable, match=server.address):
            session.act(readings(), timeout=0.3)
        with Believer(model, "--address", server.address), pytest.raises(NotFound):
            session.settle()


def test_a_reload_drops_no_step_and_leaves_live_sessions_their_model(tmp_path, model):
    path, newer = tmp_path / "live.onnx", build((box((5,)),), seed=1)
    path.write_bytes(model.read_bytes())
    done = threading.Event()

    def keep_playing(session):
        actions = []
        while not done.wait(0.002):
            actions.append(session.act(readings(seed=len(actions))))
        return [*actions, session.act(readings(seed=len(actions)))]

    with (
        Believer(path, "--reload-seconds", 0.05, *METRICS) as server,
        connect(server.address) as agent,
        ThreadPoolExecutor() as pool,
    ):
        playing = pool.submit(keep_playing, agent.session(0))
        try:
            path.write_bytes(newer[:100])
            eventually(lambda: server.metric("believer_reloads_total", result="failed"))
            assert "kept the old live" in server.log()
            assert_same([agent.session(0).act(readings())], undisturbed(model, [readings()]))

            replace_file(path, newer)
            eventually(lambda: server.metric("believer_reloads_total", result="loaded"))
            assert_same([agent.session(0).act(np.ones(5))], undisturbed(path, [np.ones(5)]))
        finally:
            done.set()
        actions = playing.result()
    assert_same(actions, undisturbed(model, [readings(seed=step) for step in range(len(actions))]))
