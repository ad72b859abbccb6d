"""Rules that copy less, and that keep values flat, as [B, N], where products can absorb them."""

import numpy as np
import onnx_ir as ir

from believer.train.exporting.folding import reading as read
from believer.train.exporting.folding.editor import Editor
from believer.train.exporting.folding.reading import (
    Product,
    dims,
    is_flat,
    made_by,
    operands,
    width,
)

# Up to this many weights, a product with zeros and ones beats a broadcast or a sum over short rows.
MAX_WIRING = 6144
# From this many columns, two transpositions cost less than gathering one element at a time.
MIN_GATHER = 32


def merge_reshapes(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """Moves that leave every element in its place are one Reshape, or nothing."""
    sources = [found.source for found in read.selections(value) if found.is_reshape]
    if not sources:
        return None
    source = sources[-1]
    settled = node.op_type == "Reshape" and node.inputs[0] is source
    if settled and dims(source) != dims(value) and not node.attributes.get_int("allowzero", 0):
        return None
    return edit.reshape(source, dims(value))


def move_before_widening(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """Move(Cast(bytes)) is Cast(Move(bytes)), which has less to move."""
    found = read.selection(value)
    if found is None or len(node.outputs) > 1 or not read.is_private(found.source):
        return None
    if (cast := made_by(found.source, "Cast")) is None:
        return None
    narrow = operands(cast)[0]
    if narrow.dtype not in (ir.DataType.UINT8, ir.DataType.INT8) or read.row(narrow) is None:
        return None
    return edit.copy(cast, edit.copy(node, narrow, *node.inputs[1:]))


def flatten_elementwise(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """Arithmetic on reshaped rows is done on the flat rows. A product does any broadcasting."""
    if len(dims(value)) < 2 or node.op_type == "Cast" or read.elementwise(value) is None:
        return None
    flat = {}
    for each in read.variables(node):
        if (source := _flat_source(each)) is None:
            return None
        if width(source) < width(value) and not _can_wire(source, width(value)):
            return None
        flat[each] = source
    inputs: list[ir.Value | np.ndarray] = []
    for each in operands(node):
        if (array := read.constant(each)) is not None:
            inputs.append(read.per_element(array, value).ravel() if array.ndim else array)
        elif width(each) < width(value):
            wiring = _copies(dims(each), dims(value))
            inputs.append(edit.product(Product.of(flat[each], wiring)))
        else:
            inputs.append(flat[each])
    return edit.reshape(edit.copy(node, *inputs), dims(value))


def flatten_sum(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """A sum over axes of a reshaped row is a product with zeros and ones."""
    if node.op_type != "ReduceSum" or len(operands(node)) < 2:
        return None
    summed, axes = operands(node)[0], read.constant(node.inputs[1])
    source = _flat_source(summed)
    if source is None or axes is None or not _can_wire(source, width(value)):
        return None
    axes = axes % (len(dims(summed)) + 1)
    if not axes.size or 0 in axes:
        return None
    kept = tuple(1 if at in axes else size for at, size in enumerate(dims(summed), 1))
    total = edit.product(Product.of(source, _copies(kept, dims(summed)).T))
    return edit.reshape(total, dims(value))


def flatten_argmax(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """The largest of a reshaped row is the largest of the flat row."""
    if node.op_type != "ArgMax" or width(value) > 1:
        return None
    scores = operands(node)[0]
    source = _flat_source(scores)
    if source is None or not node.attributes.get_int("axis", 0) % (len(dims(scores)) + 1):
        return None
    last = node.attributes.get_int("select_last_index", 0)
    best = edit.op("ArgMax", source, axis=1, keepdims=0, select_last_index=last)
    return edit.reshape(best, dims(value))


def gather_whole_rows(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """With the batch last, Gather copies each column for all lanes at once."""
    found = read.selection(value) if node.op_type == "Gather" else None
    if found is None or not is_flat(value) or not is_flat(found.source):
        return None
    if width(value) < MIN_GATHER:
        return None
    columns = edit.op("Transpose", found.source, perm=[1, 0])
    return edit.op(
        "Transpose", edit.op("Gather", columns, found.places.astype(np.int64)), perm=[1, 0]
    )


def _flat_source(value: ir.Value) -> ir.Value | None:
    """The [B, N] of which `value` is a reshaping."""
    found = None if is_flat(value) else read.selection(value)
    return found.source if found and found.is_reshape and is_flat(found.source) else None


def _can_wire(source: ir.Value, outputs: int) -> bool:
    small = width(source) * outputs <= MAX_WIRING
    return small and source.dtype == ir.DataType.FLOAT and read.is_finite(source)


def _copies(narrow: tuple[int, ...], wide: tuple[int, ...]) -> np.ndarray:
    """The matrix that broadcasts a row of shape `narrow` to `wide`, both flattened."""
    size = int(np.prod(narrow))
    return np.broadcast_to(np.eye(size).reshape(size, *narrow), (size, *wide)).reshape(size, -1)
