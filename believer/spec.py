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
             state.NAME.mean, .std       [B, *shape]        in the state's own units
             state.NAME.probabilities    [B, *shape, V]     over a discrete part's V values
             surprise                    [B]                from 0 to 1

The first `action_noise_size` columns of noise sample the action, and zeros there give the most
likely one. The remaining columns, if any, sample the belief.

The first `surprise_memory_size` columns of memory serve only the surprise, and zeros there make it
begin afresh. A graph that has them calls the other columns ACTING_MEMORY and NEXT_ACTING_MEMORY.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    field_validator,
)

FORMAT_VERSION = 2
METADATA_KEY = "believer"  # The ONNX metadata entry that holds a ModelSpec as JSON.
ACTING_MEMORY, NEXT_ACTING_MEMORY = "acting_memory", "next_acting_memory"
NO_BOUND = 1e38  # A bound near the largest float32 stands for none.
_PLAIN = {int, float, bool, np.int64, np.float32, np.float64}

Kind = Literal["box", "discrete", "multi_discrete", "multi_binary"]
Layout = dict[str, tuple[str, tuple[int, ...]]]  # name: (dtype, shape for one lane)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Field(Frozen):
    """One array of an observation, state or action: a leaf of a Gymnasium space.

    `path` holds the dict keys and tuple positions that lead to it. `low` and `high` are inclusive
    for every kind, and hold one number for all elements or one for each, in C order.

    A Dict or Tuple action is one row that holds its `parts` end to end, each flat. Its kind is
    multi_discrete if no part is a box, and otherwise box.
    """

    path: tuple[str | int, ...] = ()
    kind: Kind
    dtype: str
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    parts: tuple[Field, ...] = ()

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

    def bounded(self, no_bound: float = NO_BOUND) -> np.ndarray:
        """Which elements have two real bounds. The limits of a wide integer type are none."""
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iu" and dtype.itemsize >= 4:
            no_bound = min(no_bound, float(np.iinfo(dtype).max))
        return np.abs(self.bounds()).max(0) < no_bound

    def choices(self) -> list[int]:
        """How many values each element can take, but for the elements of a box."""
        if self.kind == "box":
            return [count for part in self.parts for count in part.choices()]
        low, high = self.bounds()
        return (high - low + 1).astype(np.int64).ravel().tolist()

    def pick(self, value: Any) -> Any:
        """This field's part of a nested value."""
        for key in self.path:
            value = value[key]
        return value

    def spans(self) -> list[tuple[Field, slice]]:
        """Each part, and where it lies in the row."""
        ends = itertools.accumulate(part.size for part in self.parts)
        return [(p, slice(end - p.size, end)) for p, end in zip(self.parts, ends, strict=True)]

    def unpack(self, rows: Any) -> Any:
        """Actions [..., *shape] as the environment takes them. Tensors keep their type."""
        if not self.parts:
            return rows
        arrays = []
        for part, span in self.spans():
            array = rows[..., span].reshape((*rows.shape[:-1], *part.shape))
            array = array.astype(part.dtype) if isinstance(array, np.ndarray) else array
            arrays.append(array[()] if part.kind == "discrete" else array)
        return with_tuples(nest(self.parts, arrays))

    def pack(self, action: Any, leading: tuple[int, ...] = ()) -> Any:
        """The inverse of `unpack`, with values as they were given. A ValueError names a misfit."""
        if not self.parts:
            return action
        rows = []
        for part in self.parts:
            array, wanted = part.part_of(action), leading + part.shape
            if array.shape != wanted or array.dtype.kind not in "biuf":
                raise ValueError(f"{part.subscripts} must be numbers of shape {wanted}")
            rows.append(array.reshape(*leading, part.size))
        return np.concatenate(rows, -1)

    def flat_mask(self, mask: Any) -> Any:
        """A mask that is nested as this action is, in one row. Any other comes back as it is."""
        if not (self.parts and isinstance(mask, Mapping | tuple)):
            return mask
        masks = [part.part_of(mask, _joined) for part in self.parts if part.kind != "box"]
        return np.concatenate(masks, -1)

    @property
    def subscripts(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)

    def part_of(self, value: Any, read: Callable[[Any], np.ndarray] | None = None) -> np.ndarray:
        try:
            return (read or as_array)(self.pick(value))
        except LookupError, TypeError:
            raise ValueError(f"{self.subscripts} is missing") from None


def _joined(mask: Any) -> np.ndarray:
    """Gymnasium gives a MultiDiscrete mask as a tuple, with an array for each element."""
    return np.concatenate(list(map(_joined, mask)), -1) if type(mask) is tuple else as_array(mask)


def with_tuples(nested: Any) -> Any:
    """What `nest` gives, with tuples again where no position is absent."""
    if not isinstance(nested, dict):
        return nested
    parts = {key: with_tuples(part) for key, part in nested.items()}
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


class StatePart(Field):
    """An array of the state that a model estimates."""

    output: str  # What the names of its outputs begin with: `state.joint.0`.
    moments: bool  # It has a mean and a standard deviation.
    values: tuple[int | float, ...] = ()  # It has a probability for each of these.
    precision: Literal["float32", "float64"] = "float32"  # Of its outputs.

    def outputs(self) -> dict[str, tuple[int, ...]]:
        """Their names, and their shapes for one lane."""
        shapes = {"mean": self.shape, "std": self.shape} if self.moments else {}
        if self.values:
            shapes["probabilities"] = (*self.shape, len(self.values))
        return {f"{self.output}.{name}": shape for name, shape in shapes.items()}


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


def as_array(value: Any) -> np.ndarray:
    """As np.asarray, but it takes any tensor, and numbers that are held as objects.

    What is not numbers comes back as it is, for the caller to refuse.
    """
    if hasattr(value, "detach"):  # torch's, which may be on a GPU or part of a graph.
        value = value.detach().cpu()
        return (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    if isinstance(value, list | tuple) and not set(map(type, value)) <= _PLAIN:
        value = [as_array(part) for part in value]
    array = np.asarray(value)
    if array.dtype != object:
        return array
    numbers = [as_array(x) if hasattr(x, "shape") else x for x in array.flat]
    numbers = [float(x) if isinstance(x, Decimal | Fraction) else x for x in numbers]
    plain = np.array(numbers)
    return plain.reshape(array.shape + plain.shape[1:])


def _mark_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_tuples(inner) for key, inner in value.items()}
    if isinstance(value, tuple):
        return {"()": _mark_tuples(list(value))}
    return list(map(_mark_tuples, value)) if isinstance(value, list) else value


def _restore_tuples(value: Any) -> Any:
    match value:
        case {"()": [*items]} if len(value) == 1:
            return tuple(map(_restore_tuples, items))
        case dict():
            return {key: _restore_tuples(inner) for key, inner in value.items()}
    return list(map(_restore_tuples, value)) if isinstance(value, list) else value


# Annotations for JSON that keeps a tuple apart from a list, by writing it as {"()": [...]}.
WITH_TUPLES = (
    BeforeValidator(_mark_tuples),
    AfterValidator(_restore_tuples),
    PlainSerializer(_mark_tuples),
)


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
    mask_path: tuple[str | int, ...] = ()  # Where the observation holds the mask, if it does.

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
    state: tuple[StatePart, ...] = ()
    surprise_memory_size: int = 0  # 0 for a model without a surprise.
    task: str
    env_args: Annotated[dict[str, Any], *WITH_TUPLES] = {}
    config: dict[str, Any] = {}
    score: Score | None = None
    most_likely_score: Score | None = None  # Where `score` is that of sampled actions.
    better: Literal["sampling", "most_likely"] | None = None  # Which of the two was higher.

    @field_validator("task", "env_args", "config", mode="before")
    @classmethod
    def _names_no_folder(cls, value: Any) -> Any:
        """A model travels, and a server shows this to its clients."""
        return without_folders(value)

    def belief_outputs(self) -> Layout:
        """The outputs beside the action and the memory."""
        code = ("belief_mean", "belief_spread") if self.code_size else ()
        layout: Layout = dict.fromkeys(code, ("float32", (self.code_size,)))
        for part in self.state:
            layout |= {name: (part.precision, shape) for name, shape in part.outputs().items()}
        return layout | ({"surprise": ("float32", ())} if self.surprise_memory_size else {})


def without_folders(value: Any) -> Any:
    """`value` with each absolute path in it, and each `file.py:callable`, cut to its last part."""
    if isinstance(value, dict):
        return {key: without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        parts = map(without_folders, value)
        return tuple(parts) if isinstance(value, tuple) else list(parts)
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
