"""What a value of a graph is, whichever operators spell it. None means that it is not known to be.

Every value that rules touch is [B, *row] with a fixed row. Constants are combined in float64.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Equal", "Cast"}
ELEMENTWISE |= {"Sigmoid", "Tanh", "Relu", "LeakyRelu"}
# Beyond this, a factor could carry a weight out of float32's range.
MAX_FACTOR = 1e9


class Scaling(NamedTuple):
    """source * scale + shift, where both have the row's shape."""

    source: ir.Value
    scale: np.ndarray
    shift: np.ndarray

    @property
    def factor(self) -> float | None:
        """The one number that everything is multiplied by, if that is all that happens."""
        alike = not self.shift.any() and self.scale.min() == self.scale.max()
        return float(self.scale.min()) if alike else None


class Selection(NamedTuple):
    """Each element is a copy of one in source's row. `places` says which, counting in C order."""

    source: ir.Value
    places: np.ndarray

    @property
    def is_reshape(self) -> bool:
        return np.array_equal(self.places.ravel(), np.arange(width(self.source)))

    @property
    def is_permutation(self) -> bool:
        return np.array_equal(np.sort(self.places, None), np.arange(width(self.source)))


class Product(NamedTuple):
    """source [B, K] @ weight [K, N], plus either a constant bias [N] or an addend [B, N]."""

    source: ir.Value
    weight: np.ndarray
    bias: np.ndarray
    addend: ir.Value | None = None

    @classmethod
    def of(cls, source: ir.Value, weight: np.ndarray) -> Product:
        return cls(source, weight, np.zeros(weight.shape[1]))


def constant(value: ir.Value | None) -> np.ndarray | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def row(value: ir.Value) -> tuple[int, ...] | None:
    """The shape after the batch, if that is fixed and not empty."""
    if not value.shape or value.shape.is_static(0) or value.dtype is None:
        return None
    sizes = tuple(size for size in value.shape[1:] if isinstance(size, int) and size)
    return sizes if len(sizes) == len(value.shape) - 1 else None


def dims(value: ir.Value) -> tuple[int, ...]:
    """The row of a value that is known to have one."""
    shape = row(value)
    assert shape is not None
    return shape


def width(value: ir.Value) -> int:
    return math.prod(dims(value))


def is_flat(value: ir.Value) -> bool:
    return len(row(value) or ()) == 1


def is_private(value: ir.Value) -> bool:
    """Whether it has one use, and so disappears when that is rewritten."""
    return len(value.uses()) == 1


def made_by(value: ir.Value, *kinds: str) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and node.op_type in kinds and not node.domain else None


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def variables(node: ir.Node) -> list[ir.Value]:
    return [value for value in operands(node) if constant(value) is None]


def per_element(array: np.ndarray, value: ir.Value) -> np.ndarray:
    """A constant that was broadcast against `value`, in the shape of its row."""
    return np.broadcast_to(array, (1, *dims(value)))[0]


def elementwise(value: ir.Value) -> ir.Node | None:
    """The node that computes each element from those in the same place, after broadcasting."""
    node, shape = made_by(value, *ELEMENTWISE), row(value)
    if node is None or shape is None:
        return None
    rows = [row(each) for each in variables(node)]
    return node if all(each is not None and len(each) == len(shape) for each in rows) else None


def scaling(value: ir.Value) -> Scaling | None:
    node = made_by(value, "Add", "Sub", "Mul", "Div", "Neg")
    if node is None or value.dtype != ir.DataType.FLOAT or len(variables(node)) != 1:
        return None
    (source,) = variables(node)
    if row(value) is None or row(source) != row(value):
        return None
    leads = node.inputs[0] is source
    other = np.asarray(0 if node.op_type == "Neg" else constant(node.inputs[leads]), np.float64)
    sizes = np.abs(other[other != 0])
    if not ((sizes > 1 / MAX_FACTOR) & (sizes < MAX_FACTOR)).all():
        return None
    scale, shift = np.ones_like(other), np.zeros_like(other)
    match node.op_type:
        case "Add":
            shift = other
        case "Sub" if leads:
            shift = -other
        case "Sub" | "Neg":
            scale, shift = -scale, other
        case "Mul":
            scale = other
        case "Div" if leads and other.all():
            scale = 1 / other
        case _:
            return None
    return Scaling(source, per_element(scale, value), per_element(shift, value))


def selection(value: ir.Value) -> Selection | None:
    node = made_by(value, *RESHAPES, "Transpose", "Slice", "Split", "Gather")
    if node is None or row(value) is None or row(source := operands(node)[0]) is None:
        return None
    index = np.arange(width(source)).reshape(1, *dims(source))
    if node.op_type in RESHAPES:
        same_batch = width(value) == width(source)
        return Selection(source, index.reshape(dims(value))) if same_batch else None
    if variables(node) != [source]:
        return None
    picked = _pick(node, value, index)
    return None if picked is None else Selection(source, picked[0])


def _pick(node: ir.Node, value: ir.Value, lane: np.ndarray) -> np.ndarray | None:
    """What `node` makes of one lane, unless it acts along the batch."""
    arguments = [constant(each) for each in node.inputs[1:]] + [None] * 4
    axis = node.attributes.get_int("axis", 0) % lane.ndim
    match node.op_type:
        case "Transpose" if (order := node.attributes.get_ints("perm")) and order[0] == 0:
            return lane.transpose(order)
        case "Gather" if axis:
            return lane.take(np.asarray(arguments[0]), axis)
        case "Split" if axis and all(x.shape and x.shape.is_static(axis) for x in node.outputs):
            ends = np.cumsum([each.shape[axis] for each in node.outputs if each.shape])
            return np.split(lane, ends, axis)[node.outputs.index(value)]
        case "Slice" if arguments[2] is not None and (arguments[2] % lane.ndim).all():
            starts, stops, axes, steps = arguments[:4]
            steps = np.ones_like(axes) if steps is None else steps
            cuts = [slice(None)] * lane.ndim
            for at, *cut in np.stack(list(map(np.asarray, [axes, starts, stops, steps])), 1):
                cuts[at] = slice(*cut)
            return lane[tuple(cuts)] if (steps > 0).all() else None
    return None


def selections(value: ir.Value) -> Iterator[Selection]:
    """`value` as a selection from each of the values that lead to it, nearest first."""
    found = selection(value)
    while found is not None:
        yield found
        before = selection(found.source)
        found = before and Selection(before.source, before.places.ravel()[found.places])


def product(value: ir.Value) -> Product | None:
    node = made_by(value, "Gemm", "MatMul")
    if node is None or value.dtype != ir.DataType.FLOAT or not is_flat(value):
        return None
    source, second, *rest = operands(node)
    settings, weight = node.attributes, constant(second)
    plain = settings.get_float("alpha", 1) == settings.get_float("beta", 1) == 1
    plain &= settings.get_int("transA") in (None, 0)
    if weight is None or not is_flat(source) or not plain:
        return None
    found = Product.of(
        source, (weight.T if settings.get_int("transB", 0) else weight).astype(float)
    )
    if not rest:
        return found
    if (bias := constant(rest[0])) is not None:
        return found._replace(bias=per_element(bias, value).astype(float))
    return found._replace(addend=rest[0]) if row(rest[0]) == row(value) else None


def bounds(value: ir.Value) -> np.ndarray:
    """The least and the greatest that each element can be, as [2, *row]."""
    limits = np.multiply.outer([-np.inf, np.inf], np.ones(dims(value)))
    if (linear := scaling(value)) is not None:
        inner = np.where(linear.scale == 0, 0, bounds(linear.source))
        return np.sort(inner * linear.scale + linear.shift, 0)
    if (cast := made_by(value, "Cast")) and operands(cast)[0].dtype == ir.DataType.BOOL:
        limits = limits.clip(0, 1)
        equal = made_by(operands(cast)[0], "Equal")
        if equal is not None and (other := constant(equal.inputs[1])) is not None:
            limits[1] = per_element(other == other, value)  # Nothing equals NaN.
    return limits


def is_finite(value: ir.Value) -> bool:
    """Whether it is safe to multiply by 0. A mask, for one, may be infinite on purpose."""
    if (array := constant(value)) is not None:
        return bool(np.isfinite(array).all())
    if node := made_by(value, "Gemm", "MatMul"):
        return all(map(is_finite, operands(node)[2:]))
    if node := made_by(value, *RESHAPES, "Slice", "Split", "Add", "Sub", "Mul"):
        return all(map(is_finite, operands(node)))
    if node := made_by(value, "Pow"):
        power = constant(node.inputs[1])
        return power is not None and np.array_equal(power, 2) and is_finite(operands(node)[0])
    return made_by(value, "Softmax", "Sigmoid", "Tanh") is not None
