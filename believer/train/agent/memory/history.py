"""History models: observations and actions so far, as a context for a belief or a policy."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from believer.train.agent.encoders import MLP
from believer.train.agent.memory.attention import Attention
from believer.train.agent.memory.gru import GRU
from believer.train.config.schema import BeliefConfig


class History(nn.Module):
    context: MLP
    memory_size: int

    def __init__(
        self, encoder: nn.Module, encoded: int, actions: int, config: BeliefConfig
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.embed = MLP(encoded + actions + 1, [config.embedding])

    @property
    def context_size(self) -> int:
        return self.context.size

    def forward(
        self, observation: list[Tensor], action: Tensor, first: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take one step (`first` [B]) or a sequence (`first` [T, B]); N is B or T * B.

        observation: [N, *shape] each; action: [N, A], the previous action's features;
        memory: [B, M]. Returns the context [N, C] and the memory after the last step.
        """
        begins = first.reshape(-1, 1)
        step = [self.encoder(observation), action.masked_fill(begins, 0), begins.float()]
        embedded = self.embed(torch.cat(step, 1))
        recalled, memory = self.recall(embedded, first, memory)
        return self.context(torch.cat([recalled, embedded], 1)), memory

    def recall(self, embedded: Tensor, first: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class Recurrent(History):
    """Stacked GRUs, whose outputs are summed, and attention beside them if it is asked for."""

    def __init__(
        self, encoder: nn.Module, encoded: int, actions: int, config: BeliefConfig
    ) -> None:
        super().__init__(encoder, encoded, actions, config)
        inputs = [config.embedding] + [config.memory] * (config.memory_layers - 1)
        self.layers = nn.ModuleList(GRU(size, config.memory) for size in inputs)
        self.sizes, recalled = [config.memory] * config.memory_layers, config.memory
        self.attention = None
        if config.attention:
            self.attention = Attention(config.memory + config.embedding, config.attention)
            self.sizes.append(self.attention.memory_size)
            recalled += self.attention.size
        self.context = MLP(recalled + config.embedding, config.context)
        self.memory_size = sum(self.sizes)

    def recall(self, embedded: Tensor, first: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [embedded.unflatten(0, first.shape) if first.ndim == 2 else embedded]
        memories = memory.split(self.sizes, 1)
        for layer, own in zip(self.layers, memories, strict=False):
            outputs.append(layer(outputs[-1], own, first))
        last = [output[-1] if first.ndim == 2 else output for output in outputs[1:]]
        recalled = sum(outputs[2:], outputs[1])
        if self.attention:
            read, kept = self.attention(torch.cat([recalled, outputs[0]], -1), memories[-1], first)
            recalled, last = torch.cat([recalled, read], -1), [*last, kept]
        return recalled.flatten(0, -2), torch.cat(last, 1)


class FrameStack(History):
    """The embeddings of the steps just before this one, and zeros before an episode's start."""

    def __init__(
        self, encoder: nn.Module, encoded: int, actions: int, config: BeliefConfig
    ) -> None:
        super().__init__(encoder, encoded, actions, config)
        self.memory_size = (config.stack - 1) * config.embedding
        self.context = MLP(config.stack * config.embedding, config.context)

    def recall(self, embedded: Tensor, first: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        is_sequence, recalled = first.ndim == 2, []
        steps = embedded.chunk(len(first)) if is_sequence else [embedded]
        for step, begins in zip(steps, first if is_sequence else [first], strict=True):
            recalled.append(memory.masked_fill(begins[:, None], 0))
            memory = torch.cat([step, recalled[-1][:, : -step.shape[1]]], 1)
        return torch.cat(recalled), memory


class NoHistory(nn.Module):
    memory_size = context_size = 0

    def forward(
        self, observation: list[Tensor], action: Tensor, first: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        return (memory.repeat(len(first), 1) if first.ndim == 2 else memory), memory


def make_history(
    kind: str, make_encoder: Callable[[int], Any], actions: int, config: BeliefConfig
) -> History | NoHistory:
    if kind == "none":
        return NoHistory()
    encoder = make_encoder(config.image_size)
    return {"gru": Recurrent, "frames": FrameStack}[kind](encoder, encoder.size, actions, config)
