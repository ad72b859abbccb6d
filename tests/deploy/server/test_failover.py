"""A real primary and its replica change places."""

from contextlib import ExitStack

import pytest
import redis

from believer.deploy import Unavailable, connect
from benchmarks.serving.processes import Believer, Redis, free_port
from tests.deploy.support import assert_same, eventually, is_healthy, readings, require, undisturbed


@pytest.fixture
def pair(tmp_path):
    """A primary and a replica that has caught up, each with a client."""
    require("redis-server")
    with ExitStack() as stack:
        options = "--dir", tmp_path, "--repl-diskless-sync-delay", 0, "--requirepass", "secret"
        options += "--masterauth", "secret"
        primary = stack.enter_context(Redis(*options))
        replica = stack.enter_context(Redis(*options, "--replicaof", "127.0.0.1", primary.port))
        for node in primary, replica:
            node.client = redis.Redis(port=node.port, password="secret")
        eventually(lambda: catches_up(primary))
        yield primary, replica


def catches_up(primary):
    return primary.client.pipeline(False).incr("beat").wait(1, 200).execute()[1] == 1


def is_primary(node):
    return node.client.info("replication")["role"] == "master"


def test_the_server_follows_a_failover_there_and_back(model, pair):
    observations = readings(3)
    with (
        Believer(model, "--store", f"redis://:secret@{pair[0].address}") as server,
        connect(server.address) as agent,
    ):
        session = agent.session(0)
        actions = [session.act(observations[0])]
        for (old, new), observation in zip([pair, pair[::-1]], observations[1:], strict=True):
            eventually(lambda old=old: catches_up(old))
            old.client.execute_command("FAILOVER")
            eventually(lambda new=new: is_primary(new))
            actions.append(session.act(observation))
            eventually(lambda: is_healthy(server.address))
        assert f"primary is at {pair[1].address}" in server.log()
        assert "secret" not in server.log()
    assert_same(actions, undisturbed(model, observations))


@pytest.mark.parametrize("cause", ["its primary is gone", "it has too few replicas"])
def test_a_store_that_takes_no_writes_makes_the_server_unready(model, redis_server, cause):
    store, observations = redis.Redis(port=redis_server.port), readings(2)
    with Believer(model, "--store", redis_server.url) as server, connect(server.address) as agent:
        session = agent.session(0)
        actions = [session.act(observations[0])]
        if cause == "its primary is gone":
            store.replicaof("127.0.0.1", free_port())
        else:
            store.config_set("min-replicas-to-write", 1)
        eventually(lambda: not is_healthy(server.address))
        with pytest.raises(Unavailable, match="session store"):
            session.act(observations[1], timeout=0.3)
        assert "ERROR the session store failed" in server.log()
        store.replicaof("NO", "ONE")
        store.config_set("min-replicas-to-write", 0)
        actions.append(session.settle())
        eventually(lambda: is_healthy(server.address))
    assert_same(actions, undisturbed(model, observations))


@pytest.mark.parametrize("cause", ["the primary dies", "an operator asks"])
def test_sessions_go_on_at_the_primary_that_sentinel_names(model, pair, tmp_path, cause):
    primary, replica = pair
    settings = tmp_path / "sentinel.conf"
    settings.write_text(
        "requirepass watching\n"
        f"sentinel monitor fleet 127.0.0.1 {primary.port} 1\n"
        "sentinel auth-pass fleet secret\n"
        "sentinel down-after-milliseconds fleet 1000\n"
        "sentinel failover-timeout fleet 3000\n"
    )
    observations = readings(2)
    with ExitStack() as stack:
        sentinel = stack.enter_context(Redis("--sentinel", file=settings))
        watcher = redis.Redis(port=sentinel.port, password="watching")
        sentinels = f"127.0.0.1:{free_port()},{sentinel.address}"
        url = f"redis+sentinel://:secret@{sentinels}/fleet/2?sentinel_password=watching"
        server = stack.enter_context(Believer(model, "--store", url))
        session = stack.enter_context(connect(server.address, timeout=60)).session(0)
        actions = [session.act(observations[0])]
        eventually(lambda: catches_up(primary))
        eventually(
            lambda: (
                "master-link-status"
                in str(watcher.execute_command("SENTINEL", "REPLICAS", "fleet"))
            )
        )
        if cause == "the primary dies":
            primary.kill()
        else:
            watcher.execute_command("SENTINEL", "FAILOVER", "fleet")
            eventually(lambda: f"primary is at {replica.address}" in server.log())
        actions.append(session.act(observations[1]))
        assert is_primary(replica)
        assert "db2" in replica.client.info("keyspace")
    assert_same(actions, undisturbed(model, observations))
