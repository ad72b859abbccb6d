"""Small ONNX graphs for the tests of `fold`: written by hand, or drawn at random."""

import math
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Value(NamedTuple):
    name: str
    row: tuple


class Graph:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.nodes, self.constants = {}, [], []

    def input(self, *row, dtype="float32"):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = np.dtype(dtype), row
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [f"node{len(self.nodes)}.{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results if outputs > 1 else results[0]

    def floats(self, value):
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def linear(self, value, inputs, outputs):
        weight = self.rng.normal(0, inputs**-0.5, (outputs, inputs))
        return self.op("Gemm", value, weight, self.rng.normal(size=outputs), transB=1)

    def halve(self, image, axis, offset=1):
        even = self.op("Slice", image, [0], [-1], [axis], [2])
        return self.op("Add", even, self.op("Slice", image, [offset], [2**62], [axis], [2]))

    def model(self, *outputs):
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["B", *row])
            for name, (dtype, row) in self.inputs.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        body = helper.make_graph(self.nodes, "test", ports, results, self.constants)
        model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def feeds(self, lanes):
        return {
            name: self.rng.uniform(-2 * (dtype.kind == "f"), 4, (lanes, *row)).astype(dtype)
            for name, (dtype, row) in self.inputs.items()
        }

    def _constant(self, value):
        array = np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"]).run(None, feeds)


class RandomGraph(Graph):
    """Each step applies a random move to a value, mostly the latest, so that chains are long and
    some values are shared. The moves hold what the rules look for, and near misses of it.
    """

    def __init__(self, seed, steps=14):
        super().__init__(seed)
        self.values = [self.pick([self._readings, self._indicators, self._image])()]
        moves = [self._product] * 3 + [self._with_constant] * 3 + [self._pair, self._reshape] * 2
        moves += [self._select, self._transpose, self._concat, self._sum, self._clamp]
        moves += [self._activate, self._gate, self._tanh, self._mixture]
        for _ in range(steps):
            self.values.append(self.pick(moves)(self._any()))
        last, other = self.values[-1], self.pick(self.values[1:])
        axis = self.pick(range(len(last.row))) + 1
        best = self.op("ArgMax", last.name, axis=axis, keepdims=self.pick([0, 1]))
        self.whole = self.model(*dict.fromkeys([last.name, other.name]), best)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def _any(self):
        return self.values[-1] if self.rng.random() < 0.85 else self.pick(self.values)

    def _flat(self, value):
        size = math.prod(value.row)
        return value if len(value.row) == 1 else Value(self.op("Flatten", value.name), (size,))

    def _numbers(self, row):
        shape = self.pick([(), row, (1, *row), row[-1:]])
        return self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape)

    def _readings(self):
        return Value(self.input(12), (12,))

    def _indicators(self):
        elements, count = self.pick([(1, 4), (6, 12), (20, 40)])
        flat = self.floats(self.op("Flatten", self.input(elements, 1, dtype="uint8")))
        picked = self.op("Gather", flat, self.rng.integers(elements, size=count), axis=1)
        lit = self.floats(self.op("Equal", picked, self.rng.choice([0, 1, 2, np.nan], count)))
        scaled = self.op(
            "Mul", self.op("Sub", lit, self.rng.random(count)), self._numbers((count,))
        )
        return self._clamp(Value(scaled, (count,)))

    def _image(self):
        height, width, channels = self.pick([(8, 8, 1), (9, 7, 3), (40, 36, 1)])
        image = self.floats(self.input(height, width, channels, dtype="uint8"))
        for _ in range(self.pick([0, 1, 1])):
            image = self.halve(self.halve(image, 1), 2)
            height, width = height // 2, width // 2
        image = self.op("Div", image, self.pick([8.0, self.rng.uniform(4, 8, channels)]))
        image = self.op("Transpose", image, perm=[0, 3, 1, 2])
        kernel = self.rng.normal(0, 0.3, (2, channels, 3, 3))
        maps = self.op("Conv", image, kernel, [0.5, -0.5], pads=[1] * 4)
        flat = self._flat(self._transpose(Value(maps, (2, height, width))))
        joined = self.op("Concat", self.op("Mul", flat.name, 0.5), self.input(3), axis=1)
        return Value(self.linear(joined, flat.row[0] + 3, 12), (12,))

    def _product(self, value, size=None):
        name, (inputs,) = self._flat(value)
        size = size or self.pick([1, 4, 6, 12])
        weight = self.rng.normal(0, inputs**-0.5, (inputs, size))
        match self.rng.integers(6):
            case 0 | 1:
                return Value(self.op("MatMul", name, weight), (size,))
            case 2:
                return Value(self.op("Gemm", name, weight, [1.0], alpha=0.5, beta=2.0), (size,))
        return Value(self.linear(name, inputs, size), (size,))

    def _with_constant(self, value):
        kind = self.pick(["Add", "Sub", "Mul", "Mul", "Div"])
        number = self.pick([self._numbers(value.row)] * 4 + [1.0, float(kind == "Div")])
        inputs = [value.name, number][:: 1 if kind == "Div" else self.pick([1, -1])]
        return value._replace(name=self.op(kind, *inputs))

    def _pair(self, value):
        row = tuple(self.pick([size, size, 1]) for size in value.row)
        other = self._product(self.pick(self.values), math.prod(row)).name
        inputs = [value.name, self.op("Reshape", other, [-1, *row])][:: self.pick([1, -1])]
        return value._replace(name=self.op(self.pick(["Add", "Add", "Sub", "Mul"]), *inputs))

    def _reshape(self, value):
        size = math.prod(value.row)
        first = self.pick([n for n in range(1, size + 1) if size % n == 0])
        row = self.pick([(size,), (first, size // first), (first, size // first), (1, size)])
        return Value(self.op("Reshape", value.name, [-1, *row], allowzero=1), row)

    def _transpose(self, value):
        order = self.rng.permutation(len(value.row))
        name = self.op("Transpose", value.name, perm=[0, *(order + 1)])
        return Value(name, tuple(value.row[at] for at in order))

    def _select(self, value):
        *others, size = value.row
        match self.rng.integers(4):
            case 0:
                index = self.rng.integers(-size, size, 4)
                return Value(self.op("Gather", value.name, index, axis=-1), (*others, 4))
            case 1:
                backwards = self.op("Slice", value.name, [-1], [-99], [-1], [-1])
                return Value(backwards, (*others, min(size, 98)))
        return Value(
            self.op("Slice", value.name, [size // 2], [size], [-1]), (*others, -(-size // 2))
        )

    def _concat(self, value):
        left, right = self._flat(value), self._flat(self.pick(self.values))
        joined = Value(
            self.op("Concat", left.name, right.name, axis=1), (left.row[0] + right.row[0],)
        )
        return self._product(joined)

    def _sum(self, value):
        axis, keep = self.pick(range(len(value.row))), self.pick([0, 1]) or len(value.row) == 1
        total = self.op("ReduceSum", value.name, [axis + 1], keepdims=int(keep))
        return Value(total, (*value.row[:axis], *[1] * keep, *value.row[axis + 1 :]))

    def _clamp(self, value):
        limit = self.pick([0.7, 10.0])
        kind, *limits = self.pick([("Clip", -limit, limit), ("Min", limit), ("Max", -limit)])
        return value._replace(name=self.op(kind, value.name, *limits))

    def _activate(self, value):
        kind = self.pick(["LeakyRelu", "Neg", "Softmax", "Sigmoid", "Sin"])
        return value._replace(name=self.op(kind, value.name))

    def _gate(self, value):
        total = self.op("Add", self._product(value, 8).name, self._product(self._any(), 8).name)
        halves = self.op("Split", self.op("Sigmoid", total), [4, 4], axis=1, outputs=2)
        return Value(self.op("Sub", *halves), (4,))

    def _tanh(self, value):
        doubled = self.op("Mul", self.op("Sigmoid", value.name), self.pick([2.0, 2.0, 3.0]))
        return value._replace(name=self.op("Sub", doubled, self.pick([1.0, 1.0, 0.5])))

    def _mixture(self, value):
        both = self._product(value, 15).name
        logits, means = self.op("Split", both, [3, 12], axis=1, outputs=2)
        weights = self.op("Unsqueeze", self.op("Softmax", logits), [2])
        return self._sum(
            Value(self.op("Mul", weights, self.op("Reshape", means, [-1, 3, 4])), (3, 4))
        )
