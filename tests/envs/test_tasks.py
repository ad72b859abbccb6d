"""The rules of each built-in task, and the scores that they allow."""

import gymnasium
import numpy as np
import pytest

from believer.envs import TASKS, open_simulator
from believer.envs.tasks import gymnasium_id
from tests.envs.scripted import BOXES, STEPS, pose_in, score
from tests.envs.toys import rollout


def transitions(name, steps, **args):
    """Random play, as (state, action, observation, next state, reward, terminated)."""
    env = gymnasium.make(gymnasium_id(name), **args)
    env.action_space.seed(0)
    _, info = env.reset(seed=0)
    for _ in range(steps):
        before, action = info["state"], env.action_space.sample()
        observation, reward, terminated, truncated, info = env.step(action)
        yield before, action, observation, info["state"], reward, terminated
        if terminated or truncated:
            _, info = env.reset()


def moved(cells, action):
    x, y, heading = pose_in(cells)
    if action < 2:
        return x, y, (heading + (-1, 1)[action]) % 4
    ahead = x + STEPS[heading][0], y + STEPS[heading][1]
    return (x, y, heading) if cells[ahead][0] in (2, 12) else (*ahead, heading)


def started(name, lanes, **args):
    task = TASKS[name](lanes, **args)
    task.rng = np.random.default_rng(0)
    task.restart(np.arange(lanes))
    return task


@pytest.mark.parametrize(
    ("name", "limit"),
    [("sphinx", 100), ("cookie", 200), ("escape-room", 200), ("tiger", 50), ("tracking", 100)],
)
def test_time_limit_is_a_truncation(name, limit):
    task = started(name, 1)
    idle = np.zeros((1, *task.action_space.shape), task.action_space.dtype)
    endings = [tuple(np.ravel(task.step(idle)[1:])) for _ in range(limit)]
    assert endings == [(False, False)] * (limit - 1) + [(False, True)]


def test_sphinx_starts():
    states = started("sphinx", 4000).state()
    taken = {(1, 1), (1, 2), (2, 1), *BOXES}
    free = {(x, y) for x in range(1, 7) for y in range(1, 7)} - taken
    assert {pose_in(cells) for cells in states} == {(*c, h) for c in free for h in range(4)}
    assert [(states[:, x, y, 0] == 8).mean() for x, y in BOXES] == pytest.approx([1 / 3] * 3, 0.1)
    assert (states[:, 1, 1] == (12, 3, 0)).all()
    assert (states[:, [0, 7], :, 0] == 2).all()
    assert (states[:, :, [0, 7], 0] == 2).all()


def test_sphinx_steps():
    met = set()
    for before, action, seen, state, reward, ended in transitions("sphinx", 3000, cost=0.3):
        x, y, _ = pose = pose_in(state)
        assert pose == moved(before, action)
        prize = [state[box][0] for box in BOXES].index(8)
        asked = action == 2 and (x, y) in ((1, 2), (2, 1))
        assert seen[1, 1, 1] == (prize if asked else 3) == seen[..., 1].sum()
        assert reward == (-0.3 if asked else (x, y) == BOXES[prize])
        assert ended == ((x, y) in BOXES)
        assert np.argwhere(seen != state).tolist() == [[*BOXES[prize], 0]]
        assert seen[BOXES[prize]][0] == 11
        met.add((reward, ended, asked and pose == pose_in(before)))
    assert {(1, True, False), (0, True, False), (-0.3, False, False), (-0.3, False, True)} < met


def test_lying_sphinx_is_right_two_times_in_three():
    task = started("lying-sphinx", 20_000)
    task.pose[:] = (1 * 8 + 2) * 4 + 3
    reward, _, _ = task.step(np.full(task.lanes, 2))
    shares = np.bincount((task.observe()[:, 1, 1, 1] - task.prize) % 3) / task.lanes
    assert shares == pytest.approx([2 / 3, 1 / 6, 1 / 6], abs=0.012)
    assert (reward == -0.05).all()


def test_noisy_tv_flickers_on_the_border_alone():
    task = started("noisy-tv-sphinx", 200)
    before = task.observe()[..., 0]
    task.step(np.zeros(200, int))
    after, border = task.observe()[..., 0], np.pad(np.zeros((6, 6), bool), 1, constant_values=True)
    assert ((before != after).any(0) == border).all()
    assert set(after[:, border].ravel()) == set(range(14))
    assert (task.state()[..., 0] == after)[:, border].all()


def test_cookie_starts():
    states = started("cookie", 4000).state()
    floor = states[..., 0] != 2
    assert {pose_in(cells) for cells in states} == {(4, 4, 0)}
    assert len({plan.tobytes() for plan in floor}) == 81
    assert floor[:, 3:6, 3:6].all()
    assert (floor.sum((1, 2)) == 17).all()
    assert ((states[..., 0] > 2).sum((1, 2)) == 1).all()
    kinds = states[..., 0]
    ends = [kinds[:, 3:6, 1] == 13, *(k == 14 for k in (kinds[:, :, 7], kinds[:, 1], kinds[:, 7]))]
    shares = [end.any(1).mean() for end in ends]
    assert shares == pytest.approx([1 / 2, 1 / 6, 1 / 6, 1 / 6], abs=0.025)


def test_cookie_steps():
    stepped_on = set()
    for before, action, seen, state, reward, ended in transitions("cookie", 4000):
        x, y, _ = pose = pose_in(state)
        assert pose == moved(before, action)
        under = before[x, y, 0]
        assert (reward, ended) == (under == 14, False)
        if under > 2:
            assert state[..., 0].max() == {13: 14, 14: 13}[under]
            assert state[x, y, 0] == 1
        else:
            assert (state[..., 0] == before[..., 0]).all()
        band = np.digitize(np.arange(9), (3, 6))
        region = np.outer(band == band[x], band == band[y]) & (state[..., 0] != 2)
        assert (seen == state * region[..., None]).all()
        stepped_on.add(under)
    assert stepped_on == {1, 13, 14}


def test_cookie_allows_8_04_to_an_agent_that_knows_the_layout():
    """Dynamic programming over the pose and the set of corridors that may hold the item."""
    task = started("cookie", 1)
    layout, pose = np.nonzero(np.repeat(task._regions >= 0, 4, axis=1))
    number = np.zeros((81, 324), int)
    number[layout, pose] = np.arange(len(pose))
    following = number[layout[:, None], task._moves[layout, pose]]
    odds = np.array([[3, 1, 1, 1]]) * (np.arange(16)[:, None] >> np.arange(4) & 1)
    chance = odds / np.maximum(odds.sum(1, keepdims=True), 1)
    region = task._regions[layout, pose // 4]
    at_end = (task._ends[layout] == pose[:, None] // 4).any(1)
    corridors = [(c, np.flatnonzero(region == c)) for c in range(4)]

    value = np.zeros((len(pose), 16))
    for _ in range(200):
        arrival = value.copy()
        for corridor, poses in corridors:
            here = value[poses]
            taken = here[:, 0b1110] if corridor == 0 else 1 + here[:, 0b0001]
            found = np.where(at_end[poses], taken, here[:, 1 << corridor])[:, None]
            missed = here[:, np.arange(16) & ~(1 << corridor)]
            arrival[poses] = missed + chance[:, corridor] * (found - missed)
        value = arrival[following.T].max(0)
    assert value[number[:, task.pose[0]], 0b1111].mean() == pytest.approx(8.04, abs=0.005)


def test_escape_room_steps():
    simulator = open_simulator("escape-room", 200)
    frame, record = rollout(simulator, 40)
    escapes = 0
    for actions, step in record:
        state = frame.state[0].astype(float)
        heading = 2 * np.pi * state[:, 2] + np.radians(30) * actions[:, 1]
        forward = np.stack([np.cos(heading), np.sin(heading)], axis=1)
        place = np.clip(400 * state[:, :2] + 20 * actions[:, :1] * forward, 0, 400)
        before, after = (
            np.hypot(*(400 * state[:, 3:5] - p).T) for p in (400 * state[:, :2], place)
        )
        assert (step.terminated == (after < 20)).all()
        assert (step.success == step.terminated).all()
        assert np.allclose(step.reward, (before - after) / 400 + step.terminated, atol=1e-5)
        frame = step.frame
        assert np.allclose((400 * frame.state[0][:, :2] - place)[~step.first], 0, atol=1e-3)
        escapes += step.terminated.sum()
    assert escapes

    statues = state[:, 5:].reshape(-1, 4, 3)
    assert (statues[..., :2] // 0.5 == [(0, 0), (1, 0), (0, 1), (1, 1)]).all()
    to_portal = (state[:, None, 3:5] - statues[..., :2]) @ [1, 1j]
    assert np.allclose(to_portal / abs(to_portal), np.exp(2j * np.pi * statues[..., 2]), atol=1e-4)


def test_escape_room_view_matches_a_test_of_every_pixel():
    task = started("escape-room", 120)
    task.heading[:4] = np.arange(4) * np.pi / 2
    task.position[:4] = 10.2 + 380.1j
    right, down = np.meshgrid(np.arange(100) - 49.5, np.arange(100) - 49.5)
    totals = np.zeros(3, int)
    for lane, image in enumerate(task.observe()):
        cos, sin = np.cos(task.heading[lane]), np.sin(task.heading[lane])
        x = task.position[lane].real - down * cos - right * sin
        y = task.position[lane].imag - down * sin + right * cos
        outside = np.maximum(abs(x - 200), abs(y - 200)) - 200
        band = (outside > 0) & (outside < 18)
        portal = np.maximum(abs(x - task.portal[lane].real), abs(y - task.portal[lane].imag)) < 3
        statues = np.zeros_like(band)
        for place, angle in zip(task.statues[lane], task.pointing[lane], strict=True):
            along = (x - place.real) * np.cos(angle) + (y - place.imag) * np.sin(angle)
            across = abs((y - place.imag) * np.cos(angle) - (x - place.real) * np.sin(angle))
            statues |= (abs(along + 3) < 1.5) & (across < 4.5) | (abs(along) < 4.5) & (across < 1.5)
        assert (image[0] == 255 * (band | portal | statues)).all()
        totals += band.any(), portal.any(), statues.any()
    assert (totals > 2).all()


def test_tiger_rules():
    task = started("tiger", 20_000, accuracy=0.7)
    assert not task.observe().any()
    assert task.state().mean() == pytest.approx(0.5, abs=0.012)
    reward, ended, _ = task.step(np.zeros(task.lanes, int))
    assert (reward == -1).all()
    assert not ended.any()
    assert (task.observe() == task.state() + 1).mean() == pytest.approx(0.7, abs=0.012)
    doors = np.arange(task.lanes) % 2
    reward, ended, _ = task.step(1 + doors)
    assert (reward == np.where(doors == task.state(), -100, 10)).all()
    assert ended.all()


@pytest.mark.parametrize("turn", [1, 2])
def test_t_maze_rules(turn):
    task = started("t-maze", 20, length=2)
    cue = task.observe()
    assert set(cue) == {2, 3}
    for action, shown in ((turn, 0), (0, 0), (turn, 0), (0, 1), (0, 1)):
        assert not np.any(task.step(np.full(20, action)))
        assert (task.observe() == shown).all()
    reward, terminated, _ = task.step(np.full(20, turn))
    assert (reward == np.where(cue == turn + 1, 1, -1)).all()
    assert terminated.all()


@pytest.mark.parametrize("action", [0, 1])
def test_stalling_in_the_t_maze_loses(action):
    task = started("t-maze", 1, length=3)
    results = [np.ravel(task.step(np.array([action]))).tolist() for _ in range(15)]
    assert results == [[0, 0, 0]] * 14 + [[-1, 1, 0]]


def test_tracking_rules():
    task = started("tracking", 20_000)
    x, v = task.state().T
    reward, _, _ = task.step(np.full((task.lanes, 1), 25.0))
    next_x, next_v = task.state().T
    push = (next_v - v) / 0.1
    assert np.allclose(reward, -0.1 * (x**2 + 0.1 * 10**2))
    assert np.allclose(next_x, x + 0.1 * v + 0.005 * push, atol=1e-5)
    spreads = [x.std(), v.std(), push.mean() / 10, push.std()]
    assert spreads == pytest.approx([1] * 4, abs=0.02)
    assert (task.observe()[:, 0] - next_x).std() == pytest.approx(0.3, abs=0.006)


@pytest.mark.parametrize(
    ("name", "args", "episodes", "best"),
    [
        ("sphinx", {}, 200, 0.8),
        ("sphinx", {"cost": 0.3}, 200, 0.7),
        ("noisy-tv-sphinx", {}, 200, 0.8),
        ("lying-sphinx", {}, 4000, 0.709),
        ("tiger", {}, 60_000, 3.46),
        ("t-maze", {"length": 50}, 200, 1.0),
        ("tracking", {}, 4000, -2.83),
    ],
)
def test_a_scripted_policy_reaches_the_optimum(name, args, episodes, best):
    assert open_simulator(name, 1, env_args=args).best_return() == pytest.approx(best, rel=1e-3)
    result = score(name, episodes, **args)
    assert result.returns.mean() == pytest.approx(best, abs=3 * result.stderr + 1e-9)


def test_reference_scores():
    assert 7.2 < score("cookie", 100).returns.mean() < 8.04
    escapes = score("escape-room", 400)
    assert escapes.successes.mean() > 0.98
    assert escapes.lengths.mean() < 30
