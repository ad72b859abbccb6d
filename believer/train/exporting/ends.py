"""Changes to a traced graph's inputs and outputs, which make them what believer.spec says."""

from collections.abc import Mapping

import numpy as np
import onnx

from believer.spec import ACTING_MEMORY, NEXT_ACTING_MEMORY
from believer.train.exporting.graphs import NEXT_SURPRISE_MEMORY, SURPRISE_MEMORY


def retype(model: onnx.ModelProto, dtypes: Mapping[str, str]) -> None:
    """Give inputs and outputs these types, since torch does little with unsigned integers."""
    graph = model.graph
    for is_input, ends in ((True, graph.input), (False, graph.output)):
        for end in (end for end in ends if end.name in dtypes):
            given = end.type.tensor_type.elem_type
            wanted = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtypes[end.name]))
            if wanted == given:
                continue
            inner = f"signed {end.name}"
            for names in (names for node in graph.node for names in (node.input, node.output)):
                names[:] = [inner if name == end.name else name for name in names]
            graph.value_info.add(name=inner, type=end.type)
            end.type.tensor_type.elem_type = wanted
            if is_input:
                graph.node.insert(0, onnx.helper.make_node("Cast", [end.name], [inner], to=given))
            else:
                graph.node.append(onnx.helper.make_node("Cast", [inner], [end.name], to=wanted))


def join_memories(model: onnx.ModelProto) -> None:
    """Give a graph of `whole` one memory, so that its callers need not know of the surprise's."""
    graph, make = model.graph, onnx.helper
    for ends, at, name, pair in (
        (graph.input, None, "memory", (SURPRISE_MEMORY, ACTING_MEMORY)),
        (graph.output, 1, "next_memory", (NEXT_SURPRISE_MEMORY, NEXT_ACTING_MEMORY)),
    ):
        place = [value.name for value in ends].index(pair[0])
        halves = [ends.pop(place), ends.pop(place)]
        batch, _ = halves[0].type.tensor_type.shape.dim
        sizes = [half.type.tensor_type.shape.dim[1].dim_value for half in halves]
        shape = (batch.dim_param, sum(sizes))
        ends.insert(at or place, make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        graph.value_info.extend(halves)
    graph.initializer.append(make.make_tensor("memory_sizes", onnx.TensorProto.INT64, [2], sizes))
    halving = (["memory", "memory_sizes"], [SURPRISE_MEMORY, ACTING_MEMORY])
    graph.node.insert(0, make.make_node("Split", *halving, axis=1))
    graph.node.append(make.make_node("Concat", pair, ["next_memory"], axis=1))
