"""The history model: observations and actions so far, as a context for the belief."""

import torch
from torch import Tensor, nn

from believer.train.config import BeliefConfig
from believer.train.networks.encoders import MLP
from believer.train.networks.gru import GRU


class History(nn.Module):
    """Stacked GRUs, whose summed outputs join the embedded step to form the context."""

    def __init__(
        self, encoder: nn.Module, encoded: int, actions: int, config: BeliefConfig
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.embed = MLP(encoded + actions + 1, [config.embedding])
        inputs = [config.embedding] + [config.memory] * (config.memory_layers - 1)
        self.layers = nn.ModuleList(GRU(size, config.memory) for size in inputs)
        self.context = MLP(config.memory + config.embedding, config.context)
        self.memory_size = config.memory * config.memory_layers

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
        outputs = [embedded.unflatten(0, first.shape) if first.ndim == 2 else embedded]
        for layer, own in zip(self.layers, memory.chunk(len(self.layers), 1), strict=True):
            outputs.append(layer(outputs[-1], own, first))
        summed = sum(outputs[2:], outputs[1]).flatten(0, -2)
        last = [output[-1] if first.ndim == 2 else output for output in outputs[1:]]
        return self.context(torch.cat([summed, embedded], 1)), torch.cat(last, 1)
