"""The replay algorithm: an actor and a critic of actions, learning from all that was played."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from believer.train.agent.actions import Gaussian
from believer.train.data.experience import Experience
from believer.train.data.replay import Replay
from believer.train.data.rollout import Percept, Rollout
from believer.train.networks.action_critic import ActionCritic
from believer.train.objectives import estimators
from believer.train.objectives.base import Metrics, Objective, Shared
from believer.train.objectives.optimiser import Optimiser
from believer.train.objectives.recall import Recall, shuffled
from believer.train.objectives.sequences import Sequences

BATCHES, EPOCHS = 6, 2  # In each draw of sequences, whose targets are computed together.
WARM_UP = 100  # Updates of a new critic, before the actor follows it.
EXPLORE_UNTIL, LEAST_VARIETY = 0.8, 0.005
TEMPERATURE_PACE, TEMPERATURES = 0.5, (1e-4, 1.0)


class Lesson(NamedTuple):
    """Drawn frames, all flattened from [T, N], and what each one's action is worth."""

    played: Experience
    percepts: Percept
    action: Tensor  # Its features.
    target: Tensor
    counted: Tensor
    grid: Tensor  # What minibatches are columns of.


class OffPolicy(Objective):
    optimiser: Optimiser
    reads_replay = True

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        assert isinstance(self.networks.critic, ActionCritic)
        self.critic, self.settings = self.networks.critic, self.config.replay
        self.policy, self.actions = self.agent.policy, self.agent.actions
        self.recall = Recall(self.networks)
        modules = filter(None, [self.policy, self.critic, self.recall.history])
        self.optimiser = Optimiser(nn.ModuleList(modules).parameters(), self.config)
        self._sequences: dict[Replay, Sequences] = {}

    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        settings, late = self.settings, progress * self.config.anneal
        for box in (part for part in self.actions.modules() if isinstance(part, Gaussian)):
            box.log_std.data.fill_(math.log(settings.noise))
        self.actions.limit_noise(late)
        variety = max(settings.variety * (1 - late / EXPLORE_UNTIL), LEAST_VARIETY)
        rate, metrics = settings.rate * self.shared.decay(progress), {}
        frames = settings.reuse * rollout.experience.first.numel()
        draws = frames / (EPOCHS * BATCHES * settings.batch)
        for replay in self.shared.refits(draws, progress):
            if replay not in self._sequences:
                self._sequences[replay] = Sequences(replay, self.agent, settings.window)
            if self._sequences[replay].marks():
                with self.optimiser.precision:
                    lesson, played_variety = self._draw(self._sequences[replay])
                metrics = self._update(lesson, rate) | self._temper(played_variety, variety)
        return metrics

    def _noise(self, count: int, size: int) -> Tensor:
        return torch.randn(count, size, generator=self.generator, device=self.generator.device)

    def _choice(self, parameters: Tensor, mask: Tensor | None, played: Tensor) -> Tensor:
        """What today's policy would do. A dataset has no masks, so there its choices stand."""
        noise = self._noise(len(parameters), self.actions.noise_size)
        action = self.actions.relaxed(parameters, mask, noise)
        if mask is None and self.agent.blueprint.masked:
            return action.index_copy(1, self.critic.choices, played[:, self.critic.choices])
        return action

    def _entropy(self, action: Tensor) -> Tensor:
        chances = action[:, self.critic.choices]
        return -(chances * chances.clamp_min(1e-12).log()).sum(1)

    @torch.no_grad()
    def _draw(self, sequences: Sequences) -> tuple[Lesson, Tensor]:
        """A lesson, and the policy's entropy on it as a share of random play's."""
        critic = self.critic
        frames, memory = sequences.draw(BATCHES * self.settings.batch, self.generator)
        played, shape = frames.flatten(), frames.first.shape
        noise = self._noise(shape.numel(), self.agent.noise_size)
        history = (played.previous_action, frames.first, memory)
        percepts, _ = self.networks.perceive(played.observation, played.state, noise, *history)
        inputs, action = self.networks.inputs(percepts), self.actions.features(played.action)
        parameters = self.policy.decide(inputs)
        chosen = self._choice(parameters, played.mask, action)
        read = critic.read(inputs, percepts.privileged, chosen)
        outputs = torch.stack([network(read) for network in critic.slow])
        value, as_played = (
            (critic.value(outputs, each).amin(0) * critic.unit + critic.centre).reshape(shape)
            for each in (chosen, action)
        )
        chance = (chosen * action + 1 - action)[:, critic.choices].prod(1).reshape(shape)
        target, counted = self._targets(frames, value, as_played, chance)
        grid = torch.arange(len(target), device=target.device)
        grid = grid.reshape(-1, shape[1]) if self.recall.history else grid[None]
        lesson = Lesson(
            played, percepts, action, critic.standardise(target, counted), counted, grid
        )
        even = self._choice(torch.zeros_like(parameters), played.mask, action)
        return lesson, self._entropy(chosen).sum() / self._entropy(even).sum()

    def _targets(
        self, frames: Experience, value: Tensor, as_played: Tensor, chance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For all but the last step of `frames` [T + 1, N], flattened, and which of them count.

        A target follows played choices as far as the policy would make them now (Precup et al.,
        2000), and follows a box's values regardless (Peng and Williams, 1996).
        """
        goes_on = ~frames.first[1:] & frames.counted[1:] & ~frames.terminated[:-1]
        counted = frames.counted[:-1] & (goes_on | frames.ended[:-1])
        # The frame after a time limit was not kept, so the one before it stands in.
        next_value = value[1:].where(goes_on, value[:-1]).masked_fill(frames.terminated[:-1], 0)
        trace = self.settings.trace * chance[1:] * (goes_on & counted.roll(-1, 0))
        given = (frames.reward[:-1], next_value, as_played[1:], trace, self.config.discount)
        return estimators.traced_returns(*given).flatten(), counted.flatten()

    def _update(self, lesson: Lesson, rate: float) -> Metrics:
        critic, grid = self.critic, lesson.grid
        follows = float(critic.updates >= WARM_UP)
        weights = {"value": 1, "actor": follows, "saturation": follows}
        batches = shuffled(grid, BATCHES, EPOCHS, self.generator)
        for columns in batches:
            drawn = grid[:, columns]
            with self.optimiser.precision:
                terms = self._losses(lesson, drawn)
            means = estimators.means(terms, lesson.counted[drawn.flatten()])
            self.optimiser.step(means, weights, rate)
        critic.updates.add_(len(batches))
        critic.follow(1 - (1 - self.settings.follow) ** len(batches))
        return {"value": means["value"], "expected": critic.centre.clone(), "rate": rate}

    def _losses(self, lesson: Lesson, drawn: Tensor) -> dict[str, Tensor]:
        """Only the critic's loss trains what the two share: the encoders and any memory."""
        critic, rows = self.critic, drawn.flatten()
        percept = self.recall(drawn, lesson.played, lesson.percepts, encode=True)
        inputs, action = self.networks.inputs(percept), lesson.action[rows]
        read = critic.read(inputs, percept.privileged, action)
        outputs = torch.stack([network(read) for network in critic.twins])
        error = (critic.value(outputs, action) - lesson.target[rows]).square().sum(0)

        parameters = self.policy.decide(inputs.detach())
        mask = None if lesson.played.mask is None else lesson.played.mask[rows]
        chosen, judged = self._choice(parameters, mask, action), outputs.detach().mean(0)
        if len(critic.boxes):
            judge = critic.twins[0].requires_grad_(False)
            judged = judge(critic.read(inputs.detach(), percept.privileged.detach(), chosen))
            judge.requires_grad_(True)
        worth = critic.value(judged, chosen) + critic.temperature * self._entropy(chosen)
        excess = self.actions.excess(parameters).square().sum(1)
        return {"value": error, "actor": -worth, "saturation": excess}

    def _temper(self, variety: Tensor, wanted: float) -> Metrics:
        """Move the entropy's weight so that discrete choices keep the `wanted` variety."""
        critic = self.critic
        if not len(critic.choices) or critic.updates < WARM_UP:
            return {}
        lack = (wanted / variety).log().nan_to_num(0).clamp(-1, 1)
        critic.temperature.mul_((TEMPERATURE_PACE * lack).exp()).clamp_(*TEMPERATURES)
        return {"variety": variety.nan_to_num(0), "temperature": critic.temperature.clone()}
