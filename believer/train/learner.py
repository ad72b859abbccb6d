"""The three phases' learners together: pretraining, on-policy updates, and repairs."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from believer.train import screening
from believer.train.budget import Budget, Phase
from believer.train.config import Config
from believer.train.experience import Experience, Replay
from believer.train.networks.model import Model
from believer.train.optimiser import Optimiser
from believer.train.phases.belief import BeliefLearner
from believer.train.phases.policy import PolicyLearner
from believer.train.phases.representation import RepresentationLearner
from believer.train.rollout import Rollout

Metrics = dict[str, Tensor | float]
MAX_REPAIRS = 2  # Of each kind. Some tasks do hide nothing, or give nothing away.
SCREENED = 8192  # Frames searched for noise.
ADAPTATION = 0.05  # How far input statistics move towards one rollout's.


class Learner:
    def __init__(
        self, model: Model, config: Config, budget: Budget, generator: torch.Generator
    ) -> None:
        self.model, self.config, self.budget, self.generator = model, config, budget, generator
        self.position = budget.position
        self.policy = PolicyLearner(model, config, generator)
        self.optimisers: dict[str, Optimiser] = {"policy": self.policy.optimiser}
        if model.agent.believes:
            self.representation = RepresentationLearner(model, config, generator)
            self.belief = BeliefLearner(model, config, generator)
            self.optimisers["representation"] = self.representation.optimiser
            self.optimisers["belief"] = self.belief.optimiser
        self.replay: Replay | None = None
        self.logged: Replay | None = None  # The user's dataset.

    @torch.no_grad()
    def prepare(self, sample: Experience, play: Replay) -> None:
        """Read what can be read from a `sample` of frames and from random `play` directly."""
        agent = self.model.agent
        if agent.believes:
            self.representation.prepare(sample)
        if self.config.inputs.quieten_noise and len(play) >= SCREENED:
            batch, _ = play.transitions(SCREENED, self.generator)
            context = [agent.features(batch.observation), agent.actions.features(batch.action)]
            if agent.believes:
                context.append(self.model.representation.read_hidden(batch.next_state))
            shown = agent.features(batch.next_observation)
            agent.features.gain[:] = screening.noise_gains(shown, torch.cat(context, 1))

    def remember(self, experience: Experience) -> Replay:
        if self.replay is None:
            self.replay = Replay(experience, self.config.belief.replay)
        else:
            self.replay.add(experience)
        return self.replay

    def source(self, update: int, logged_share: float) -> Replay:
        """Where an update reads from: the dataset for its share of them, else the replay."""
        assert self.replay is not None
        return self.logged if self.logged and _due(update, logged_share) else self.replay

    def decay(self, progress: float) -> float:
        """The share of a learning rate that is left: all at first, then falling to nothing."""
        return min(1, 0.01 + 1.5 * (1 - progress)) if self.config.anneal else 1

    def _pretraining(self, updates: float) -> Iterator[tuple[float, Replay]]:
        position, progress_of = self.position, self.budget.phase_progress
        while updates and (progress := progress_of(position.updates, updates)) < 1:
            position.updates += 1
            yield progress, self.source(position.updates, 0.9)

    def learn_representation(self) -> Iterator[tuple[float, Metrics]]:
        config = self.config.representation
        frames = len(self.logged or self.source(0, 0))
        updates = config.updates if config.epochs is None else config.epochs * frames / config.batch
        for progress, replay in self._pretraining(updates):
            ramp = min(1, progress / config.kl_ramp) if config.kl_ramp else 1
            rate = config.rate * self.decay(progress)
            yield progress, {**self.representation.update(replay, rate, ramp * self.kl_share())}

    def learn_belief(self) -> Iterator[tuple[float, Metrics]]:
        config = self.config.belief
        if not (self.position.updates or self.position.belief_repairs):
            self.model.agent.vae.start_from(self.representation.codes(self.source(1, 1)))
        for progress, replay in self._pretraining(config.updates * 2**self.position.belief_repairs):
            yield progress, {**self.belief.update(replay, config.rate * self.decay(progress / 2))}

    def repair(self, phases: tuple[Phase, ...]) -> str | None:
        """If one of `phases` has failed silently, go back to it, and say why."""
        position = self.position
        if not (self.config.repair and self.model.agent.believes):
            return None
        may_repair_code = "representation" in phases and position.code_repairs < MAX_REPAIRS
        if may_repair_code and self.representation.collapsed(self.source(1, 1)):
            position.code_repairs += 1
            position.belief_repairs = 0
            self.representation.start_over()
            self.budget.begin("representation")
            return "The state code has collapsed; learning it again with a looser bottleneck."
        if (
            "belief" in phases
            and position.belief_repairs < MAX_REPAIRS
            and self.belief.explained() < 0.01
        ):
            position.belief_repairs += 1
            self.budget.begin("belief")
            return "The belief knows no more than its prior; training it for longer."
        return None

    def kl_share(self) -> float:
        """Each repair of a collapsed code loosens the bottleneck tenfold."""
        return 0.1**self.position.code_repairs

    def oracle_share(self, progress: float) -> float:
        return self.config.policy.oracle * self._guidance(progress)

    def _guidance(self, progress: float) -> float:
        """How much is left of the oracle and the information bonus."""
        return max(0, 1 - progress / self.config.policy.guide_until) * self.model.agent.believes

    def learn_from(self, rollout: Rollout, progress: float) -> Metrics:
        config, decay = self.config, self.decay(progress)
        if self.model.agent.believes:
            self.remember(rollout.experience)
        entropy = config.policy.entropy * (max(0, 1 - progress / 0.8) if config.anneal else 1)
        information = config.policy.information * self._guidance(progress)
        if information:
            information /= self.representation.codes(self.source(0, 0)).var(0).sum().item() + 0.1
        metrics: Metrics = {
            **self.policy.update(rollout, config.policy.rate * decay, entropy, information)
        }
        if config.anneal:
            self.model.agent.actions.limit_noise(progress)
        self.position.updates += 1
        if config.inputs.standardise:
            self._adapt(rollout.experience.flatten(), ADAPTATION * decay)
        if self.model.agent.believes:
            metrics |= self._refit(rollout.experience.first.numel(), progress)
        return metrics

    def _adapt(self, played: Experience, rate: float) -> None:
        rows = torch.randperm(
            len(played.first), generator=self.generator, device=played.first.device
        )
        sample = played.select(rows[:512])
        self.model.agent.features.adapt(sample.observation, rate)
        if self.model.agent.believes and self.config.representation.refit:
            self.model.representation.features.adapt(sample.state, rate)
            self.representation.follow_rewards(played, rate)
            if self.position.updates % 32 == 0:
                self.representation.uncover(played)

    def _refit(self, frames: int, progress: float) -> Metrics:
        """Let the code and the belief follow what the policy now reaches."""
        metrics: Metrics = {}
        decay, logged_share = self.decay(progress), 0.25 * (1 - progress)
        config = self.config.representation
        for update in self._turns(config.refit * frames / config.batch):
            # The code settles before the rest, which have to follow it.
            rate = config.refit_rate * decay**2
            terms = self.representation.update(
                self.source(update, logged_share), rate, self.kl_share()
            )
            metrics |= {f"representation/{name}": term for name, term in terms.items()}
        belief = self.config.belief
        if self.config.anneal and (explained := self.belief.explained()) > 0.9:
            # Most of a nearly exact belief's error comes from the updates themselves.
            decay *= max(0.15, (10 * (1 - explained)) ** 0.5)
        for update in self._turns(belief.refit * frames / self.belief.frames_per_update):
            terms = self.belief.update(self.source(update, logged_share), belief.refit_rate * decay)
            metrics |= {f"belief/{name}": term for name, term in terms.items()}
        return metrics

    def _turns(self, per_rollout: float) -> range:
        """The numbers of this rollout's updates, when there are `per_rollout` on average."""
        done = self.position.updates
        return range(math.floor((done - 1) * per_rollout), math.floor(done * per_rollout))


def _due(update: int, share: float) -> bool:
    return math.floor(update * share) > math.floor((update - 1) * share)
