"""`settle`: fixes whatever a traced graph computes from its weights and its shapes alone.

The graph is run on two sizes of batch. What comes out the same, and never read an input's values,
is a constant, and a dimension that comes out the same is fixed.
"""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes import common

BATCH = "batch"
_ROWS = 2, 3
_NAMES = {_ROWS: BATCH}


def settle(graph: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """The same function, with every value's shape. `feeds` are its inputs, with three rows."""
    small, large = _all_values(graph, feeds)
    model = ir.from_proto(graph)
    given = {value.name: value for value in model.graph.inputs}
    model.graph.inputs.clear()
    for name, array in feeds.items():  # The tracer drops an input that nothing reads.
        dtype, shape = ir.DataType.from_numpy(array.dtype), (BATCH, *array.shape[1:])
        model.graph.inputs.append(given[name] if name in given else ir.val(name, dtype, shape))
    varying = set(model.graph.inputs)
    for node in list(model.graph):
        reads_inputs = node.op_type != "Shape" and not varying.isdisjoint(node.inputs)
        for value in node.outputs:
            one, other = small[str(value.name)], large[str(value.name)]
            pairs = zip(one.shape, other.shape, strict=True)
            value.shape = ir.Shape([a if a == b else _NAMES.get((a, b)) for a, b in pairs])
            value.dtype = ir.DataType.from_numpy(one.dtype)
            if reads_inputs:
                varying.add(value)
            elif np.array_equal(one, other, equal_nan=True):
                value.replace_all_uses_with(_constant(model.graph, f"{value.name}_settled", one))
        if reads_inputs:
            _simplify(model.graph, node)
    short: dict[ir.Value, str] = {}
    for at, node in enumerate(model.graph):  # The tracer's names spell out each module's path.
        node.name = f"{node.op_type}_{at}"
        for value in filter(None, (*node.inputs, *node.outputs)):
            if not (value.is_graph_input() or value.is_graph_output()):
                value.name = short.setdefault(value, f"value_{len(short)}")
    tidy = ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.IdentityEliminationPass(),
        common.DeduplicateInitializersPass(size_limit=2**16),
        common.CommonSubexpressionEliminationPass(),
        common.NameFixPass(),
    )
    return ir.to_proto(tidy(model).model)


def _all_values(graph: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> list[dict]:
    opened = onnx.ModelProto()
    opened.CopyFrom(graph)
    names = [name for node in graph.graph.node for name in node.output]
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        opened.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    batches = ({end.name: feeds[end.name][:rows] for end in graph.graph.input} for rows in _ROWS)
    return [dict(zip(names, session.run(names, batch), strict=True)) for batch in batches]


def _simplify(graph: ir.Graph, node: ir.Node) -> None:
    """Drop what the shapes and types show to be idle."""
    result = node.outputs[0]
    if node.op_type == "Reshape" and 0 not in (sizes := _sizes(result)) and sizes.count(-1) == 1:
        node.replace_input_with(1, _constant(graph, f"{result.name}_sizes", np.array(sizes)))
    if node.op_type == "Concat":
        kept = [each for each in node.inputs if each is not None and 0 not in _sizes(each)]
        node.resize_inputs(len(kept) or 1)
        for at, each in enumerate(kept):
            node.replace_input_with(at, each)
    source = node.inputs[0]
    assert source is not None
    if (node.op_type == "Cast" and source.dtype == result.dtype) or (
        node.op_type == "Concat" and len(node.inputs) == 1
    ):
        node.op_type = "Identity"
        node.attributes.clear()


def _sizes(value: ir.Value) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in value.shape or ()]


def _constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    tensor = ir.tensor(array, name=name)
    value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value
