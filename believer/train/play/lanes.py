"""The simulator's lanes as tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from believer.envs.simulator import Frame, Simulator, StepResult
from believer.train.agent.actions import Actions
from believer.train.data.experience import Experience
from believer.train.data.records import to_tensor
from believer.train.play.cuts import Cuts
from believer.train.run.stopping import Stop


class Lanes:
    """Holds what each lane is about to act on."""

    def __init__(
        self,
        simulator: Simulator,
        seed: int,
        clock: bool,
        device: torch.device,
        stop: Stop | None = None,
    ) -> None:
        self.simulator, self.clock, self.device = simulator, clock, device
        self.count, self.waiting = simulator.lanes, (stop or Stop()).waiting
        self.on_device = simulator.use_tensors()
        with self.waiting():
            self.observation, self.state, self.mask = self.read(simulator.reset(seed))
        self.first = torch.ones(self.count, dtype=torch.bool, device=device)
        self.previous_action: Tensor | None = None
        self.cuts: Cuts | None = None
        self.were_cut = ~self.first  # In the last step.

    def read(self, frame: Frame) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
        return (
            [to_tensor(array, self.device) for array in frame.observation],
            [to_tensor(array, self.device) for array in frame.state],
            None if frame.mask is None else to_tensor(frame.mask, self.device),
        )

    def step(self, action: Tensor, oracle: Tensor) -> tuple[Experience, StepResult]:
        dtype = self.simulator.interface.action.dtype
        cut = self.simulator.cuttable(self.cuts.due()) if self.cuts else np.zeros(self.count, bool)
        with self.waiting():
            given: Any = action if self.on_device else action.cpu().numpy().astype(dtype)
            step = self.simulator.step(given, cut)
        cut &= step.truncated & step.first
        if self.cuts:
            cut &= self.cuts.age + 1 != self.simulator.time_limit
            self.cuts.follow(step.first, cut)
            self.were_cut = to_tensor(cut, self.device)
        # With a clock, running out of time is an ending like any other.
        terminated = step.terminated | (step.truncated & ~cut & self.clock)
        experience = Experience(
            observation=self.observation,
            state=self.state,
            mask=self.mask,
            first=self.first,
            previous_action=action if self.previous_action is None else self.previous_action,
            action=action,
            reward=to_tensor(step.reward.astype(np.float32), self.device),
            terminated=to_tensor(terminated, self.device),
            truncated=to_tensor(step.truncated & ~terminated, self.device),
            counted=to_tensor(step.counted, self.device),
            oracle=oracle,
        )
        self.observation, self.state, self.mask = self.read(step.frame)
        self.first, self.previous_action = to_tensor(step.first, self.device), action
        return experience, step

    def step_at_random(self, actions: Actions, generator: torch.Generator) -> Experience:
        zeros = torch.zeros(self.count, actions.parameter_size, device=self.device)
        noise = torch.randn(self.count, actions.noise_size, generator=generator, device=self.device)
        with torch.no_grad():
            action = actions.to_environment(actions.sample(zeros, self.mask, noise))
        return self.step(action, torch.zeros_like(self.first))[0]
