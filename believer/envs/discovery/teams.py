"""A PettingZoo parallel environment, as each of its agents sees it."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from believer.envs.discovery.layout import as_given, random_actions
from believer.envs.discovery.spaces import action_field
from believer.envs.discovery.values import flatten_mask
from believer.envs.simulator import SimulatorError
from believer.errors import BelieverError


class Team:
    """One environment. Each agent that it may ever have has a seat, which is a lane."""

    def __init__(self, env: Any, in_blocks: bool = False) -> None:
        self.env = env
        if hasattr(env, "agent_iter"):
            raise BelieverError(
                "the task is a turn-based (AEC) PettingZoo environment, which is not supported; "
                "if its agents all act at once, give its parallel_env"
            )
        self.names = list(getattr(env, "possible_agents", ()))
        if not self.names:
            raise BelieverError("a PettingZoo environment must list its possible_agents")
        for kind in ("observation", "action"):
            first, *others = map(getattr(env, f"{kind}_space"), self.names)
            for name, space in zip(self.names[1:], others, strict=True):
                if space != first:
                    raise BelieverError(
                        f"agents share a policy, so their spaces must be equal, but the {kind} "
                        f"space of {self.names[0]!r} is {first} and that of {name!r} is {space}"
                    )
        self.seats = [Seat(self, index) for index in range(len(self.names))]
        self._seat_of = dict(zip(self.names, self.seats, strict=True))
        self.present: list[Seat] = []
        self.in_blocks = in_blocks  # The state is each agent's observation in turn.

    def reset(self, seed: int | None) -> None:
        start = self.env.reset(seed=seed)
        if not (isinstance(start, tuple) and len(start) == 2):
            raise SimulatorError("the environment's reset must return (observations, infos)")
        self._take(*start, list(self.env.agents))
        if not self.present:
            raise SimulatorError("the environment has no agents after a reset")

    def step(self, actions: list[Any]) -> list[tuple[Any, bool, bool]]:
        """For each seat that is present, from its action to its reward and its two endings."""
        names = [seat.name for seat in self.present]
        seen, rewards, terminated, truncated, infos = self.env.step(
            dict(zip(names, actions, strict=True))
        )
        agents = list(self.env.agents)  # Each of PettingZoo's wrappers makes reading it slower.
        staying, results = set(agents), []
        for name in names:
            ended, cut = bool(terminated.get(name)), bool(truncated.get(name))
            ended |= not cut and name not in staying
            results.append((rewards.get(name, 0.0), ended, cut and not ended))
            if ended or cut:
                staying.discard(name)
        self._take(seen, infos, [name for name in agents if name in staying])
        return results

    def _take(self, observations: Mapping, infos: Mapping, acting: list[Any]) -> None:
        self.observations, self.infos, self._state = observations, infos, None
        if strangers := [name for name in acting if name not in self._seat_of]:
            raise SimulatorError(f"the agent {strangers[0]!r} is not in possible_agents")
        self.present = [self._seat_of[name] for name in acting]

    def state(self) -> Any:
        """None if the environment has none."""
        if self._state is None and (state := getattr(self.env, "state", None)) is not None:
            try:
                self._state = state() if callable(state) else state
            except NotImplementedError:
                return None
        return self._state

    def look_for_blocks(self) -> None:
        """Find whether the state is the observations in turn, or fuller forms of them."""
        self.reset(0)
        state, seen = self.state(), [seat.view()[0] for seat in self.present]
        if all(isinstance(x, np.ndarray) and x.ndim == 1 for x in (state, *seen)) and (
            len(self.seats) == len(seen) > 1 and state.size == len(seen) * seen[0].size
        ):
            blocks = state.reshape(len(seen), -1)[[seat.index for seat in self.present]]
            alike = (blocks[:, None] == np.array(seen)).sum(2)
            self.in_blocks = bool(((alike >= alike.diagonal()).sum(0) == 1).all())

    def layers(self) -> Iterator[Any]:
        """Each wrapper from the outside in, and then the environment itself."""
        layer = self.env
        while layer is not None:
            yield layer
            inner = vars(layer).get("env", vars(layer).get("aec_env"))
            layer = inner if hasattr(inner, "possible_agents") else None

    def close(self) -> None:
        self.env.close()


class Seat(gymnasium.Env):
    """One agent's view, in which its state and its mask are found as any environment's are."""

    def __init__(self, team: Team, index: int) -> None:
        self.team, self.index, self.name = team, index, team.names[index]
        self.observation_space = team.env.observation_space(self.name)
        self.action_space = team.env.action_space(self.name)

    def __getattr__(self, name: str) -> Any:
        for layer in () if name.startswith("_") or name == "team" else self.team.layers():
            if hasattr(layer, name := "max_cycles" if name == "max_episode_steps" else name):
                return getattr(layer, name)
        raise AttributeError(name)

    def view(self) -> tuple[Any, Any]:
        """Its observation and its info."""
        if self.name not in self.team.observations:
            raise SimulatorError(f"the environment gave no observation for {self.name!r}")
        return self.team.observations[self.name], self.team.infos.get(self.name) or {}

    def state(self) -> Any:
        """The state of all, with what tells this agent from the others."""
        state, team = self.team.state(), self.team
        if state is None or len(team.seats) == 1:
            return state
        if team.in_blocks:
            start = self.index * len(state) // len(team.seats)
            return np.concatenate([state[start:], state[:start]])
        return {"world": state, "agent": self.index}

    @property
    def state_space(self) -> spaces.Space | None:
        space, team = getattr(self.team.env, "state_space", None), self.team
        if not isinstance(space, spaces.Space) or team.in_blocks or len(team.seats) == 1:
            return space
        return spaces.Dict(world=space, agent=spaces.Discrete(len(team.seats)))


class FirstSeat(Seat):
    """To examine a team: it plays as whichever agent comes first, and the rest play at random."""

    def __init__(self, team: Team) -> None:
        super().__init__(team, 0)
        self.action, self.rng = action_field(self.action_space), np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.team.reset(seed)
        return self._follow()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        self.team.step([action, *map(self._at_random, self.team.present[1:])])
        if not self.team.present:
            return None, 0, True, False, {}
        observation, info = self._follow()
        return observation, 0, False, False, info

    def _follow(self) -> tuple[Any, Any]:
        self.index, self.name = self.team.present[0].index, self.team.present[0].name
        return self.view()

    def _at_random(self, seat: Seat) -> Any:
        places = [part for part in seat.view() if isinstance(part, Mapping)]
        masks = [m for part in places if (m := part.get("action_mask")) is not None]
        mask = flatten_mask(masks[-1], self.action)[None] > 0 if masks else None
        return as_given(random_actions(self.action, 1, mask, self.rng), self.action)[0]
