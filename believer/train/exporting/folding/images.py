"""Rules for what is done to an image before its first convolution."""

import itertools

import numpy as np
import onnx_ir as ir

from believer.train.exporting.folding import reading as read
from believer.train.exporting.folding.editor import Editor
from believer.train.exporting.folding.reading import dims, made_by, operands


def pool_halvings(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """Adding alternate rows, then alternate columns, of [B, H, W, C] is 4 times an AveragePool."""
    columns = _sum_of_selections(value)
    rows = columns and _sum_of_selections(columns[0].source)
    if not columns or not rows or value.dtype != ir.DataType.FLOAT:
        return None
    image = rows[0].source
    if len(dims(image)) != 3:
        return None
    pixels = np.arange(read.width(image)).reshape(dims(image))
    height, width = (side - side % 2 for side in pixels.shape[:2])
    corners = [pixels[y:height:2, x:width:2] for y, x in itertools.product((0, 1), repeat=2)]
    summed = [row.places.ravel()[column.places] for row in rows for column in columns]
    if not np.array_equal(np.sort(summed, 0), corners):
        return None
    planes = edit.op("Transpose", image, perm=[0, 3, 1, 2])
    # Nothing is padded, but onnxruntime is twice as fast when it need not look.
    pooled = edit.op(
        "AveragePool", planes, kernel_shape=[2, 2], strides=[2, 2], count_include_pad=1
    )
    return edit.scale(edit.op("Transpose", pooled, perm=[0, 2, 3, 1]), 4)


def delay_scale(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """One factor for a whole image can wait, so that the transpositions around it cancel."""
    if node.op_type not in ("Transpose", "AveragePool"):
        return None
    image = operands(node)[0]
    linear = read.scaling(image)
    if linear is None or linear.factor is None or not read.is_private(image):
        return None
    return edit.scale(edit.copy(node, linear.source), linear.factor)


def _sum_of_selections(value: ir.Value) -> list[read.Selection]:
    """The two terms, if both have the shape of `value` and are taken from one source."""
    node = made_by(value, "Add")
    terms = [read.selection(each) for each in operands(node)] if node is not None else []
    found = [term for term in terms if term and term.places.shape == read.row(value)]
    return found if len(found) == 2 and found[0].source is found[1].source else []
