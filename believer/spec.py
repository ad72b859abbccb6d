"""What training and deployment agree on: tensor layouts and the model file's interface.

A model is one step of the agent, as a pure function over a batch of B lanes.

    inputs   one per observation field   [B, *shape]        the field's dtype
             previous_action             [B, *shape]        the action's dtype; ignored where first
             first                       [B]                bool: this observation begins an episode
             memory                      [B, memory_size]   float32; ignored where first
             noise                       [B, noise_size]    float32, standard normal
             mask                        [B, mask_size]     bool, True = allowed (masked models)
    outputs  action                      [B, *shape]        as the environment takes it
             next_memory                 [B, memory_size]
             belief_mean, belief_spread  [B, code_size]     (models with a belief)

The first `action_noise_size` columns of noise sample the action, and zeros there give the most
likely one. The remaining columns, if any, sample the belief.
"""

import math
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

FORMAT_VERSION = 1
METADATA_KEY = "believer"  # The ONNX metadata entry that holds a ModelSpec as JSON.

Kind = Literal["box", "discrete", "multi_discrete", "multi_binary"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Field(Frozen):
    """One array of an observation, state or action: a leaf of a Gymnasium space.

    `path` holds the dict keys and tuple positions that lead to it. `low` and `high` are inclusive
    for every kind, and hold one number for all elements or one for each, in C order.
    """

    path: tuple[str | int, ...] = ()
    kind: Kind
    dtype: str
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def name(self) -> str:
        """The name of this field as an observation input: `observation.camera.0`."""
        return ".".join(["observation", *map(str, self.path)])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high` as float64 arrays of this field's shape."""
        return np.resize(self.low, self.shape), np.resize(self.high, self.shape)

    def choices(self) -> list[int]:
        """How many values each element can take. Not meaningful for a box."""
        low, high = self.bounds()
        return (high - low + 1).astype(np.int64).ravel().tolist()

    def pick(self, value: Any) -> Any:
        """This field's part of a nested value."""
        for key in self.path:
            value = value[key]
        return value


def nest(fields: Iterable[Field], arrays: Iterable[Any]) -> Any:
    """The arrays under their fields' paths. Tuple positions become keys, as some may be absent."""
    root: dict[Any, Any] = {}
    for field, array in zip(fields, arrays, strict=True):
        *parents, leaf = ("root", *field.path)
        node = root
        for key in parents:
            node = node.setdefault(key, {})
        node[leaf] = array
    return root["root"]


class Score(Frozen):
    """A mean undiscounted episode return, or where episodes did not end, a mean reward per step."""

    mean_return: float
    stderr: float
    episodes: int  # For a reward per step, the lanes that it was measured in.
    per_step: bool = False
    steps: float | None = None  # With a reward per step: an episode has at least about this many.

    def __str__(self) -> str:
        unit = " a step" if self.per_step else ""
        # Equal returns leave rounding error.
        return f"{self.mean_return:.4g} ± {round(self.stderr, 9):.2g}{unit}"


class Interface(Frozen):
    """What an agent sees and does. A mask has one entry for each choice of each action element."""

    observation: tuple[Field, ...]
    action: Field
    masked: bool = False

    @property
    def mask_size(self) -> int:
        return sum(self.action.choices()) if self.masked else 0


class ModelSpec(Interface):
    """A model file's metadata."""

    format_version: int = FORMAT_VERSION
    memory_size: int
    noise_size: int
    action_noise_size: int
    code_size: int  # 0 for a model without a belief.
    task: str
    env_args: dict[str, Any] = {}
    config: dict[str, Any] = {}
    score: Score | None = None
    most_likely_score: Score | None = None  # Where `score` is that of sampled actions.
    better: Literal["sampling", "most_likely"] | None = None  # Which of the two was higher.

    @field_validator("task", "env_args", "config", mode="before")
    @classmethod
    def _names_no_folder(cls, value: Any) -> Any:
        """A model travels, and a server shows this to its clients."""
        return without_folders(value)


def without_folders(value: Any) -> Any:
    """`value` with each absolute path in it, and each `file.py:callable`, cut to its last part."""
    if isinstance(value, dict):
        return {key: without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(inner) for inner in value]
    if not isinstance(value, str):
        return value
    path = PureWindowsPath(value)  # Which knows both kinds of slash.
    name = path.name if path.root or ".py:" in value else value
    return name.encode(errors="replace").decode()


def first_problem(error: ValidationError) -> str:
    """What failed validation and why, in one line."""
    problem = error.errors()[0]
    key, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    value = "" if problem["type"] == "missing" else f" = {problem['input']!r:.80}"
    return f"{key}{value}: {reason}" if key else reason
