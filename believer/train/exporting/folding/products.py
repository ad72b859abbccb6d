"""Rules that move what comes before and after a matrix product into its weights."""

import numpy as np
import onnx_ir as ir

from believer.train.exporting.folding import reading as read
from believer.train.exporting.folding.editor import Editor
from believer.train.exporting.folding.reading import (
    Product,
    is_flat,
    is_private,
    made_by,
    operands,
    width,
)

# A shift that moves into a bias must cancel there again, which leaves rounding of its own size.
MAX_CANCELLED = 16.0
# From this many columns, copying an input next to the others costs more than a second product.
MIN_IN_PLACE = 512


def absorb_scaling(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """(x W + b) * s + t is x (W s) + (b s + t)."""
    linear = read.scaling(value)
    if linear is None or (found := _private_product(linear.source)) is None:
        return None
    weight, bias = found.weight * linear.scale, found.bias * linear.scale + linear.shift
    if found.addend is None:
        return edit.product(Product(found.source, weight, bias))
    if linear.shift.any():
        return None
    return edit.product(Product(found.source, weight, bias, edit.scale(found.addend, linear.scale)))


def absorb_sum(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """x W + x V is x (W + V), and x W + y is one Gemm."""
    if node.op_type not in ("Add", "Sub"):
        return None
    left, right = operands(node)
    if not read.row(left) == read.row(right) == read.row(value):
        return None
    first, second = (_private_product(each, addend=False) for each in (left, right))
    if second is not None and node.op_type == "Sub":
        second = Product(second.source, -second.weight, -second.bias)
    if first is not None and second is not None:
        for one in (first, _through(first)):
            for other in (second, _through(second)):
                if one.source is other.source:
                    weight, bias = one.weight + other.weight, one.bias + other.bias
                    return edit.product(Product(one.source, weight, bias))
        addend = edit.product(first._replace(bias=first.bias + second.bias))
        return edit.product(Product.of(second.source, second.weight)._replace(addend=addend))
    if second is not None and not second.bias.any():
        return edit.product(second._replace(addend=left))
    if first is not None and not first.bias.any() and node.op_type == "Add":
        return edit.product(first._replace(addend=right))
    return None


def absorb_selection(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """A product that is only ever cut into pieces is one product for each piece."""
    found = read.selection(value)
    if found is None or not is_flat(value) or not _is_divisible(found.source):
        return None
    pieces = [each for user in found.source.consumers() for each in user.outputs if each.uses()]
    cuts = [read.selection(piece) for piece in pieces]
    if None in cuts or sum(map(width, pieces)) > width(found.source):
        return None
    return _columns(edit, found.source, found.places)


def absorb_inputs(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """Weights take over the scaling and ordering of their inputs, and a bias the constant ones."""
    if (found := read.product(value)) is None:
        return None
    parts = _parts(found)
    simpler = [_peel(edit, part, has_bias=found.addend is None) for part in parts]
    if all(part is None for part in simpler):
        return None
    parts = [new or old for new, old in zip(simpler, parts, strict=True)]
    bias = sum((part.bias for part in parts), found.bias)
    # A product must keep some input, from which it learns the size of the batch.
    live = [part for part in parts if part.weight.any()] or parts[:1]
    return edit.product(_joined(edit, live)._replace(bias=bias, addend=found.addend))


def read_wide_input_in_place(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """[x, y] @ [W; V] is x W + y V, which spares copying a wide x."""
    found = read.product(value)
    if found is None or len(parts := _parts(found)) < 2:
        return None
    *others, widest = sorted(parts, key=lambda part: width(part.source))
    if width(widest.source) < MIN_IN_PLACE:
        return None
    rest = _joined(edit, others)._replace(bias=found.bias, addend=found.addend)
    return edit.product(widest._replace(addend=edit.product(rest)))


def _private_product(value: ir.Value, addend: bool = True) -> Product | None:
    found = read.product(value) if is_private(value) else None
    return found if found is not None and (addend or found.addend is None) else None


def _through(outer: Product) -> Product:
    """Two products in a row as one, if its source is a product."""
    inner = read.product(outer.source)
    if inner is None or inner.addend is not None:
        return outer
    return Product(
        inner.source, inner.weight @ outer.weight, inner.bias @ outer.weight + outer.bias
    )


def _is_divisible(value: ir.Value) -> bool:
    """Whether some of its columns cost only their share of all, having come from products."""
    if (found := read.product(value)) is not None:
        inputs = [] if found.addend is None else [found.addend]
    elif is_flat(value) and (node := read.elementwise(value)) is not None:
        inputs = read.variables(node)
    else:
        return False
    return all(
        is_private(x) and read.row(x) == read.row(value) and _is_divisible(x) for x in inputs
    )


def _columns(edit: Editor, value: ir.Value, index: np.ndarray) -> ir.Value:
    """value[:, index], computed without the other columns as far as that can be done."""
    if (found := read.product(value)) is not None:
        addend = None if found.addend is None else _columns(edit, found.addend, index)
        return edit.product(
            Product(found.source, found.weight[:, index], found.bias[index], addend)
        )
    if (node := read.elementwise(value)) is not None:
        inputs: list[ir.Value | np.ndarray] = []
        for each in operands(node):
            if (array := read.constant(each)) is not None:
                inputs.append(read.per_element(array, value)[index] if array.ndim else array)
            else:
                inputs.append(_columns(edit, each, index if width(each) > 1 else 0 * index))
        return edit.copy(node, *inputs)
    if (picked := read.selection(value)) is not None and is_flat(picked.source):
        value, index = picked.source, picked.places[index]
    return edit.op("Gather", value, index.astype(np.int64), axis=1)


def _parts(whole: Product) -> list[Product]:
    """A product without its bias, as a sum of one for each input that was concatenated for it."""
    concat = made_by(whole.source, "Concat")
    if concat is None or not is_private(whole.source):
        return [Product.of(whole.source, whole.weight)]
    inputs = operands(concat)
    if concat.attributes.get_int("axis") not in (1, -1) or not all(map(is_flat, inputs)):
        return [Product.of(whole.source, whole.weight)]
    weights = np.split(whole.weight, np.cumsum([width(each) for each in inputs[:-1]], dtype=int))
    return [
        part for pair in zip(inputs, weights, strict=True) for part in _parts(Product.of(*pair))
    ]


def _joined(edit: Editor, parts: list[Product]) -> Product:
    sources = [part.source for part in parts]
    source = edit.op("Concat", *sources, axis=1) if len(parts) > 1 else sources[0]
    return Product.of(source, np.concatenate([part.weight for part in parts]))


def _peel(edit: Editor, part: Product, has_bias: bool) -> Product | None:
    """The same product, of a value that is one step nearer to the graph's inputs."""
    source, weight = part.source, part.weight
    if not weight.any():
        return None
    if (linear := read.scaling(source)) is not None:
        # A reading with a large offset and a small spread must be centred before it is weighed.
        small = np.abs(read.bounds(linear.source)).max() <= 1
        small &= np.abs(linear.shift[:, None] * weight).max() <= MAX_CANCELLED
        if not linear.shift.any() or (has_bias and small):
            return Product(linear.source, linear.scale[:, None] * weight, linear.shift @ weight)
        return None
    for found in read.selections(source):
        if found.is_permutation and not found.is_reshape:
            return Product.of(
                edit.reshape(found.source, [len(weight)]), weight[found.places.argsort()]
            )
    live = read.bounds(source).any(0)
    if live.any() and not live.all():
        return Product.of(_columns(edit, source, np.flatnonzero(live)), weight[live])
    return None
