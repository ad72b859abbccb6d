"""The parts of a stored percept that returns train, computed again so that gradients reach them."""

import torch
from torch import Tensor, nn

from believer.train.data.experience import Experience
from believer.train.data.rollout import Percept
from believer.train.networks.bundle import Networks


class Recall:
    def __init__(self, networks: Networks) -> None:
        self.agent, reader = networks.agent, networks.critic.read_state
        self.read_state = reader if reader and _has_weights(reader) else None
        self.history = self.agent.trained_by_returns
        self.encoder_learns = _has_weights(self.agent.policy.encoder)

    def __call__(
        self, drawn: Tensor, played: Experience, percepts: Percept, encode: bool
    ) -> Percept:
        """The percepts at `drawn` [L, N]. Sequences go through the history model again."""
        agent, rows = self.agent, drawn.flatten()
        percept = percepts.select(rows)
        if self.history and percepts.memory is not None:
            frames = played.select(rows)
            action, first = agent.past(frames.previous_action), played.first[drawn]
            context, _ = self.history(frames.observation, action, first, percepts.memory[drawn[0]])
            if self.history is agent.history:
                percept.belief = context
            else:
                percept.beside = torch.cat([percept.beside[:, : -context.shape[1]], context], 1)
        if encode and self.encoder_learns:
            percept.encoded = agent.policy.encoder([part[rows] for part in played.observation])
        if encode and self.read_state:
            percept.privileged = self.read_state([part[rows] for part in played.state])
        return percept


def shuffled(grid: Tensor, batches: int, epochs: int, generator: torch.Generator) -> list[Tensor]:
    """The numbers of the `grid`'s columns, dealt anew in each epoch into at most `batches`."""
    columns = grid.shape[1]
    orders = [
        torch.randperm(columns, generator=generator, device=grid.device) for _ in range(epochs)
    ]
    return [batch for order in orders for batch in order.tensor_split(min(batches, columns))]


def _has_weights(module: nn.Module) -> bool:
    return any(True for _ in module.parameters())
