"""Light steps go between the parts of heavy ones. `benchmarks.serving.fairness` times them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from believer.deploy import InvalidRequest, connect, connect_async, load
from benchmarks.serving.processes import Believer
from tests.deploy.models import build
from tests.deploy.support import (
    METRICS,
    Raw,
    action_of,
    assert_same,
    eventually,
    readings,
    step_request,
    undisturbed,
)


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "slow.onnx"
    path.write_bytes(build(memory=1536))
    return path


def test_light_steps_of_either_model_overtake_a_heavy_one(model, slow, store):
    observations = readings(5)
    with (
        Believer(model, slow, "--device", "cpu", *METRICS, *store) as server,
        connect(server.address, model="agent") as other,
        connect(server.address, model="slow", timeout=60) as same,
        ThreadPoolExecutor() as pool,
    ):
        light = {model: other.session(0), slow: same.session(0)}
        heavy = pool.submit(same.vector_session(10_000, 0).act, readings(10_000))
        eventually(lambda: server.metric("believer_waiting_bytes") > 10**8)
        actions = {path: list(map(session.act, observations)) for path, session in light.items()}
        assert not heavy.done()
        assert_same(heavy.result()[:3], load(slow).vector_session(3, 0).act(readings(3)))
        eventually(lambda: server.metric("believer_waiting_bytes") == 0)
    for path in light:
        assert_same(actions[path], undisturbed(path, observations))


def test_steps_of_every_width_at_once_give_what_each_gives_alone(server, replicas, model):
    widths = [1, 2, 40, 300, 513, 600, 5000, 30_000] * 2

    def plan(width, step):
        rng = np.random.default_rng([width, step])
        lanes = [None, rng.permutation(width)[: 1 + width // 2], np.arange(width // 2, width)][step]
        count = width if lanes is None else len(lanes)
        options = {"first": rng.random(count) < 0.2, "executed": readings(count)[:, :2]}
        return readings(count, seed=step), {"lanes": lanes, **options}

    async def play(agent, width):
        async with agent.vector_session(width, 0, belief=True) as session:
            twin = local.vector_session(width, 0, belief=True)
            for step in 0, 1, 2, 0:
                observations, options = plan(width, step)
                spoiled = np.vstack([observations[1:], np.full((1, 4), np.nan)])
                with pytest.raises(InvalidRequest, match="NaN"):
                    await session.act(spoiled, **options)
                actions = await session.act(observations, **options)
                assert_same(actions, twin.act(observations, **options))
                assert_same(session.belief.mean, twin.belief.mean)

    async def play_all(address):
        async with connect_async(address, timeout=60) as agent:
            await asyncio.gather(*(play(agent, width) for width in widths))

    with load(model) as local:
        for one in server, replicas[0]:
            asyncio.run(play_all(one.address))


def test_racing_copies_of_a_heavy_step_count_once(server, replicas, model):
    lanes = 20_000
    for pair in (server, server), replicas:
        twin = load(model).vector_session(lanes, 0)
        with Raw(pair[0].address) as one, Raw(pair[1].address) as other:
            session = one.open(lanes=lanes)
            for number in 1, 2, 3:
                observations = readings(lanes, seed=number)
                request = step_request(session, number, observations)
                calls = [raw.Step.future(request) for raw in (one, other, other)]
                replies = [call.result() for call in calls] + [one.Step(request)]
                assert replies == replies[:1] * 4
                assert_same(action_of(replies[0]), twin.act(observations).ravel())


def test_idle_streams_do_not_shut_out_one_that_steps(server, raw, model):
    done = threading.Event()
    idle = [raw.Steps(iter(done.wait, True)) for _ in range(20)]
    eventually(lambda: server.metric("believer_streams") >= 20)
    try:
        (reply,) = raw.Steps(iter([step_request(raw.open(), 1, readings())]), timeout=30)
    finally:
        done.set()
    assert_same([action_of(reply)], undisturbed(model, [readings()]))
    assert [list(call) for call in idle] == [[]] * 20
