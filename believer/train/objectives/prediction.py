"""The sequential VAE baseline, whose history model learns to predict observations and rewards."""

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

    def prepare(self, sample: Experience) -> None:
        self.vae.reward_std.fill_(sample.reward.std().item() or 1)

    def begin(self) -> float:
        return self.settings.updates

    def pretrain(self, replay: Replay, progress: float) -> Metrics:
        return self.update(replay, self.settings.rate * self.shared.decay(progress / 2))

    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        updates, terms = self.reader.updates_for(rollout.experience.first.numel()), {}
        for replay in self.shared.refits(updates, progress):
            terms = self.update(replay, self.settings.refit_rate * self.shared.decay(progress))
        return {f"belief/{name}": term for name, term in terms.items()}

    def update(self, replay: Replay, rate: float) -> Metrics:
        agent, code = self.agent, self.config.representation
        with self.optimiser.precision:
            batch, context, shape = self.reader.read(replay)
            seen, action = agent.features(batch.observation), agent.actions.features(batch.action)
            flat = (context, seen, action, batch.reward, batch.first, batch.counted)
            sequences = [tensor.unflatten(0, shape) for tensor in flat]
            means = self.vae.losses(*sequences, generator=self.generator)  # type: ignore[misc]
        # The state code's weights, so that the two ways to train a memory differ only in target.
        weights = {"kl": code.kl, "reward": code.reward, "observation": 1, "next_observation": 1}
        self.optimiser.step(means, weights, rate)
        return {**means}
