"""What a sample of frames says about a task's inputs."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from believer.envs.simulator import Simulator
from believer.train.agent.features import Features, fit_features
from believer.train.config.schema import Config
from believer.train.data import screening
from believer.train.data.experience import Experience

MOST_READ = 1024  # Of the state's features, by the policy.


@dataclass(frozen=True)
class Survey:
    observation: Features
    state: Features
    copies: Tensor  # [state features] bool: the observation shows it exactly.
    source: Tensor  # [state features] the observation's feature that shows it,
    lines: Tensor  # [2, copies] and the slope and offset from that to it, in their own units.
    hidden: Tensor  # [N, H] the values of the other features that vary.
    worth_reading: Tensor  # Their indices, but for those that the rest imply.

    @classmethod
    def of(cls, simulator: Simulator, config: Config, sample: Experience) -> Self:
        sample, standardise = sample.map(lambda tensor: tensor.cpu()), config.inputs.standardise
        seen = fit_features(
            simulator.interface.observation, sample.observation, standardise, config.read
        )
        state = fit_features(simulator.state, sample.state, standardise, config.read, "state")
        shown = seen(sample.observation)
        values = state(sample.state) if state.size else shown[:, :0]
        # The user's encoder may pass on less than the observation holds.
        copies, varied, source = screening.find_copies(
            values, shown[:, :0] if config.encoder else shown
        )
        originals = seen.raw(sample.observation)[:, source[copies]]
        lines = screening.straight_lines(
            originals, state.raw(sample.state)[:, copies] if state.size else originals
        )
        hidden, scalars = varied & ~copies, state.counts.scalars
        wanted = hidden.clone()
        wanted[scalars:] &= state.value != state.usual[state.element[scalars:]]
        ranked = ((values - values.mean(0)).square().mean(0) * wanted).argsort(
            descending=True, stable=True
        )
        read = ranked[: min(int(wanted.sum()), MOST_READ)].sort().values
        return cls(seen, state, copies, source, lines, values[:, hidden], read)
