"""Phase 2: learn the belief p(φ(s) | history)."""

import math
from collections import deque

import torch

from believer.train.config import Config
from believer.train.experience import Replay, Streams
from believer.train.networks.model import Model
from believer.train.optimiser import Optimiser
from believer.train.phases.representation import COLLAPSED


class BeliefLearner:
    def __init__(self, model: Model, config: Config, generator: torch.Generator) -> None:
        self.agent, self.representation = model.agent, model.representation
        self.config, self.generator = config.belief, generator
        parameters = [*self.agent.history.parameters(), *self.agent.vae.parameters()]
        self.optimiser = Optimiser(parameters, config)
        self.frames_per_update = self.config.sequences * self.config.window
        self._centre: torch.Tensor | None = None
        self._errors: deque[torch.Tensor] = deque(maxlen=32)
        self._streams: dict[Replay, Streams] = {}

    def update(self, replay: Replay, rate: float) -> dict[str, torch.Tensor]:
        agent, config = self.agent, self.config
        if replay not in self._streams:
            sizes = (config.sequences, config.window, agent.history.memory_size)
            self._streams[replay] = Streams(replay, *sizes)
        streams = self._streams[replay]
        batch, shape = streams.read(self.generator)
        action = agent.actions.features(batch.previous_action)
        first = batch.first.reshape(shape)
        with self.optimiser.precision:
            with torch.no_grad():
                code = self.representation.code(batch.state)
            context, memory = agent.history(batch.observation, action, first, streams.memory)
            terms = agent.vae.losses(context, code, self.generator)
        streams.memory = memory.detach()
        # An oracle's actions give the state away, and no deployed agent's do.
        ordinary = ~batch.oracle
        means = {name: (term * ordinary).mean() for name, term in terms.items()}
        self.optimiser.step(means, {"reconstruction": 1, "kl": 1, "mean": config.mean}, rate)
        # One batch holds few episodes, so its own mean would be a better guess than any prior.
        self._centre = (
            code.mean(0) if self._centre is None else self._centre.lerp(code.mean(0), 0.05)
        )
        means["code_variance"] = ((code - self._centre).square().sum(1) * ordinary).mean()
        self._errors.append(torch.stack([means["mean"].detach(), means["code_variance"]]))
        return means

    def explained(self) -> float:
        """The share of the code's variance that the belief has lately explained; NaN if unknown."""
        if len(self._errors) < 8:
            return math.nan
        error, variance = torch.stack(list(self._errors)).mean(0).tolist()
        return 1 - error / variance if variance > COLLAPSED else math.nan
