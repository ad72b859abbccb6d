"""The user's dataset as experience: one long lane, episode after episode."""

import numpy as np
import torch

from believer.envs.simulator import Simulator
from believer.train.data.experience import Experience
from believer.train.data.records import to_tensor
from believer.train.data.replay import MAX_REPLAY_BYTES


def read_logged(dataset: str, simulator: Simulator, state: str | None) -> tuple[Experience, bool]:
    """The experience [N, 1], and whether that is all of it or only what fits in a replay."""
    from believer.envs.datasets import read_episodes  # Minari is slow to import.

    cpu = torch.device("cpu")
    episodes: list[Experience] = []
    size = 0
    for episode in read_episodes(dataset, simulator, state):
        if size > MAX_REPLAY_BYTES:
            return Experience.concatenate(episodes), False
        steps = len(episode.reward)
        index = torch.arange(steps + 1)
        # The final frame teaches the belief too, though no action was taken in it.
        action = to_tensor(np.concatenate([episode.action, episode.action[-1:]]), cpu)
        experience = Experience(
            observation=[to_tensor(array, cpu) for array in episode.observation],
            state=[to_tensor(array, cpu) for array in episode.state],
            mask=None,
            first=index == 0,
            previous_action=action.roll(1, 0),
            action=action,
            reward=to_tensor(np.append(episode.reward, 0).astype(np.float32), cpu),
            terminated=(index == steps - 1) & episode.terminated,
            truncated=(index == steps - 1) & (not episode.terminated),
            counted=index <= steps,
            oracle=index < 0,
        )
        episodes.append(experience.map(lambda tensor: tensor[:, None]))
        size += experience.nbytes
    return Experience.concatenate(episodes), True
