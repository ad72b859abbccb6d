"""A written-out policy for each built-in task. `python -m tests.envs.scripted` prints their scores.

All but Escape Room's act on observations alone.
"""

import functools
from collections import deque

import numpy as np

from believer.envs import open_simulator
from believer.envs.discovery.layout import random_actions
from believer.envs.episodes import play

STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))
BOXES = ((6, 1), (6, 6), (1, 6))
FORWARD = 2


def pose_in(cells):
    x, y = divmod(int(cells[..., 2].argmax()), len(cells))
    return x, y, int(cells[x, y, 2]) - 1


@functools.cache
def first_move(pose, goals, floor):
    """The first action of a shortest way to take a forward step onto one of `goals`."""
    queue, seen = deque([(pose, None)]), {pose}
    while True:
        (x, y, heading), first = queue.popleft()
        ahead = x + STEPS[heading][0], y + STEPS[heading][1]
        if ahead in goals:
            return FORWARD if first is None else first
        moves = {0: (x, y, (heading - 1) % 4), 1: (x, y, (heading + 1) % 4)}
        if ahead in floor:
            moves[FORWARD] = (*ahead, heading)
        for action, reached in moves.items():
            if reached not in seen:
                seen.add(reached)
                queue.append((reached, action if first is None else first))


class PerLane:
    """Runs a fresh `script` for each episode of each lane."""

    def __init__(self, script):
        self.script, self.running = script, {}

    def __call__(self, frame, first):
        for lane in np.flatnonzero(first):
            self.running[lane] = self.script()
        return np.array([self.running[i](seen) for i, seen in enumerate(frame.observation[0])])


class AskTheSphinx:
    """Asks until one box leads every other by `lead` hints, then opens it."""

    ASKING = frozenset({(1, 2), (2, 1)})
    FLOOR = frozenset(np.ndindex(7, 7)) - {(1, 1), *BOXES} - ASKING
    FLOOR = frozenset(cell for cell in FLOOR if 0 not in cell)

    def __init__(self, lead):
        self.lead, self.heard = lead, [0, 0, 0, 0]

    def __call__(self, cells):
        self.heard[cells[1, 1, 1]] += 1
        pose = pose_in(cells)
        _, second, best = sorted(self.heard[:3])
        if best - second >= self.lead:
            return first_move(pose, (BOXES[self.heard.index(best)],), self.FLOOR)
        # It arrives facing a wall or the sphinx, where a blocked step asks again.
        return FORWARD if pose[:2] in self.ASKING else first_move(pose, self.ASKING, self.FLOOR)


class SearchForCookies:
    """Tries the nearest door that the item could be behind, and remembers which were walls."""

    ROOM = frozenset((x, y) for x in range(3, 6) for y in range(3, 6))

    def __init__(self):
        along = range(3, 6)
        self.doors = {
            "north": {(x, 2) for x in along},
            "south": {(x, 6) for x in along},
            "west": {(2, y) for y in along},
            "east": {(6, y) for y in along},
        }
        self.suspects = set(self.doors)
        self.tried = self.item = None

    def __call__(self, cells):
        x, y, heading = pose = pose_in(cells)
        for doors in self.doors.values():
            if (x, y) in doors:
                doors &= {(x, y)}
            doors -= {self.tried} - {(x, y)}
        visible = frozenset(map(tuple, np.argwhere(cells[..., 0]).tolist()))
        items = [cell for cell in visible if cells[cell][0] > 1]
        here = next((side for side, doors in self.doors.items() if doors & visible), None)
        if (x, y) == self.item:
            self.suspects = {"south", "west", "east"} if here == "north" else {"north"}
        elif not items:
            self.suspects -= {here}
        self.item = items[0] if items else None
        goals = frozenset(items or (door for side in self.suspects for door in self.doors[side]))
        action = first_move(pose, goals, self.ROOM | visible)
        self.tried = (x + STEPS[heading][0], y + STEPS[heading][1]) if action == FORWARD else None
        return action


class ListenForTheTiger:
    def __init__(self):
        self.lead = 0

    def __call__(self, frame, first):
        heard = frame.observation[0]
        self.lead = np.where(first, 0, self.lead + (heard == 1) - (heard == 2))
        return np.select([self.lead >= 3, self.lead <= -3], [2, 1], 0)


class FollowTheCue:
    def __init__(self):
        self.turn = 0

    def __call__(self, frame, first):
        seen = frame.observation[0]
        self.turn = np.where(first, seen - 1, self.turn)
        return np.where(seen == 1, self.turn, 0)


class Lqg:
    """A Kalman filter and a finite-horizon regulator, for lanes that all start together."""

    A, B = np.array([[1, 0.1], [0, 1]]), np.array([0.005, 0.1])

    def __init__(self):
        self.gains, to_go = [], np.zeros((2, 2))
        for _ in range(100):
            self.gains.insert(0, self.B @ to_go @ self.A / (0.01 + self.B @ to_go @ self.B))
            to_go = np.diag([0.1, 0]) + self.A.T @ to_go @ (
                self.A - np.outer(self.B, self.gains[0])
            )

    def __call__(self, frame, first):
        if first.all():
            self.mean, self.spread, self.time = np.zeros((len(first), 2)), np.eye(2), 0
        trust = self.spread[0] / (self.spread[0, 0] + 0.3**2)
        self.mean = self.mean + (frame.observation[0] - self.mean[:, :1]) * trust
        self.spread = self.spread - np.outer(trust, self.spread[0])
        force = -self.mean @ self.gains[self.time]
        self.mean = self.mean @ self.A.T + np.outer(force, self.B)
        self.spread = self.A @ self.spread @ self.A.T + np.outer(self.B, self.B)
        self.time += 1
        return force[:, None].astype(np.float32)


class FollowTheStatues:
    """Wanders until a statue or the portal is within 50 units, and then follows it.

    It stands for perfect sight: it reads from the state whatever is that close.
    """

    def __init__(self):
        self.origin = self.ray = 0j

    def __call__(self, frame, first):
        state = frame.state[0].astype(float)
        lanes = np.arange(len(state))
        here, portal = (400 * (state[:, i] + 1j * state[:, i + 1]) for i in (0, 3))
        facing = np.exp(2j * np.pi * state[:, 2])
        statues = 400 * (state[:, 5::3] + 1j * state[:, 6::3])
        nearest = np.abs(statues - here[:, None]).argmin(1)
        statue = statues[lanes, nearest]
        self.ray = np.where(first, 0, self.ray)
        found = (self.ray == 0) & (np.abs(statue - here) < 50)
        self.origin = np.where(found, statue, self.origin)
        self.ray = np.where(found, np.exp(2j * np.pi * state[:, 7::3][lanes, nearest]), self.ray)

        probe = here + 50 * facing - (200 + 200j)
        wall_ahead = np.maximum(np.abs(probe.real), np.abs(probe.imag)) > 200
        progress = np.maximum(((here - self.origin) * self.ray.conj()).real, -40)
        goal = np.select(
            [np.abs(portal - here) < 50, self.ray != 0, wall_ahead],
            [portal, self.origin + self.ray * (progress + 40), here + 1j * facing],
            here + facing,
        )
        error = np.angle((goal - here) / facing)
        turn = np.clip(error / (np.pi / 6), -1, 1)
        move = np.cos(error - turn * np.pi / 6).clip(0)
        return np.stack([move, turn], axis=1).astype(np.float32)


POLICIES = {
    "sphinx": lambda: PerLane(lambda: AskTheSphinx(lead=1)),
    "lying-sphinx": lambda: PerLane(lambda: AskTheSphinx(lead=2)),
    "noisy-tv-sphinx": lambda: PerLane(lambda: AskTheSphinx(lead=1)),
    "cookie": lambda: PerLane(SearchForCookies),
    "escape-room": FollowTheStatues,
    "tiger": ListenForTheTiger,
    "t-maze": FollowTheCue,
    "tracking": Lqg,
}


def score(task, episodes, *, policy=None, **env_args):
    with open_simulator(task, min(episodes, 200), env_args=env_args) as simulator:
        return play(simulator, policy or POLICIES[task](), episodes, seed=0)


def at_random(simulator, seed=0):
    rng, action = np.random.default_rng(seed), simulator.interface.action
    return lambda frame, first: random_actions(action, len(first), frame.mask, rng)


if __name__ == "__main__":
    for name in POLICIES:
        count = {"cookie": 2000, "escape-room": 4000, "tiger": 400_000}.get(name, 20_000)
        for label, policy in (("random", at_random(open_simulator(name, 1))), ("scripted", None)):
            result = score(name, count, policy=policy)
            wins = "" if result.successes is None else f", {result.successes.mean():.1%} won"
            print(
                f"{name}, {label}: {result.returns.mean():.3f} ± {result.stderr:.3f} over "
                f"{count} episodes of {result.lengths.mean():.1f} steps{wins}"
            )
