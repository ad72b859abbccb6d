"""Applies rewrite rules to a graph, and builds the nodes that they ask for.

onnxscript's rewriter matches patterns of a fixed form. These rules follow chains of any length and
read the shapes of nodes that other rules have just made, so they work on onnx_ir directly.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from believer.train.exporting.folding.reading import Product, constant, row

# Given a value and the node that computes it, a cheaper value that equals it, or None.
Rule = Callable[["Editor", ir.Node, ir.Value], ir.Value | None]


class Editor:
    def __init__(self, model: ir.Model) -> None:
        self._graph, self._opset = model.graph, model.opset_imports[""]
        taken = ir.convenience.create_value_mapping(self._graph)
        self._names = (name for n in itertools.count() if (name := f"folded_{n}") not in taken)
        self._built: list[ir.Node] = []
        # Behind an Identity, an output is one more use of a value, and rules need not know of it.
        for at, value in enumerate(self._graph.outputs):
            output = self.op("Identity", value)
            output.name, value.name, output.shape = value.name, output.name, value.shape
            self._graph.outputs[at] = output
        self._graph.extend(self._take_built())

    def apply(self, rules: Sequence[Rule]) -> None:
        changed = True
        while changed:
            changed = False
            for node in self._graph:  # This visits the nodes that are inserted on the way, too.
                for value, rule in itertools.product(node.outputs, rules):
                    wanted = value.uses() and row(value) is not None and not node.domain
                    if wanted and (cheaper := rule(self, node, value)) is not None:
                        self._graph.insert_after(node, self._take_built())
                        value.replace_all_uses_with(cheaper)
                        self._prune(node)
                        changed = True

    def op(self, kind: str, *inputs: ir.Value | np.ndarray | None, **attributes: Any) -> ir.Value:
        """A new node's output, with its type and shape. Arrays become constants."""
        values = [self._constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        output = ir.Value(name=next(self._names))
        node = ir.node(kind, values, attributes, outputs=[output])
        named = {str(value.name): value for value in values if value is not None}
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(kind, self._opset),
            ir.to_proto(node),
            {name: ir.serde.serialize_value(value).type for name, value in named.items()},
            {
                name: onnx.numpy_helper.from_array(array)
                for name, value in named.items()
                if (array := constant(value)) is not None and array.dtype == np.int64
            },
        )[str(output.name)]
        output.type = ir.serde.deserialize_type_proto_for_type(inferred)
        output.shape = ir.serde.deserialize_type_proto_for_shape(inferred)
        self._built.append(node)
        return output

    def copy(self, node: ir.Node, *inputs: ir.Value | np.ndarray | None) -> ir.Value:
        """What `node` does, done to other inputs."""
        return self.op(node.op_type, *inputs, **node.attributes)

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if row(value) == tuple(shape):
            return value
        return self.op("Reshape", value, np.array([-1, *shape], np.int64))

    def scale(self, value: ir.Value, factor: np.ndarray | float) -> ir.Value:
        return self.op("Mul", value, np.asarray(factor, np.float32))

    def product(self, product: Product) -> ir.Value:
        last: ir.Value | np.ndarray | None = product.addend
        if product.bias.any():
            assert last is None
            last = product.bias.astype(np.float32)
        return self.op("Gemm", product.source, product.weight.astype(np.float32), last)

    def _constant(self, array: np.ndarray) -> ir.Value:
        tensor = ir.tensor(array.copy(order="C"), name=next(self._names))
        value = ir.val(tensor.name, tensor.dtype, array.shape, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def _take_built(self) -> list[ir.Node]:
        built, self._built = self._built, []
        return built

    def _prune(self, node: ir.Node | None) -> None:
        """Remove dead nodes at once, since rules ask whether a value has other uses."""
        if node is None or node.graph is None or any(value.uses() for value in node.outputs):
            return
        producers = node.predecessors()
        self._graph.remove(node, safe=True)
        for producer in producers:
            self._prune(producer)
