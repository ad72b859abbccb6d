"""The session interface, in process and through a server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from believer.deploy import InvalidRequest, NotFound, OutOfOrder, ServingError, connect_async
from believer.deploy.model import Model
from believer.deploy.model.noise import Noise, lane_keys
from believer.deploy.session.engine import MAX_RUN_LANES
from tests.deploy.support import assert_same, readings, undisturbed


class ByHand:
    """One lane, stepped straight through the model file as its contract says."""

    def __init__(self, model, seed=0, lane=0):
        self.model = Model.read(model)
        self.key = lane_keys(seed, lane + 1)[lane:]
        self.steps = 0
        self.outputs = {
            "action": np.zeros((1, 2), np.float32),
            "next_memory": np.zeros((1, 8), np.float32),
        }

    def act(self, observation, first=False, executed=None, most_likely=False):
        noise = Noise(2)(self.key, np.array([self.steps], np.uint64))
        feeds = {
            "observation": observation[None],
            "previous_action": self.outputs["action"] if executed is None else executed[None],
            "first": np.array([first or self.steps == 0]),
            "memory": self.outputs["next_memory"],
            "noise": np.zeros_like(noise) if most_likely else noise,
        }
        self.outputs = self.model.run(feeds)
        self.steps += 1
        return self.outputs["action"][0]


def test_a_session_follows_the_model_across_resets_and_overrides(agent, model):
    by_hand = ByHand(model, seed=7)
    with agent.session(seed=7) as session:
        for step, observation in enumerate(readings(20)):
            first = step % 6 == 5
            executed = np.float32([0.5, -0.25]) if step % 4 == 3 else None
            if first:
                session.reset()
            action = session.act(observation, executed=executed)
            assert_same(action, by_hand.act(observation, first, executed))


def test_the_test_model_does_remember(model):
    observations = readings(4)
    changed = np.vstack([-observations[:1], observations[1:]])
    difference = undisturbed(model, observations) - undisturbed(model, changed)
    assert np.abs(difference[-1]).max() > 1e-4


def test_lanes_step_in_any_subset_and_order(agent, model):
    rng = np.random.default_rng(0)
    by_hand = [ByHand(model, 3, lane) for lane in range(5)]
    with agent.vector_session(5, seed=3) as session:
        for step in range(30):
            lanes = rng.permutation(5)[: rng.integers(1, 6)] if step % 3 else None
            stepping = range(5) if lanes is None else lanes
            observations, first = (
                readings(len(stepping), seed=step),
                rng.random(len(stepping)) < 0.3,
            )
            executed = observations[:, :2] if step % 4 == 0 else [None] * len(stepping)
            options = {"executed": executed} if step % 4 == 0 else {}
            actions = session.act(observations, first=first, lanes=lanes, **options)
            for row, lane in enumerate(stepping):
                expected = by_hand[lane].act(observations[row], first[row], executed[row])
                assert_same(actions[row], expected)


def test_a_vector_reset_waits_for_each_lane(agent, model):
    by_hand = [ByHand(model, 0, lane) for lane in range(2)]
    observations = readings(4, 2)
    with agent.vector_session(2, seed=0) as session:
        session.act(observations[0])
        for lane in 0, 1:
            by_hand[lane].act(observations[0, lane])
        session.reset()
        for step, (lane, first) in enumerate([(1, True), (1, False), (0, True)], 1):
            action = session.act(observations[step, [lane]], lanes=[lane])[0]
            assert_same(action, by_hand[lane].act(observations[step, lane], first))


def test_a_session_wider_than_one_run_of_the_model(agent, model):
    lanes = 2 * MAX_RUN_LANES + 1
    by_hand = {lane: ByHand(model, 0, lane) for lane in (0, MAX_RUN_LANES, lanes - 1)}
    with agent.vector_session(lanes, seed=0) as session:
        for observations in readings(3, lanes):
            actions = session.act(observations)
            for lane, alone in by_hand.items():
                assert_same(actions[lane], alone.act(observations[lane]))


def test_the_most_likely_action_ignores_the_seed(agent, model):
    for seed in 1, 2:
        by_hand = ByHand(model)
        with agent.session(seed, most_likely=True) as session:
            for observation in readings(3):
                assert_same(session.act(observation), by_hand.act(observation, most_likely=True))


def test_seeds_are_random_unless_given(agent):
    with agent.session() as one, agent.session() as other:
        assert not np.array_equal(one.act(readings()), other.act(readings()))


def test_the_belief_comes_only_when_asked_for(agent, model):
    by_hand = ByHand(model)
    with (
        agent.session(0, belief=True) as single,
        agent.vector_session(3, 0, belief=True) as vector,
        agent.session(0) as plain,
    ):
        for observations in readings(3, 3):
            by_hand.act(observations[0])
            assert_same(single.act(observations[0]), plain.act(observations[0]))
            vector.act(observations)
            assert_same(single.belief.mean, by_hand.outputs["belief_mean"][0])
            assert_same(single.belief.spread, by_hand.outputs["belief_spread"][0])
            assert vector.belief.spread.shape == (3, 3)
            assert_same(vector.belief.mean[0], single.belief.mean)
        assert plain.belief is None


@pytest.mark.parametrize(
    ("observation", "options", "cause"),
    [
        (np.zeros(5), {}, r"shape \(5,\), expected \(4,\)"),
        (np.zeros((1, 4)), {}, "shape"),
        ([0, 0, np.nan, 0], {}, "NaN"),
        ([0, 0, 1e300, 0], {}, "infinity"),
        ([0, 0, 1e38, 0], {}, "overflowed"),
        ("abcd", {}, "must be numbers"),
        (None, {}, "must be numbers"),
        ([[1, 2], [3]], {}, "not an array"),
        (np.zeros(4), {"executed": [1, 2, 3]}, "executed has shape"),
        (np.zeros(4), {"executed": [np.inf, 0]}, "executed holds NaN or infinity"),
        (np.zeros(4), {"mask": [1, 1]}, "without action masks"),
    ],
)
def test_a_bad_step_changes_nothing(agent, model, observation, options, cause):
    observations = readings(2)
    with agent.session(0) as session:
        actions = [session.act(observations[0])]
        with pytest.raises(InvalidRequest, match=cause):
            session.act(observation, **options)
        assert not session.pending
        actions.append(session.act(observations[1]))
    assert_same(actions, undisturbed(model, observations))


def test_a_reset_survives_a_refused_step(agent, model):
    by_hand, (before, after) = ByHand(model), readings(2)
    with agent.session(0) as session:
        assert_same(session.act(before), by_hand.act(before))
        session.reset()
        with pytest.raises(InvalidRequest):
            session.act(np.full(4, np.nan))
        assert_same(session.act(after), by_hand.act(after, first=True))


def test_other_number_types_and_readings_outside_the_box_are_served(agent, model):
    observations = [[1.5, -1.25, 0, 0], np.array([1, 0, 2, 0]), np.arange(8.0)[::2] / 8]
    with agent.session(0) as session:
        actions = [session.act(observation) for observation in observations]
    assert_same(actions, undisturbed(model, np.float32(observations)))
    assert actions[0].flags.writeable


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lanes": [0, 3]}, "no lane 3"),
        ({"lanes": [0, -1]}, "no lane -1"),
        ({"lanes": [1, 1]}, "twice"),
        ({"lanes": []}, "one or more"),
        ({"lanes": [True, False]}, "lane numbers"),
        ({"lanes": [0, 1], "first": [True]}, "first has shape"),
        ({}, r"expected \(3, 4\)"),
    ],
)
def test_bad_lanes_are_refused(agent, options, cause):
    with agent.vector_session(3) as session, pytest.raises(InvalidRequest, match=cause):
        session.act(readings(2), **options)


def test_bad_session_arguments_are_refused(agent):
    for lanes, seed in (0, 0), (-1, 0), (1.5, 0), (1, -1), (1, 2**64), (1, "a"):
        with pytest.raises(InvalidRequest):
            agent.vector_session(lanes, seed)
    with pytest.raises(ServingError, match="at most"):
        agent.vector_session(2**31)


def test_closed_things_say_so(agent):
    with agent.session() as session, pytest.raises(OutOfOrder, match="no step is pending"):
        session.settle()
    with pytest.raises(NotFound, match="closed"):
        session.act(readings())
    with agent.session() as session:
        agent.close()
        with pytest.raises(ServingError, match="closed"):
            session.act(readings())


def test_threads_share_an_agent(agent, model):
    def play(seed):
        with agent.session(seed) as session:
            return [session.act(observation) for observation in readings(25, seed=seed)]

    with ThreadPoolExecutor(6) as pool:
        for seed, actions in enumerate(pool.map(play, range(6))):
            assert_same(actions, undisturbed(model, readings(25, seed=seed), seed))


def test_concurrent_tasks_are_batched_and_stay_isolated(server, model):
    async def play(agent, seed):
        async with agent.session(seed, belief=seed % 3 == 0) as session:
            actions = []
            for observation in readings(10, seed=seed):
                if seed % 4 == 0:  # These spoil the batches that they join.
                    with pytest.raises(InvalidRequest, match=r"NaN|overflowed"):
                        await session.act(np.full(4, np.nan if seed % 8 else 1e38))
                actions.append(await session.act(observation))
            return actions

    async def play_all():
        async with connect_async(server.address) as agent:
            vector = await agent.vector_session(2, seed=0)
            assert (await vector.act(readings(2))).shape == (2, 2)
            await vector.close()
            return await asyncio.gather(*(play(agent, seed) for seed in range(32)))

    def shared_batches():
        name = "believer_batch_steps"
        return server.metric(f"{name}_count") - server.metric(f"{name}_bucket", le="1.0")

    before = shared_batches()
    for seed, actions in enumerate(asyncio.run(play_all())):
        assert_same(actions, undisturbed(model, readings(10, seed=seed), seed))
    assert shared_batches() > before
