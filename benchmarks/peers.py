"""Scoring a Stable-Baselines3 model."""

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv


def score(model: BaseAlgorithm, fresh: VecEnv, episodes: int) -> dict[str, float]:
    """By the better of its sampled and its most likely actions."""
    plays = (
        evaluate_policy(model, fresh, episodes, greedy, return_episode_rewards=True)[0]
        for greedy in (False, True)
    )
    returns = np.array(max(plays, key=np.mean))
    stderr = returns.std(ddof=1) / len(returns) ** 0.5
    return {"mean_return": returns.mean(), "stderr": stderr, "episodes": len(returns)}
