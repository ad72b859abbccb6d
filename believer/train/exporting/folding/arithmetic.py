"""Rules for elementwise arithmetic with constants."""

import onnx_ir as ir

from believer.train.exporting.folding import reading as read
from believer.train.exporting.folding.editor import Editor
from believer.train.exporting.folding.reading import is_private, made_by, operands

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def drop_neutral(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """x + 0, x - 0, x * 1 and x / 1 are x."""
    if node.op_type not in _NEUTRAL:
        return None
    orders = [operands(node), operands(node)[::-1]]
    for source, other in orders if node.op_type in ("Add", "Mul") else orders[:1]:
        array = read.constant(other)
        neutral = array is not None and (array == _NEUTRAL[node.op_type]).all()
        if neutral and read.row(source) == read.row(value):
            return source
    return None


def drop_idle_clamp(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """A clamp that no input can reach, such as one on standardised indicators, does nothing."""
    if node.op_type not in ("Clip", "Min", "Max") or read.variables(node) != [node.inputs[0]]:
        return None
    source = operands(node)[0]
    if read.row(source) != read.row(value):
        return None
    least, greatest = read.bounds(source)
    for at, limit in enumerate(map(read.constant, node.inputs[1:])):
        is_floor = node.op_type == "Max" or (node.op_type == "Clip" and at == 0)
        if limit is not None and not (least >= limit if is_floor else greatest <= limit).all():
            return None
    return source


def recognise_tanh(edit: Editor, node: ir.Node, value: ir.Value) -> ir.Value | None:
    """2 sigmoid(x) - 1 is tanh(x / 2)."""
    shifted = read.scaling(value)
    if shifted is None or (shifted.scale != 1).any() or (shifted.shift != -1).any():
        return None
    doubled = read.scaling(shifted.source)
    if doubled is None or doubled.factor != 2 or not is_private(doubled.source):
        return None
    sigmoid = made_by(doubled.source, "Sigmoid")
    return None if sigmoid is None else edit.op("Tanh", edit.scale(operands(sigmoid)[0], 0.5))
