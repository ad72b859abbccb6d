"""PettingZoo parallel environments, with a lane for each agent, stepped in this process."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from believer.envs.adapters.single import EnvLanes, own_reward
from believer.envs.discovery.layout import Layout, as_given
from believer.envs.discovery.teams import Seat, Team
from believer.envs.discovery.values import flatten_mask
from believer.envs.hooks import Call
from believer.envs.simulator import Frame, Simulator, StepResult, blaming_environment


class AgentLanes(EnvLanes):
    """A lane's episode is one stay of its agent. While that is away, its steps do not count."""

    def __init__(
        self,
        teams: Sequence[Team],
        layout: Layout,
        make_again: Callable[[], Simulator] | None = None,
    ) -> None:
        super().__init__([seat for team in teams for seat in team.seats], layout, make_again)
        self._teams = teams
        self._acting = np.zeros(self.lanes, bool)

    def reset_lanes(self, seeds: Sequence[int]) -> Frame:
        with blaming_environment("resetting"):
            for team, seed in zip(self._teams, seeds[:: self.team], strict=True):
                team.reset(seed)
            sources = self._layout.state_source, self._layout.mask_source
            self._readers = [(sources[0].reader(e), sources[1].reader(e)) for e in self._envs]
            shown: tuple[list, list] = [], []
            for start, team in self._each():
                self._show(start, team, *shown)
            return self._frame(self._by_column(shown[0]), shown[1])

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> StepResult:
        terminated, truncated, over, success = np.zeros((4, self.lanes), bool)
        rewards: list[Any] = [0.0] * self.lanes
        values: list[Any] = []
        finals: list[Any] = []
        masks: list[Any] = []
        counted, given = self._acting.copy(), as_given(actions, self.interface.action)
        reports_success = False
        with blaming_environment("stepping"):
            for start, team in self._each():
                seats = team.present
                results = team.step([given[start + seat.index] for seat in seats])
                is_cut = cut is not None and cut[start]
                played = sorted(zip(seats, results, strict=True), key=lambda pair: pair[0].index)
                for seat, (reward, ended, timed_out) in played:
                    lane, info = start + seat.index, team.infos.get(seat.name) or {}
                    rewards[lane], terminated[lane] = own_reward(reward), ended
                    self._tally.add(info)
                    if not ended and (timed_out or is_cut):
                        truncated[lane] = True
                        self._copy(*seat.view(), self._readers[lane][0], finals)
                    if "is_success" in info and (ended or truncated[lane]):
                        success[lane], reports_success = bool(info["is_success"]), True
                if is_cut or not team.present:
                    over[start : start + self.team] = True
                    team.reset(None)
                self._show(start, team, values, masks)
            return StepResult(
                frame=self._frame(self._by_column(values), masks),
                first=self._acting & (~counted | terminated | truncated),
                reward=self._rewards(rewards),
                terminated=terminated,
                truncated=truncated,
                counted=counted,
                final=self._frame(self._by_column(finals)) if finals else None,
                success=success if reports_success else None,
                over=over,
            )

    def exact_belief(self, lane: int) -> None:
        return None

    def call(self, call: Call) -> list[Any]:
        with blaming_environment(f"answering {call.name}"):
            return [call.on(team.layers()) for team in self._teams]

    def close(self) -> None:
        teams, self._teams = self._teams, []
        with blaming_environment("closing"):
            for team in teams:
                team.close()

    def _each(self) -> Iterator[tuple[int, Team]]:
        """Each team, after the number of its first lane."""
        return zip(range(0, self.lanes, self.team), self._teams, strict=True)

    def _show(self, start: int, team: Team, values: list[Any], masks: list[Any]) -> None:
        """An empty seat shows what a taken one does, as that is sure to be valid."""
        present = {seat.index for seat in team.present}
        for seat in team.seats:
            self._acting[start + seat.index] = is_present = seat.index in present
            shown: Seat = seat if is_present else team.present[0]
            (read_state, read_mask), view = self._readers[start + shown.index], shown.view()
            self._copy(*view, read_state, values)
            if read_mask:
                masks.append(flatten_mask(read_mask(*view), self.interface.action))
