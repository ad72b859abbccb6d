"""What an agent believes, as a session gives it. A vector session's arrays lead with its lanes."""

from typing import Any, NamedTuple

import numpy as np

from believer.spec import ModelSpec, StatePart, nest


class Estimate:
    """The belief about one array of the state, element by element.

    Attributes:
        values: Those that a discrete part can take, in rising order; otherwise None.
        probabilities: For a discrete part, of shape [*shape, len(values)]; otherwise None.
    """

    def __init__(self, part: StatePart, outputs: dict[str, np.ndarray]) -> None:
        self.values = np.array(part.values, part.dtype) if part.values else None
        self.probabilities = outputs.get(f"{part.output}.probabilities")
        self._mean, self._std = (outputs.get(f"{part.output}.{name}") for name in ("mean", "std"))

    @property
    def mean(self) -> np.ndarray:
        """In the part's own units and shape."""
        return self._expect(self.values) if self._mean is None else self._mean

    @property
    def std(self) -> np.ndarray:
        """The standard deviation, likewise."""
        if self._std is None:
            return np.sqrt(self._expect((self.values - np.expand_dims(self.mean, -1)) ** 2))
        return self._std

    def _expect(self, by_value: Any) -> np.ndarray:
        """Divided by the sum, whose rounding would show in large values."""
        chances = np.asarray(self.probabilities, np.float64)
        return (chances * by_value).sum(-1) / chances.sum(-1)

    def __repr__(self) -> str:
        if self.values is None:
            return f"Estimate(mean={self.mean}, std={self.std})"
        return f"Estimate(values={self.values}, probabilities={self.probabilities})"


class Belief(NamedTuple):
    """`state` and `surprise` are None where the model has none.

    Attributes:
        mean, spread: Of the belief over the state's code, [code_size].
        state: An `Estimate` for each array of the state, nested and named as the state was.
        surprise: From 0 to 1; near 1 where the recent observations are unlike training.
    """

    mean: np.ndarray
    spread: np.ndarray
    state: Any = None
    surprise: float | np.ndarray | None = None

    @classmethod
    def of(cls, spec: ModelSpec, outputs: dict[str, Any]) -> Belief:
        estimates = [Estimate(part, outputs) for part in spec.state]
        surprise = outputs.get("surprise")
        return cls(
            outputs["belief_mean"],
            outputs["belief_spread"],
            nest(spec.state, estimates) if estimates else None,
            float(surprise) if isinstance(surprise, np.floating) else surprise,
        )
