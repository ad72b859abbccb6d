"""`fold`: the same function as a traced graph, in fewer and cheaper operators.

A step of one lane pays for each operator, and a step of many pays for each pass over memory and for
each short row that onnxruntime broadcasts over. Matrix products are cheap in both, so the rules
move what they can into weights. Each rule is an identity of real arithmetic that knows nothing of
our networks: results agree up to rounding wherever the traced graph's are finite, and whatever no
rule recognises is left as it is.
"""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from believer.train.exporting.folding import arithmetic, images, layout, products
from believer.train.exporting.folding.editor import Editor

# Each stage runs until none of its rules applies. A later stage may undo what an earlier one needs.
STAGES = (
    (images.pool_halvings, images.delay_scale),
    (
        layout.merge_reshapes,
        layout.move_before_widening,
        layout.flatten_elementwise,
        layout.flatten_sum,
        layout.flatten_argmax,
        arithmetic.drop_neutral,
        arithmetic.drop_idle_clamp,
        arithmetic.recognise_tanh,
        products.absorb_scaling,
        products.absorb_sum,
        products.absorb_selection,
        products.absorb_inputs,
    ),
    (products.read_wide_input_in_place, layout.gather_whole_rows),
)


def fold(graph: onnx.ModelProto) -> onnx.ModelProto:
    """A faster graph with the same inputs, outputs and metadata. `graph` is left as it is."""
    model = ir.from_proto(onnx.shape_inference.infer_shapes(graph))
    editor = Editor(model)
    for rules in STAGES:
        editor.apply(rules)
    tidy = ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.DeduplicateInitializersPass(size_limit=2**16),
        common.CommonSubexpressionEliminationPass(),
        common.IdentityEliminationPass(),
        common.NameFixPass(),
    )
    return ir.to_proto(tidy(model).model)
