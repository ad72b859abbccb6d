"""The parts of a stored percept that returns train, computed again so that gradients reach them."""

import torch
from torch import Tensor, nn

from believer.train.data.experience import Experience
from believer.train.data.rollout import Percept
from believer.train.networks.bundle import Networks


class Recall:
    def __init__(self, networks: Networks) -> None:
        self.agent, self.read_state = networks.agent, networks.critic.read_state
        self.history = self.agent.trained_by_returns
        self.encoder_learns = _has_weights(self.agent.policy.encoder)

    def inputs(self, percept: Percept) -> Tensor:
        """What the actor and the critic both read."""
        return self.agent.policy(percept.encoded, percept.belief, percept.clock, percept.beside)

    def __call__(
        self, drawn: Tensor, played: Experience, percepts: Percept, encode: bool
    ) -> Percept:
        """The percepts at `drawn` [L, N]. Sequences go through the history model again."""
        agent, rows = self.agent, drawn.flatten()
        percept = percepts.select(rows)
        if self.history and percepts.memory is not None:
            frames = played.select(rows)
            action, first = agent.actions.features(frames.previous_action), played.first[drawn]
            context, _ = self.history(frames.observation, action, first, percepts.memory[drawn[0]])
            if self.history is agent.history:
                percept.belief = context
            else:
                percept.beside = torch.cat([percept.beside[:, : -context.shape[1]], context], 1)
        if encode and self.encoder_learns:
            percept.encoded = agent.policy.encoder([part[rows] for part in played.observation])
        if encode and self.read_state and _has_weights(self.read_state):
            percept.privileged = self.read_state([part[rows] for part in played.state])
        return percept


def shuffled(columns: int, batches: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """One epoch: the numbers below `columns`, dealt at random into at most so many `batches`."""
    order = torch.randperm(columns, generator=generator, device=generator.device)
    return order.tensor_split(min(batches, columns))


def _has_weights(module: nn.Module) -> bool:
    return any(True for _ in module.parameters())
