import math

import numpy as np
import pytest
import torch

from believer.deploy import load
from believer.envs import open_simulator
from believer.spec import nest
from believer.train.calibration.fitting import Calibration, calibrate, recent
from believer.train.calibration.lessons import Lesson
from believer.train.data.replay import Replay
from benchmarks.belief import faults, ordinary
from tests.train.toys import Cart, frames_of


def last_surprises(model, seed=0, gain=1, sense=lambda x, step: x, push=0, told=False):
    """After 15 steps in each of 64 lanes. `push` is added to every action."""
    with open_simulator(Cart, 64, env_args={"gain": gain}, workers=0) as simulator:
        frame, executed = simulator.reset(seed), None
        session = load(model).vector_session(64, seed, belief=True)
        for step in range(15):
            lamp, x = frame.observation
            observation = nest(session.spec.observation, [lamp, sense(x, step)])
            actions = session.act(observation, executed=executed if told else None)
            executed = (actions + push).clip(-1, 1).astype(np.float32)
            frame = simulator.step(executed).frame
    return session.belief.surprise


def test_intervals_and_alarms_are_calibrated_on_fresh_episodes(cart):
    with open_simulator(Cart, 32, workers=0) as simulator:
        measured = ordinary.play(load(cart), simulator, 400, seed=5)
    assert measured.coverages == pytest.approx([0.9], abs=0.05)  # The position is not hidden.
    assert 0.002 < measured.alarms < 0.03


@pytest.mark.parametrize(
    "fault",
    [
        {"gain": 0.3},
        {"sense": lambda x, step: x * (step < 8)},
        {"sense": lambda x, step: x + 2 * (step > 11)},
        {"sense": lambda x, step: x + np.float32(1e30)},
    ],
    ids=["weak actuator", "stuck sensor", "biased sensor", "far outside"],
)
def test_faults_raise_the_surprise(cart, fault):
    usual, faulty = last_surprises(cart), last_surprises(cart, seed=1, **fault)
    assert faults.auroc(usual, faulty) > 0.9
    assert 0 <= usual.min() <= faulty.max() <= 1
    assert faults.auroc(usual, last_surprises(cart, seed=1)) < 0.65


def test_an_override_surprises_less_when_the_session_is_told_of_it(cart):
    told, untold = (last_surprises(cart, push=0.3, told=told) for told in (True, False))
    assert faults.auroc(told, untold) > 0.9


def test_what_was_calibrated_at_once_is_what_is_deployed_step_by_step(cart_run):
    best, played = cart_run.load("best"), cart_run.held_out().experience
    agent = best.build(cart_run.config).agent
    surprise = Calibration.from_named(agent, best.tensors).surprise
    lesson = Lesson(agent, surprise, played)
    lesson.follow()
    lanes, steps = played.first.shape[1], []
    acting, memory = torch.zeros(lanes, agent.memory_size), torch.zeros(lanes, surprise.memory_size)
    with torch.no_grad():
        for step, first in enumerate(played.first):
            seen, action = [part[step] for part in played.observation], played.previous_action[step]
            _, memory = surprise(seen, agent.actions.features(action), first, acting, memory)
            _, acting = agent.remember(seen, action, first, acting)
            steps.append(memory[:, -len(surprise.rates) :])
    stepped = torch.stack(steps, 1).flatten(0, 1)
    torch.testing.assert_close(lesson.running_means(), stepped, atol=1e-3, rtol=0)


def test_it_is_repeatable_disturbs_no_random_numbers_and_needs_some_frames(cart_run):
    agent = cart_run.load("best").build(cart_run.config).agent
    played, before = cart_run.held_out().experience, torch.get_rng_state()
    one, other = (calibrate(agent, Replay(played, 0), [played], math.inf) for _ in range(2))
    torch.testing.assert_close(one, other, atol=0, rtol=0, equal_nan=True)
    assert one
    assert torch.equal(before, torch.get_rng_state())
    assert calibrate(agent, Replay(played, 0), [played], -1).keys() == one.keys()
    assert not calibrate(agent, Replay(played, 0), [played.map(lambda x: x[:2]), None], math.inf)


@pytest.mark.parametrize(("steps", "lanes", "wanted"), [(700, 2, 1100), (9, 3, 500), (300, 9, 400)])
def test_recent_frames_are_the_latest_in_order_and_each_at_most_once(steps, lanes, wanted):
    whole = frames_of(np.zeros((steps + 5, lanes)).tolist())
    replay = Replay(whole.map(lambda tensor: tensor[:steps]), 0)
    replay.add(whole.map(lambda tensor: tensor[steps:]))
    (places,) = recent(replay, wanted).observation
    assert (places.diff(dim=0) == lanes).all()
    assert len(places.unique()) == places.numel()
    assert places[-1, 0] == (steps + 4) * lanes
    assert min(wanted, len(replay)) / 2 < places.numel() <= wanted
