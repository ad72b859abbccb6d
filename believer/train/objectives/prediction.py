"""The sequential VAE baseline, whose history model learns to predict observations and rewards."""

import torch
from torch import Tensor

from believer.train.agent.sequential_vae import SequentialVAE
from believer.train.data.experience import Experience
from believer.train.data.replay import Replay
from believer.train.data.rollout import Rollout
from believer.train.objectives.base import Metrics, Pretrained, Shared
from believer.train.objectives.optimiser import Optimiser
from believer.train.objectives.reading import HistoryReader


class Prediction(Pretrained):
    phase = "belief"
    optimiser: Optimiser

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        assert isinstance(self.agent.inference, SequentialVAE)
        self.vae, self.settings = self.agent.inference, self.config.belief
        self.reader = HistoryReader(self.agent, self.generator)
        parameters = [*self.agent.history.parameters(), *self.vae.parameters()]
        self.optimiser = Optimiser(parameters, self.config)
        self.extra_updates = self.settings.extra_updates

    def begin(self) -> float:
        return self.settings.updates

    def pretrain(self, replay: Replay, progress: float) -> Metrics:
        return self.update(replay, self.settings.rate * self.shared.decay(progress / 2))

    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        updates, terms = self.reader.updates_for(rollout.experience.first.numel()), {}
        for replay in self.shared.refits(updates, progress):
            terms = self.update(replay, self.settings.refit_rate * self.shared.decay(progress))
        return {f"belief/{name}": term for name, term in terms.items()}

    def _losses(self, batch: Experience, context: Tensor, shape: torch.Size) -> dict[str, Tensor]:
        agent = self.agent
        seen, action = agent.features(batch.observation), agent.actions.features(batch.action)
        flat = (context, seen, action, batch.reward, batch.first, batch.counted)
        sequences = [tensor.unflatten(0, shape) for tensor in flat]
        return self.vae.losses(*sequences, generator=self.generator)  # type: ignore[misc]

    @torch.no_grad()
    def errors(self, replay: Replay) -> Tensor:
        rows = [self._losses(*read) for read in self.reader.read_afresh(replay)]
        errors = torch.tensor([[row["reward"], row["next_observation"]] for row in rows]).mean(0)
        return errors / torch.tensor([1, max(self.agent.features.size, 1)])

    def update(self, replay: Replay, rate: float) -> Metrics:
        code = self.config.representation
        with self.optimiser.precision:
            means = self._losses(*self.reader.read(replay))
        # The state code's weights, so that the two ways to train a memory differ only in target.
        weights = {"kl": code.kl, "reward": code.reward, "observation": 1, "next_observation": 1}
        self.optimiser.step(means, weights, rate)
        return {**means}
