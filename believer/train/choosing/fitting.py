"""From random play to the settings that it decides, and networks that suit it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from believer.envs.simulator import Simulator
from believer.train.agent.encoders import tell_readings
from believer.train.choosing import trials
from believer.train.choosing.sizes import choose_sizes
from believer.train.config import settings
from believer.train.config.schema import Choice
from believer.train.data.experience import Experience
from believer.train.data.replay import Sources
from believer.train.data.survey import Survey
from believer.train.networks.bundle import Networks
from believer.train.objectives import Shared
from believer.train.objectives.statistics import quieten_noise
from believer.train.run.budget import Counters
from believer.train.run.folder import Run
from believer.train.run.repairs import Repairs

SHORT_EPISODE = 16  # Steps. A GRU holds all of it.
LEAST_FRAMES = 4096  # Of random play. On less, either memory would only learn it by heart.
SMALL_MEMORY = 128  # Of the GRU in a trial, and beside attention.


@dataclass
class Fitting:
    run: Run
    simulator: Simulator
    sample: Experience  # [N]
    sources: Sources
    generator: torch.Generator
    schedule: trials.Schedule
    say: Callable[[str], None]
    gains: torch.Tensor | None = None  # Of the inputs. One search for noise serves every trial.

    def networks(self, longest_episode: int) -> Networks:
        """Choose all that the run has left open, and make its networks."""
        self.survey = survey = Survey.of(self.simulator, self.run.config, self.sample)
        self._tell_readings(survey)
        hides = bool(survey.hidden.shape[1])
        sizes, tried = choose_sizes(survey.hidden, survey.observation.size), None
        small = sizes.settings | {"belief.memory": SMALL_MEMORY}
        if "belief" in self.run.config.objectives:
            self._choose_own_memory(small, hides or survey.state.leaves_some)
            tried = self._choose_attention(small, longest_episode) if hides else None
        self._adopt(sizes)
        if reach := self.run.config.belief.attention:
            self._adopt(Choice("Attention learns from long windows", trials.with_attention(reach)))
        self.run.automatic = ()
        return tried or self._new({}).networks

    def _tell_readings(self, survey: Survey) -> None:
        config, sample = self.run.config, self.sample
        seen = tell_readings("observation", survey.observation, sample.observation, config.inputs)
        seen = ["observation by your encoder"] if config.encoder else seen
        told = seen + tell_readings("state", survey.state, sample.state, config.inputs)
        self.say(f"It reads:        {'; '.join(told)}. --set read.NAME=... overrides that.")

    def _choose_own_memory(self, sizes: dict[str, Any], hides: bool) -> None:
        if "policy.own_memory" in self.run.automatic:
            probe = sizes | {"belief.sequences": 32, "belief.context": [64], "belief.memory": 64}
            gain = trials.history_gain(self._new(probe), self.schedule) if hides else None
            self._adopt(trials.choose_own_memory(gain))

    def _choose_attention(self, sizes: dict[str, Any], longest_episode: int) -> Networks | None:
        """If it wins its trial, the networks that it won with."""
        config, long = self.run.config, trials.with_attention(longest_episode)
        is_open = "belief.attention" in self.run.automatic and config.belief.state
        if (
            not is_open
            or longest_episode <= SHORT_EPISODE
            or len(self.sources.played) < LEAST_FRAMES
        ):
            return None
        without, with_it = (self._new(sizes | long | c) for c in ({"belief.attention": 0}, {}))
        gain = trials.attention_gain(without, with_it, self.schedule)
        reason = "A GRU alone explains nearly all"
        if gain is not None:
            reason = f"Attention explains {max(gain, 0):.0%} more than a GRU alone"
        else:
            self._drop_guidance()
        if gain is None or gain <= trials.ATTENTION_GAIN:
            self._adopt(Choice(reason, {"belief.attention": 0}))
            return None
        self._adopt(Choice(reason, long | {"belief.memory": SMALL_MEMORY}))
        return with_it.networks

    def _drop_guidance(self) -> None:
        """With nothing to find out, a bonus for certainty only bends continuous control."""
        continuous = self.simulator.interface.action.kind == "box"
        if continuous and "guidance" in self.run.config.objectives:
            off = {"policy.oracle": 0.0, "policy.information": 0.0}
            self._adopt(Choice("Even random play reveals the state", off))

    def _adopt(self, choice: Choice) -> None:
        self.say(self.run.adopt(choice))

    def _new(self, changes: dict[str, Any]) -> Shared:
        allowed = {key: value for key, value in changes.items() if key in self.run.automatic}
        config = settings.changed(self.run.config, allowed)
        networks = Networks.fitted_to(self.simulator, config, self.sample, self.survey)
        if self.gains is not None:
            networks.agent.features.gain[:] = self.gains
        elif config.inputs.quieten_noise:  # Only now is it known what the state merely repeats.
            quieten_noise(networks, self.sources.played, self.generator)
            self.gains = networks.agent.features.gain.clone()
        return Shared(networks, self.generator, self.sources, Counters(), Repairs())
