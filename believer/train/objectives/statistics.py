"""Input statistics: which inputs are noise, and standard units that follow the policy."""

import torch

from believer.train.data import screening
from believer.train.data.replay import Replay
from believer.train.data.rollout import Rollout
from believer.train.networks.bundle import Networks
from believer.train.objectives.base import Metrics, Objective

ADAPTED = 512  # Frames of each rollout that statistics are measured on.
SCREENED = 8192  # Frames searched for noise.
MAX_SCREENED_FEATURES = 4096  # The search is quadratic in them.


class InputStatistics(Objective):
    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        inputs, code = self.config.inputs, self.config.representation
        if not (inputs.standardise and inputs.adaptation):
            return {}
        played, generator = rollout.experience.real_frames(), self.generator
        order = torch.randperm(len(played.first), generator=generator, device=generator.device)
        sample = played.select(order[:ADAPTED])
        rate = self.shared.adaptation(progress)
        self.agent.features.adapt(sample.observation, rate)
        if reader := self.networks.critic.read_state:
            reader.features.adapt(sample.state, rate)
        if self.agent.code_size and (
            code.refit or not code.learn
        ):  # A frozen code keeps its units.
            self.networks.representation.features.adapt(sample.state, rate)
        return {}


@torch.no_grad()
def quieten_noise(networks: Networks, play: Replay, generator: torch.Generator) -> None:
    """Turn down the features of an observation that nothing before it or hidden in it explains."""
    agent = networks.agent
    if agent.features.size > MAX_SCREENED_FEATURES or len(play) < SCREENED:
        return
    batch, _ = play.transitions(SCREENED, generator)
    context = [agent.features(batch.observation), agent.actions.features(batch.action)]
    if agent.code_size:
        context.append(networks.representation.read_hidden(batch.next_state))
    shown = agent.features(batch.next_observation)
    agent.features.gain[:] = screening.noise_gains(shown, torch.cat(context, 1))
