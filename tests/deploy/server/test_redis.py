"""Replicas that share a real Redis."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from believer.deploy import NotFound, OutOfOrder, Overloaded, ServingError, Unavailable, connect
from believer.deploy.server.shared.layout import HEADER_BYTES, SESSION_PREFIX
from believer.deploy.server.shared.models import MODELS
from benchmarks.serving.processes import Believer, Redis
from tests.deploy.models import build
from tests.deploy.support import (
    METRICS,
    Raw,
    Relay,
    assert_same,
    eventually,
    is_healthy,
    readings,
    refused,
    require,
    undisturbed,
)


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_sessions_survive_the_end_of_their_replica(model, redis_server, ending):
    halfway = threading.Barrier(9)

    def play(agent, seed):
        with agent.session(seed) as session:
            actions = []
            for observation in readings(60, seed=seed):
                actions.append(session.act(observation))
                if len(actions) == 20:
                    halfway.wait(30)
                if len(actions) == 50:
                    doomed.popen.wait(30)
            return actions

    with (
        Believer(model, "--store", redis_server.url) as doomed,
        Believer(model, "--store", redis_server.url, *METRICS) as survivor,
        connect(f"{doomed.address},{survivor.address}") as agent,
        ThreadPoolExecutor(8) as pool,
    ):
        games = [pool.submit(play, agent, seed) for seed in range(8)]
        halfway.wait(30)
        getattr(doomed.popen, ending)()
        for seed, game in enumerate(games):
            assert_same(game.result(), undisturbed(model, readings(60, seed=seed), seed))
        assert 8 * 10 <= survivor.metric("believer_lane_steps_total") <= 8 * 40


def test_a_replica_gets_a_pinned_model_from_a_bounded_store(model, redis_server, tmp_path):
    for seed in 1, 2:
        (tmp_path / f"{seed}.onnx").write_bytes(build(seed=seed))
    options = "--store", redis_server.url, "--max-stored-models", 2
    observations = readings(3)
    with Believer(model, *options) as old, Raw(old.address) as raw:
        session = raw.open()
        actions = [raw.act(session, 1, observations[0])]
    with Believer(*tmp_path.iterdir(), *options) as new, Raw(new.address) as raw:
        with (
            connect(new.address, model="1") as agent,
            agent.session(),
            refused("RESOURCE_EXHAUSTED", "2 models"),
        ):
            raw.open(model="2")
        raw.open(model="2")  # Model 1 has no session now, and makes room.
        actions += [raw.act(session, step, observations[step - 1]) for step in (2, 3)]
    assert_same(actions, undisturbed(model, observations))
    assert redis.Redis(port=redis_server.port).hlen(MODELS) == 2


def test_a_store_that_goes_down_gives_errors_and_then_resumes(model, tmp_path):
    require("redis-server")
    durable = "--dir", tmp_path, "--appendonly", "yes", "--appendfsync", "always"
    observations = readings(3)
    with (
        Redis(*durable) as store,
        Believer(model, "--store", store.url) as server,
        connect(server.address) as agent,
    ):
        session = agent.session(0)
        actions = [session.act(observations[0])]
        store.kill()
        with pytest.raises(Unavailable, match="session store"):
            session.act(observations[1], timeout=1)
        eventually(lambda: not is_healthy(server.address))
        assert is_healthy(server.address, service="")
        with Redis(*durable, port=store.port):
            actions += [session.settle(), session.act(observations[2])]
            eventually(lambda: is_healthy(server.address))
    assert_same(actions, undisturbed(model, observations))


def test_a_write_whose_reply_is_lost_counts_once(model, redis_server):
    observations = readings(3)
    with (
        Relay(redis_server.address) as relay,
        Believer(model, "--store", f"redis://{relay.address}") as server,
        connect(server.address) as agent,
    ):
        session = agent.session(0)
        actions = [session.act(observations[0])]
        relay.lose = b"*1\r\n:1\r\n"  # The reply to a compare-and-set that succeeded.
        actions += [session.act(observation) for observation in observations[1:]]
    assert relay.losses == 1
    assert_same(actions, undisturbed(model, observations))


def test_a_store_that_lost_or_changed_data_never_gives_a_wrong_action(model, redis_server):
    store = redis.Redis(port=redis_server.port)
    with Believer(model, "--store", redis_server.url) as server, connect(server.address) as agent:
        session = agent.session()
        session.act(readings())
        (key,) = store.keys(f"{SESSION_PREFIX}*")
        assert session.id.encode() not in key + store.get(key)
        earlier = store.get(key)
        session.act(readings())
        latest = store.get(key)

        for dump, error, cause in [
            (b"\x03" + latest[1:], ServingError, "stored in format 3"),
            (latest[: HEADER_BYTES + 10], ServingError, "damaged"),
            (latest[:HEADER_BYTES].ljust(len(latest), b"\0"), ServingError, "damaged"),
            (b"?", ServingError, "damaged"),
            (b"\1\0", ServingError, "damaged"),
            (latest[:50] + bytes(8) + latest[58:], ServingError, "lost this session's model"),
            (earlier, OutOfOrder, "next is 2"),
        ]:
            store.set(key, dump)
            with pytest.raises(error, match=cause):
                session.act(readings())
        session = agent.session()
        store.flushall()
        with pytest.raises(NotFound):
            session.act(readings())
        assert agent.session().act(readings()).shape == (2,)


def test_a_full_store_refuses_new_sessions_and_keeps_the_old(model, redis_server):
    store, observations = redis.Redis(port=redis_server.port), readings(2)
    with Believer(model, "--store", redis_server.url) as server, connect(server.address) as agent:
        session = agent.session(0)
        actions = [session.act(observations[0])]
        store.config_set("maxmemory", 1)
        with pytest.raises(Overloaded, match="out of memory"):
            agent.session()
        store.config_set("maxmemory", 0)
        actions.append(session.act(observations[1]))
    assert_same(actions, undisturbed(model, observations))
