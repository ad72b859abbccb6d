"""CUDA graphs, for loops of small operations that take longer to launch than to run."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

MAX_SHAPES = 16  # Of one function. Each graph keeps its memory.

Function = Callable[..., tuple[Tensor, ...]]


def captured(function: Function) -> Function:
    """On a GPU, record `function` once for each set of shapes, and then replay it as one launch.

    It must take and give only tensors or None, change none of them, and need no gradient.
    """
    replays: dict[object, Function] = {}

    @functools.wraps(function)
    def call(*tensors: Tensor) -> tuple[Tensor, ...]:
        if not tensors[0].is_cuda:
            return function(*tensors)
        key = tuple(None if t is None else (t.shape, t.dtype, t.device) for t in tensors)
        if key not in replays and len(replays) < MAX_SHAPES:
            replays[key] = _record(function, _copies(tensors))
        return replays.get(key, function)(*tensors)

    return call


def _record(function: Function, inputs: tuple[Tensor, ...]) -> Function:
    function(*inputs)  # Libraries set themselves up on first use, which cannot be recorded.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        outputs = function(*inputs)

    def replay(*tensors: Tensor) -> tuple[Tensor, ...]:
        for own, tensor in zip(inputs, tensors, strict=True):
            if own is not None:
                own.copy_(tensor)
        graph.replay()
        return _copies(outputs)

    return replay


def _copies(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor if tensor is None else tensor.clone() for tensor in tensors)
