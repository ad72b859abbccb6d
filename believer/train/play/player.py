"""Plays the simulator with the agent."""

from typing import Any

import torch
from torch import Tensor

from believer.train.agent.captured import captured
from believer.train.data.experience import Experience
from believer.train.data.rollout import Percept, Rollout
from believer.train.networks.bundle import Networks
from believer.train.play.lanes import Lanes


class Player:
    """Runs the agent in every lane, and carries its memory from one rollout to the next."""

    def __init__(self, lanes: Lanes, networks: Networks, generator: torch.Generator) -> None:
        self.lanes, self.networks, self.generator = lanes, networks, generator
        agent = networks.agent
        self.memory = torch.zeros(lanes.count, agent.memory_size, device=lanes.device)
        self.oracle, self.any_oracle = torch.zeros_like(lanes.first), False
        self.decisive = torch.zeros_like(lanes.first)  # Lanes that take the most likely action.
        blank = self.memory.new_zeros(lanes.count, *agent.blueprint.action.shape)
        lanes.previous_action = blank.to(agent.actions.dtype)
        self.steps: list[tuple[Experience, Percept, Tensor, Tensor, Tensor]] = []
        self.finals: list[Percept] = []
        # A user's encoder may not allow a CUDA graph.
        self._replayed = self._decide if agent.config.encoder else captured(self._decide)

    @torch.inference_mode()
    def step(self, oracle_share: float) -> None:
        lanes = self.lanes
        if oracle_share or self.any_oracle:
            # A lane gets the oracle as an episode starts, and loses it at once: some never end.
            numbers = torch.arange(lanes.count, device=lanes.device)
            self.oracle = (lanes.first | self.oracle) & (numbers < int(oracle_share * lanes.count))
            self.any_oracle = bool(self.oracle.any())
        noise = self._noise(lanes.count)
        noise[:, : self.networks.agent.actions.noise_size] *= ~self.decisive[:, None]
        oracle = self.oracle if self.any_oracle else None
        given = (noise, lanes.previous_action, lanes.first, self.memory, oracle, lanes.mask)
        action, parameters, sample, self.memory, *seen = self._replayed(
            *given, *lanes.observation, *lanes.state
        )
        percept = Percept(*seen)
        experience, step = lanes.step(action, self.oracle)
        self.steps.append((experience, percept, parameters, sample, lanes.were_cut))
        if step.final is not None and (rows := experience.truncated).any():
            observation, state, _ = lanes.read(
                step.final.select(rows.cpu().numpy()[step.truncated])
            )
            history = (experience.action[rows], ~rows[rows], self.memory[rows], self.oracle[rows])
            noise = self._noise(len(history[0]))
            self.finals.append(self.networks.perceive(observation, state, noise, *history)[0])

    def step_unrecorded(self) -> Experience:
        """A step without the oracle, which no rollout will hold."""
        self.step(oracle_share=0)
        self.finals.clear()
        return self.steps.pop()[0]

    @torch.no_grad()
    def take_rollout(self, version: int) -> Rollout:
        experiences, percepts, parameters, samples, cuts = zip(*self.steps, strict=True)
        played, sample = Experience.stack(experiences), torch.cat(samples)
        measure = self.networks.agent.actions.measure
        rollout = Rollout(
            played,
            Percept.stack([*percepts, self.perceive_lanes()]),
            Percept.concatenate(self.finals) if self.finals else None,
            sample,
            measure(torch.cat(parameters), played.flatten().mask, sample)[0],
            torch.stack(cuts),
            torch.tensor(version),
        )
        self.steps, self.finals = [], []
        return rollout

    def _noise(self, count: int) -> Tensor:
        size = self.networks.agent.noise_size
        return torch.randn(count, size, generator=self.generator, device=self.lanes.device)

    def _decide(self, *tensors: Any) -> tuple[Any, ...]:
        """All that the networks do in a step, from tensors to tensors, so a GPU can replay it."""
        agent, seen = self.networks.agent, len(self.lanes.observation)
        (noise, *history, mask), frame = tensors[:6], list(tensors[6:])
        percept, memory = self.networks.perceive(frame[:seen], frame[seen:], noise, *history)
        parameters, sample = agent.choose(self.networks.inputs(percept), noise, mask)
        action = agent.actions.to_environment(sample)
        return action, parameters, sample, memory, *vars(percept).values()

    def perceive_lanes(self) -> Percept:
        lanes = self.lanes
        assert lanes.previous_action is not None
        history = (lanes.previous_action, lanes.first, self.memory, self.oracle)
        return self.networks.perceive(
            lanes.observation, lanes.state, self._noise(lanes.count), *history
        )[0]
