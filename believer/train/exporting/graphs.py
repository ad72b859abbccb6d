"""The agent and its three parts as ONNX graphs, and the check that they agree with torch."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from believer.errors import BelieverError
from believer.spec import ACTING_MEMORY, NEXT_ACTING_MEMORY
from believer.train.agent.belief import CodeBelief
from believer.train.agent.network import AgentNetwork
from believer.train.agent.readout import StateReadout
from believer.train.calibration.fitting import Calibration
from believer.train.data.experience import Experience

if TYPE_CHECKING:
    import onnx

Named = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Runner = Callable[[Arrays], Arrays]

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
    """The agent's steps as functions of named tensors, with the names of believer.spec.

    The tensors have the types that training saw, and a graph's ends have the spaces' own.
    """

    def __init__(self, agent: AgentNetwork, calibration: Calibration | None = None) -> None:
        super().__init__()
        self.agent, self.interface = agent, agent.blueprint
        self.surprise = calibration.surprise if calibration else None
        widening = calibration.widening if calibration else None
        self.readout = StateReadout(agent, widening) if agent.estimator else None
        self.surprise_size = self.surprise.memory_size if self.surprise else 0
        self.memory_size = self.surprise_size + agent.memory_size
        self.observation = [field.name for field in self.interface.observation]
        self.dtypes = {field.name: field.dtype for field in self.interface.observation}
        self.dtypes |= dict.fromkeys(("previous_action", "action"), self.interface.action.dtype)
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
        return [named[name] for name in self.observation]

    def _history(self, named: Named) -> tuple[Tensor, Tensor, Tensor]:
        memory = named[ACTING_MEMORY if self.surprise else "memory"]
        return named["previous_action"], named["first"], memory

    def _apart(self, memory: Tensor) -> Named:
        sizes = [self.surprise_size, self.agent.memory_size]
        return dict(zip((SURPRISE_MEMORY, ACTING_MEMORY), memory.split(sizes, 1), strict=True))

    def _arrays(self, named: Named) -> Arrays:
        return {name: np.asarray(x.numpy(), self.dtypes.get(name)) for name, x in named.items()}

    def whole(self, named: Named) -> Named:
        """With a surprise, the memory comes and goes as two tensors; see `ends.join_memories`."""
        agent, observation = self.agent, self._observed(named)
        previous, first, memory = self._history(named)
        outputs = agent(observation, previous, first, memory, named["noise"], named.get("mask"))
        context = outputs.pop("context")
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
        return {"action": action}

    def replay(self, episodes: Experience, batch: int) -> Iterator[Named]:
        """Each step's inputs but the memory, for `batch` lanes of `episodes` [T, B]."""
        generator = torch.Generator().manual_seed(batch)
        lanes = torch.arange(batch) % episodes.first.shape[1]
        names = [*self.observation, "previous_action"]
        arrays = [*episodes.observation, episodes.previous_action]
        for step, first in enumerate(episodes.first):
            named = {name: array[step, lanes] for name, array in zip(names, arrays, strict=True)}
            named["first"] = first[lanes]
            named["noise"] = torch.randn(batch, self.agent.noise_size, generator=generator)
            if episodes.mask is not None:
                named["mask"] = episodes.mask[step, lanes]
            yield named

    @torch.no_grad()
    def trace(self, part: str, episodes: Experience) -> onnx.ModelProto:
        """The graph of `whole`, `remember`, `believe` or `act`."""
        from believer.train.exporting.ends import retype  # Training need not wait for onnx.
        from believer.train.exporting.tracing import graph_of

        example = next(self.replay(episodes, 3))  # A batch of 1 would be frozen into the graph.
        example["memory"] = torch.zeros(3, self.memory_size)
        example |= self._apart(example["memory"]) | self.remember(example)
        example |= self.believe(example)
        inputs = {name: example[name] for name in self.inputs[part]}
        graph = graph_of(getattr(self, part), inputs, is_ours=not self.agent.config.encoder)
        retype(graph, self.dtypes)
        return graph

    @torch.no_grad()
    def check(self, run: Runner, episodes: Experience) -> None:
        """Replay `episodes` through torch and through `run`, each carrying its own memory.

        torch's cost is per call, so it takes the lanes of all the batches at once.
        """
        ends = itertools.accumulate(BATCH_SIZES)
        batches = {
            size: slice(end - size, end) for size, end in zip(BATCH_SIZES, ends, strict=True)
        }
        ours = torch.zeros(sum(BATCH_SIZES), self.memory_size)
        theirs = {size: ours[lanes].numpy().copy() for size, lanes in batches.items()}
        differing: Counter[tuple[int, str]] = Counter()
        for step, named in enumerate(self.replay(episodes, len(ours))):
            outputs = self.whole(named | {"memory": ours} | self._apart(ours))
            if self.surprise:
                ours = torch.cat([outputs[NEXT_SURPRISE_MEMORY], outputs[NEXT_ACTING_MEMORY]], 1)
                outputs[SCORE] = self._score(ours)
            else:
                ours = outputs["next_memory"]
            inputs, expected = self._arrays(named), self._arrays(outputs)
            for size, lanes in batches.items():
                actual = run(_cut(inputs, lanes) | {"memory": theirs[size]})
                theirs[size] = actual["next_memory"]
                for name, wrong in self._compare(actual, _cut(expected, lanes)):
                    differing[size, name] += wrong
                    share = TIES.get(name, 0)
                    if differing[size, name] > share * (step + 1) * size + (share > 0 and size > 1):
                        raise ExportError(
                            f"the ONNX graph disagrees with torch on {name} at step {step} of a "
                            f"batch of {size}, so no model was written"
                        )

    def _score(self, memory: Tensor) -> Tensor:
        assert self.surprise
        return self.surprise.score(memory[:, : self.surprise_size][:, -len(self.surprise.rates) :])

    def _compare(self, actual: Arrays, expected: Arrays) -> Iterator[tuple[str, int]]:
        """Each output, and in how many rows it differs."""
        memory = actual["next_memory"]
        actual[NEXT_ACTING_MEMORY] = memory[:, self.surprise_size :]
        if self.surprise and "surprise" in actual:  # The three parts have none.
            # Where ordinary steps all score alike, rounding moves a score's level far.
            # So the scores are compared, and then the level of the graph's own.
            score = self._score(torch.from_numpy(memory))
            actual[SCORE], expected["surprise"] = score.numpy(), self.surprise.level(score).numpy()
        for name in actual.keys() & expected.keys():
            # A box of large integers is rounded from floats, and differs as they do.
            inexact = name == "action" and self.interface.action.kind == "box"
            yield name, _rows_that_differ(actual[name], expected[name], name, inexact)


def _cut(arrays: Arrays, lanes: slice) -> Arrays:
    return {name: array[lanes] for name, array in arrays.items()}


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
