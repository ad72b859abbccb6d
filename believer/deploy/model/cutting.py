"""Cuts a model file down to what the action needs.

onnxruntime runs every operator of a graph whichever outputs are asked for.
"""

from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from believer.spec import ACTING_MEMORY, NEXT_ACTING_MEMORY

_Field = descriptor_pb2.FieldDescriptorProto
# The few fields of onnx.proto that are read, since serving does without the onnx package. Protobuf
# carries the others along. Each has its number, its type (None for text) and whether it repeats.
_OUTLINE: dict[str, dict[str, tuple[int, str | None, bool]]] = {
    "Model": {"graph": (7, "Graph", False)},
    "Graph": {
        "node": (1, "Node", True),
        "initializer": (5, "Tensor", True),
        "input": (11, "Value", True),
        "output": (12, "Value", True),
        "value_info": (13, "Value", True),
    },
    "Node": {"input": (1, None, True), "output": (2, None, True)},
    "Tensor": {"name": (8, None, False)},
    "Value": {"name": (1, None, False)},
}


def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto")
    for name, fields in _OUTLINE.items():
        message = file.message_type.add(name=name)
        for key, (number, kind, repeats) in fields.items():
            message.field.add(
                name=key,
                number=number,
                label=_Field.LABEL_REPEATED if repeats else _Field.LABEL_OPTIONAL,
                type=_Field.TYPE_MESSAGE if kind else _Field.TYPE_STRING,
                type_name=kind,
            )
    return message_factory.GetMessages([file])["Model"]


_Model = _model_class()


def acting_graph(content: bytes) -> bytes:
    """The model with only `action` and `next_memory`, and without the surprise's memory."""
    model = _Model.FromString(content)
    graph, inner = model.graph, {value.name: value for value in model.graph.value_info}
    if ACTING_MEMORY in inner:  # The nodes that part and join the memory fall away.
        names = {ACTING_MEMORY: "memory", NEXT_ACTING_MEMORY: "next_memory"}
        _keep(graph.node, lambda node: not {ACTING_MEMORY, "next_memory"} & set(node.output))
        for node in graph.node:
            for ends in (node.input, node.output):
                ends[:] = [names.get(name, name) for name in ends]
        for old, new in names.items():
            end = next(value for value in (*graph.input, *graph.output) if value.name == new)
            end.CopyFrom(inner[old])
            end.name = new
    needed = {"action", "next_memory"}
    _keep(graph.output, lambda value: value.name in needed)
    for node in reversed(graph.node):  # Each comes after those that it reads.
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
    _keep(graph.node, lambda node: not needed.isdisjoint(node.output))
    for values in (graph.input, graph.initializer, graph.value_info):
        _keep(values, lambda value: value.name in needed)
    return model.SerializeToString()


def _keep(items: Any, wanted: Callable[[Any], bool]) -> None:
    for at in reversed(range(len(items))):
        if not wanted(items[at]):
            del items[at]
