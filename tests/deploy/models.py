"""Small recurrent ONNX models with random weights that follow `believer.spec`, made without torch.

Their memory depends on every input, so a lost, repeated or misrouted step shows in the actions.
"""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from believer.spec import METADATA_KEY, Field, ModelSpec


def box(shape, dtype="float32", low=-1.0, high=1.0, path=()):
    return Field(path=path, kind="box", dtype=dtype, shape=shape, low=(low,), high=(high,))


def discrete(count, start=0, path=()):
    high = (start + count - 1,)
    return Field(path=path, kind="discrete", dtype="int64", shape=(), low=(start,), high=high)


def multi_discrete(*counts):
    high = tuple(count - 1 for count in counts)
    return Field(kind="multi_discrete", dtype="int64", shape=(len(counts),), low=(0,), high=high)


def multi_binary(size, path=()):
    return Field(path=path, kind="multi_binary", dtype="int8", shape=(size,), low=(0,), high=(1,))


class _Graph:
    def __init__(self, seed):
        self.nodes, self.constants = [], []
        self.rng = np.random.default_rng(seed)

    def op(self, kind, *inputs, name=None, **attributes):
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = name or f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def linear(self, value, inputs, outputs, gain=1.0):
        weights = self.rng.normal(0, gain / math.sqrt(inputs), (inputs, outputs))
        return self.op("MatMul", value, weights.astype(np.float32))

    def floats(self, name):
        return self.op("Flatten", self.op("Cast", name, to=TensorProto.FLOAT), axis=1)

    def columns(self, value, start, count):
        return self.op("Slice", value, [start], [start + count], [1])

    def _constant(self, value):
        self.constants.append(numpy_helper.from_array(np.array(value), f"c{len(self.constants)}"))
        return self.constants[-1].name


def build(
    observation=None, action=None, *, masked=False, memory=8, spare=0, code=3, seed=0, **metadata
):
    """A model file. By default, four floats in and two out. `metadata` overrides its spec.

    `spare` more numbers of memory are only carried along, which costs no weights.
    """
    observation, action = observation or (box((4,)),), action or box((2,))
    width = action.size if action.kind == "box" else sum(action.choices())
    spec = ModelSpec(
        observation=observation,
        action=action,
        masked=masked,
        memory_size=memory + spare,
        noise_size=width,
        action_noise_size=width,
        code_size=code,
        task="none",
    )
    graph = _Graph(seed)
    hidden = _remember(graph, spec, memory)
    scores = graph.op("Add", graph.linear(hidden, memory or 8, width, gain=2.0), "noise")
    _act(graph, spec, scores)
    outputs = {
        "action": (action.dtype, action.shape),
        "next_memory": ("float32", (memory + spare,)),
    }
    if code:
        graph.op("Identity", graph.columns(hidden, 0, code), name="belief_mean")
        graph.op("Exp", graph.columns(hidden, code, code), name="belief_spread")
        outputs |= dict.fromkeys(["belief_mean", "belief_spread"], ("float32", (code,)))
    inputs = {field.name: (field.dtype, field.shape) for field in observation}
    if memory:  # Without memory, these are left out, as an exporter leaves out unused inputs.
        inputs["previous_action"] = action.dtype, action.shape
        inputs["first"] = "bool", ()
        inputs["memory"] = "float32", (memory + spare,)
    inputs["noise"] = "float32", (width,)
    if masked:
        inputs["mask"] = "bool", (width,)

    body = helper.make_graph(graph.nodes, "agent", _ports(inputs), _ports(outputs), graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    text = spec.model_copy(update=metadata).model_dump_json()
    helper.set_model_props(model, {METADATA_KEY: text})
    return model.SerializeToString()


def with_metadata(content, properties):
    model = onnx.load_from_string(content)
    helper.set_model_props(model, properties)
    return model.SerializeToString()


def _ports(layout):
    return [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["lanes", *shape]
        )
        for name, (dtype, shape) in layout.items()
    ]


def _remember(graph, spec, memory):
    size = memory or 8
    seen = graph.op("Concat", *(graph.floats(field.name) for field in spec.observation), axis=1)
    # The square lets a huge but finite reading overflow.
    seen = graph.op("Add", seen, graph.op("Mul", seen, graph.op("Mul", seen, np.float32(0.01))))
    total = graph.linear(seen, sum(field.size for field in spec.observation), size, gain=0.5)
    if spec.memory_size:
        past = graph.op(
            "Concat", graph.columns("memory", 0, size), graph.floats("previous_action"), axis=1
        )
        past = graph.op("Where", graph.op("Unsqueeze", "first", [1]), np.float32(0), past)
        total = graph.op("Add", total, graph.linear(past, size + spec.action.size, size, gain=0.7))
    hidden = graph.op("Softsign", total)
    carried = [graph.columns("memory", memory, 2**31)] if spec.memory_size > memory else []
    graph.op("Concat", graph.columns(hidden, 0, memory), *carried, name="next_memory", axis=1)
    return hidden


def _act(graph, spec, scores):
    action = spec.action
    if action.kind == "box":
        chosen = graph.op("Tanh", graph.op("Mul", scores, np.float32(0.3)))
    else:
        if spec.masked:
            scores = graph.op("Where", "mask", scores, np.float32(-1e9))
        starts = np.cumsum([0, *action.choices()])
        picks = [
            graph.op("ArgMax", graph.columns(scores, start, count), axis=1)
            for start, count in zip(starts, action.choices(), strict=False)
        ]
        low = action.bounds()[0].astype(np.int64).ravel()
        chosen = graph.op("Add", graph.op("Concat", *picks, axis=1), low)
    shaped = graph.op("Reshape", chosen, [-1, *action.shape])
    graph.op(
        "Cast", shaped, name="action", to=helper.np_dtype_to_tensor_dtype(np.dtype(action.dtype))
    )
