"""What the simulators over other people's environments share."""

from typing import Any

import numpy as np

from believer.envs.beliefs import DiscreteBelief, ExactBelief, GaussianBelief
from believer.envs.discovery.layout import Layout
from believer.envs.discovery.values import Column, Masks, comes_and_goes
from believer.envs.hooks import Sums, Tally
from believer.envs.simulator import Frame, Simulator, SimulatorError
from believer.spec import as_array


def lane_seeds(seed: int, lanes: int) -> list[int]:
    """Unrelated seeds, where Gymnasium's seed + lane would make neighbouring runs overlap."""
    return (np.random.SeedSequence(seed).generate_state(lanes) >> 1).tolist()


class Adapter(Simulator):
    """Checks everything that an environment returns, a batch at a time."""

    def __init__(self, layout: Layout, lanes: int) -> None:
        self.lanes, self.team = lanes, layout.team
        self.interface = layout.interface
        self.state = layout.state
        self.notes = list(layout.notes)
        self.time_limit = layout.time_limit
        self.reward_threshold = layout.reward_threshold
        self._layout = layout
        self._seen = len(self.interface.observation)
        self._columns = [Column(field, "observation") for field in self.interface.observation]
        self._columns += [Column(field, "state") for field in self.state]
        self._masks = Masks(self.interface.action) if self.interface.masked else None
        state = layout.state_source
        self._tally = Tally([state.key.split(".")[-1]] if state.kind == "info" else [])

    def cuttable(self, cut: np.ndarray) -> np.ndarray:
        # A team is cut as one, and its first lane decides.
        return cut if self.team == 1 else cut[:: self.team].repeat(self.team)

    def take_infos(self) -> Sums:
        return self._tally.take()

    def _frame(self, columns: list[Any], masks: Any = None) -> Frame:
        """From the lanes' values of each observation and state field. No masks allow everything."""
        arrays = [c.conform(values) for c, values in zip(self._columns, columns, strict=True)]
        if self._masks is None:
            mask = None
        elif masks is None:
            mask = np.ones((len(arrays[0]), self._masks.size), bool)
        else:
            mask = self._masks.conform(masks)
        return Frame(arrays[: self._seen], arrays[self._seen :], mask)

    def _missing(self, column: Column) -> SimulatorError:
        source = self._layout.state_source
        where = f" (read from {source})" if column in self._columns[self._seen :] else ""
        return SimulatorError(f"the environment's {column.name}{where} is missing from a step")

    def _check_keys(self, state: Any) -> None:
        """A key that turns up late would otherwise go unread. One that goes is found missing."""
        for path, keys in self._layout.state_keys.items():
            part = state
            for key in path:
                part = part[key]
            if isinstance(part, dict) and len(part) > len(keys):
                # Beside each key of an info, Gymnasium puts `_key` to say which lanes have it.
                for key in part.keys() - keys - {f"_{key}" for key in part}:
                    raise comes_and_goes((*path, key))

    def _rewards(self, values: Any) -> np.ndarray:
        try:
            rewards = as_array(values).astype(np.float64).reshape(self.lanes)
        except ValueError, TypeError, RuntimeError:
            rewards = np.array([as_array(value).item() for value in values], np.float64)
        if not np.isfinite(rewards).all():
            raise SimulatorError("the environment's reward is NaN or infinite")
        return rewards

    def _belief(self, offered: Any) -> ExactBelief | None:
        """An environment's exact belief, checked and with its states as fields."""
        if offered is None:
            return None
        if isinstance(offered, GaussianBelief):
            size = sum(field.size for field in self.state)
            mean, covariance = np.array(offered.mean, float), np.array(offered.covariance, float)
            if mean.size == size and covariance.size == size * size:
                return GaussianBelief(mean.reshape(size), covariance.reshape(size, size))
        elif isinstance(offered, DiscreteBelief):
            chances = np.array(offered.probabilities, float)
            if (
                chances.shape == (len(offered.states),)
                and (chances >= 0).all()
                and abs(chances.sum() - 1) < 1e-4
            ):
                states = [
                    column.conform([column.field.pick(state) for state in offered.states])
                    for column in self._columns[self._seen :]
                ]
                return DiscreteBelief(states, chances)
        raise SimulatorError(
            "exact_belief() must return a GaussianBelief of the state's size, or a DiscreteBelief "
            "with one probability for each state, summing to 1"
        )
