"""The agent and its three parts as ONNX graphs, and the check that they agree with torch."""

import contextlib
import io
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from believer.errors import BelieverError
from believer.spec import ACTING_MEMORY, NEXT_ACTING_MEMORY
from believer.train.agent.belief import CodeBelief
from believer.train.agent.network import AgentNetwork
from believer.train.agent.readout import StateReadout
from believer.train.calibration.fitting import Calibration
from believer.train.data.experience import Experience

Named = dict[str, Tensor]
Part = Callable[[Named], Named]
Runner = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]

OPSET = 18
BATCH_SIZES = (1, 3, 32)
TOLERANCE = 1e-3
TIES = {"action": 0.001}  # The share of rows in which rounding may break a near tie either way.
SCORE = "the surprise's score"
SCORE_TOLERANCE = 0.05  # It magnifies the errors of a sharp forecast, and their rounding too.
SURPRISE_MEMORY, NEXT_SURPRISE_MEMORY = "surprise_memory", "next_surprise_memory"
BELIEF = ("belief_samples", "belief_weights", "belief_variance")


class ExportError(BelieverError):
    """The agent cannot be written as a graph that computes what torch does."""


class Wiring(nn.Module):
    """The agent's steps as functions of named tensors, with the names of believer.spec."""

    def __init__(self, agent: AgentNetwork, calibration: Calibration | None = None) -> None:
        super().__init__()
        self.agent, self.interface = agent, agent.blueprint
        self.surprise = calibration.surprise if calibration else None
        widening = calibration.widening if calibration else None
        self.readout = StateReadout(agent, widening) if agent.estimator else None
        self.surprise_size = self.surprise.memory_size if self.surprise else 0
        self.memory_size = self.surprise_size + agent.memory_size
        self.observation = [field.name for field in self.interface.observation]
        mask = ["mask"] * self.interface.masked
        self.beside = ["belief_beside"] * bool(agent.beside_size)
        stepping = [*self.observation, "previous_action", "first"]
        memories = [SURPRISE_MEMORY, ACTING_MEMORY] if self.surprise else ["memory"]
        self.inputs = {
            "whole": [*stepping, *memories, "noise", *mask],
            "remember": [*stepping, "memory"],
            "believe": ["context", "noise"],
            "act": [*self.observation, *BELIEF, *self.beside, "next_memory", "noise", *mask],
        }

    def _observed(self, named: Named) -> list[Tensor]:
        return [_widen(named[name]) for name in self.observation]

    def _history(self, named: Named) -> tuple[Tensor, Tensor, Tensor]:
        memory = named[ACTING_MEMORY if self.surprise else "memory"]
        return named["previous_action"], named["first"], memory

    def _apart(self, memory: Tensor) -> Named:
        sizes = [self.surprise_size, self.agent.memory_size]
        return dict(zip((SURPRISE_MEMORY, ACTING_MEMORY), memory.split(sizes, 1), strict=True))

    def _typed(self, action: Tensor) -> Tensor:
        return action.to(getattr(torch, self.interface.action.dtype))

    def whole(self, named: Named) -> Named:
        """With a surprise, the memory comes and goes as two tensors; see `join_memories`."""
        agent, observation = self.agent, self._observed(named)
        previous, first, memory = self._history(named)
        outputs = agent(observation, previous, first, memory, named["noise"], named.get("mask"))
        outputs["action"], context = self._typed(outputs["action"]), outputs.pop("context")
        if self.readout:
            outputs |= self.readout(observation, context[:, : agent.history.context_size])
        if self.surprise:
            given = (agent.actions.features(previous), first, memory, named[SURPRISE_MEMORY])
            outputs["surprise"], outputs[NEXT_SURPRISE_MEMORY] = self.surprise(observation, *given)
            outputs[NEXT_ACTING_MEMORY] = outputs.pop("next_memory")
        return outputs

    def remember(self, named: Named) -> Named:
        """The parts have no surprise, and hand its memory on as it is."""
        named = named | self._apart(named["memory"])
        context, memory = self.agent.remember(self._observed(named), *self._history(named))
        if self.surprise:
            memory = torch.cat([named[SURPRISE_MEMORY], memory], 1)
        return {"context": context, "next_memory": memory}

    def believe(self, named: Named) -> Named:
        belief = self.agent.believe(named["context"], named["noise"])
        beside = {name: self.agent.beside(named["context"]) for name in self.beside}
        return dict(zip(BELIEF, belief, strict=True)) | beside

    def act(self, named: Named) -> Named:
        belief = CodeBelief(*(named[name] for name in BELIEF))
        clock, noise = self.agent.clock(named["next_memory"]), named["noise"]
        beside, mask = named.get("belief_beside", clock[:, :0]), named.get("mask")
        action = self.agent.act(self._observed(named), belief, beside, clock, noise, mask)
        return {"action": self._typed(action)}

    def replay(self, episodes: Experience, batch: int) -> Iterator[Named]:
        """Each step's inputs but the memory, for `batch` lanes of `episodes` [T, B]."""
        generator = torch.Generator().manual_seed(batch)
        lanes = torch.arange(batch) % episodes.first.shape[1]
        fields = [*self.interface.observation, self.interface.action]
        names = [*self.observation, "previous_action"]
        arrays = [*episodes.observation, episodes.previous_action]
        for step, first in enumerate(episodes.first):
            named = {
                name: array[step, lanes].to(getattr(torch, field.dtype))
                for name, field, array in zip(names, fields, arrays, strict=True)
            }
            named["first"] = first[lanes]
            named["noise"] = torch.randn(batch, self.agent.noise_size, generator=generator)
            if episodes.mask is not None:
                named["mask"] = episodes.mask[step, lanes]
            yield named

    @torch.no_grad()
    def trace(self, part: str, episodes: Experience) -> onnx.ModelProto:
        """The graph of `whole`, `remember`, `believe` or `act`."""
        example = next(self.replay(episodes, 3))  # A batch of 1 would be frozen into the graph.
        example["memory"] = torch.zeros(3, self.memory_size)
        example |= self._apart(example["memory"]) | self.remember(example)
        example |= self.believe(example)
        names, step = self.inputs[part], getattr(self, part)
        batch = torch.export.Dim("batch")
        try:
            with _quietly():
                program = torch.onnx.export(
                    _Positional(self, step, names).eval(),
                    ([example[name].clone() for name in names],),
                    input_names=names,
                    output_names=list(step(example)),
                    dynamic_shapes=([{0: batch} for _ in names],),
                    opset_version=OPSET,
                    dynamo=True,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise ExportError(f"the agent cannot be exported to ONNX: {cause}") from error
        assert program is not None
        return _without_provenance(program.model_proto)

    @torch.no_grad()
    def check(self, run: Runner, episodes: Experience) -> None:
        """Replay `episodes` through torch and through `run`, each carrying its own memory."""
        for batch in BATCH_SIZES:
            ours = torch.zeros(batch, self.memory_size)
            theirs = ours.numpy().copy()
            differing: Counter[str] = Counter()
            for step, named in enumerate(self.replay(episodes, batch)):
                expected = self.whole(named | {"memory": ours} | self._apart(ours))
                feeds = {name: tensor.numpy() for name, tensor in named.items()}
                actual = run(feeds | {"memory": theirs})
                theirs = actual["next_memory"]
                if self.surprise:
                    ours = torch.cat(
                        [expected[NEXT_SURPRISE_MEMORY], expected[NEXT_ACTING_MEMORY]], 1
                    )
                    actual[NEXT_ACTING_MEMORY] = theirs[:, self.surprise_size :]
                    # Where ordinary steps all score alike, rounding moves a score's level far.
                    # So the scores are compared, and then the level of the graph's own.
                    means = slice(self.surprise_size - len(self.surprise.rates), self.surprise_size)
                    score = self.surprise.score(torch.from_numpy(theirs[:, means]))
                    actual[SCORE], expected[SCORE] = (
                        score.numpy(),
                        self.surprise.score(ours[:, means]),
                    )
                    expected["surprise"] = self.surprise.level(score)
                else:
                    ours = expected["next_memory"]
                for name in actual.keys() & expected.keys():
                    # A box of large integers is rounded from floats, and differs as they do.
                    inexact = name == "action" and self.interface.action.kind == "box"
                    wrong = _rows_that_differ(actual[name], expected[name].numpy(), name, inexact)
                    differing[name] += wrong
                    share = TIES.get(name, 0)
                    if differing[name] > share * (step + 1) * batch + (share > 0 and batch > 1):
                        raise ExportError(
                            f"the ONNX graph disagrees with torch on {name} at step {step} of a "
                            f"batch of {batch}, so no model was written"
                        )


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


class _Positional(nn.Module):
    def __init__(self, wiring: Wiring, step: Part, names: Sequence[str]) -> None:
        super().__init__()
        self.wiring, self.step, self.names = wiring, step, names

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.step(dict(zip(self.names, tensors, strict=True))).values())


def _widen(tensor: Tensor) -> Tensor:
    """The type that training saw; see `to_tensor`."""
    return tensor.long() if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64) else tensor


def _rows_that_differ(actual: np.ndarray, expected: np.ndarray, name: str, inexact: bool) -> int:
    if actual.shape != expected.shape:
        return len(expected)
    tolerance = TOLERANCE * np.abs(expected).max() if inexact else 0.0
    if name == SCORE:
        tolerance = SCORE_TOLERANCE * (1 + np.abs(expected))
    elif expected.dtype.kind == "f":
        tolerance = max(TOLERANCE, 2 * np.finfo(expected.dtype).eps) * (1 + np.abs(expected).max())
    close = np.abs(actual.astype(np.float64) - expected) <= tolerance
    return int((~close).reshape(len(close), -1).any(1).sum())


def _without_provenance(graph: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes source paths on every node, and a model must not carry those away."""
    body = graph.graph
    for item in (body, *body.node, *body.input, *body.output, *body.initializer, *body.value_info):
        item.ClearField("metadata_props")
    return graph


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)
