"""A function of named tensors as an ONNX graph. Its inputs and outputs begin with the batch."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from believer.train.exporting.graphs import ExportError, Named
from believer.train.exporting.settling import BATCH, settle

Step = Callable[[Named], Named]

OPSET = 18


def graph_of(step: Step, example: Named, is_ours: bool) -> onnx.ModelProto:
    """`step` is a method of a module, and the `example` of its inputs has three rows.

    TorchScript's tracer is ten times as fast as torch.export, and spares importing the compiler.
    It cannot see a branch on a tensor's values, so it is not for a user's code. It is also
    deprecated, so export must not depend on it.
    """
    outputs = list(step(example))
    with _quietly():
        if is_ours:
            with contextlib.suppress(Exception):
                return _by_tracer(step, example, outputs)
        return _by_compiler(step, example, outputs)


def _by_tracer(step: Step, example: Named, outputs: Sequence[str]) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    torch.onnx.export(
        _Positional(step, list(example), _Respelling),
        ([tensor.clone() for tensor in example.values()],),
        file,
        input_names=list(example),
        output_names=outputs,
        dynamic_axes={name: {0: BATCH} for name in example},
        opset_version=OPSET,
        dynamo=False,
        do_constant_folding=False,
    )
    feeds = {name: tensor.numpy() for name, tensor in example.items()}
    return settle(onnx.load_from_string(file.getvalue()), feeds)


def _by_compiler(step: Step, example: Named, outputs: Sequence[str]) -> onnx.ModelProto:
    batch = torch.export.Dim(BATCH)
    try:
        program = torch.onnx.export(
            _Positional(step, list(example), contextlib.nullcontext),
            ([tensor.clone() for tensor in example.values()],),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=([{0: batch} for _ in example],),
            opset_version=OPSET,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ExportError(f"the agent cannot be exported to ONNX: {cause}") from error
    assert program is not None
    # It notes source paths on every node, and a model must not carry those away.
    body = (model := program.model_proto).graph
    for item in (body, *body.node, *body.input, *body.output, *body.initializer, *body.value_info):
        item.ClearField("metadata_props")
    return model


class _Positional(nn.Module):
    def __init__(self, step: Any, names: Sequence[str], mode: Callable[[], Any]) -> None:
        super().__init__()
        self.owner, self.step, self.names, self.mode = step.__self__, step, names, mode
        self.eval()

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        with self.mode():
            return tuple(self.step(dict(zip(self.names, tensors, strict=True))).values())


class _Respelling(TorchFunctionMode):
    """The tracer has no `diff`, and takes the batch for a constant after `unflatten`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.diff and not kwargs:
            (values,) = args
            return values[..., 1:] - values[..., :-1]
        if func is Tensor.unflatten:
            values, axis, sizes = args
            axis, shape = axis % values.ndim, values.shape
            return values.reshape(*shape[:axis], *sizes, *shape[axis + 1 :])
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)
