"""The objectives' averages and estimators, as pure functions."""

from collections.abc import Mapping

import torch
from torch import Tensor

MAX_LOG_RATIO = 10  # Beyond it, a ratio of probabilities could overflow.


def means(terms: Mapping[str, Tensor], counted: Tensor) -> dict[str, Tensor]:
    """Each term's mean over a batch [B], in which a row that is not `counted` is zero."""
    return dict(zip(terms, (torch.stack([*terms.values()]) * counted).mean(1), strict=True))


def advantages(
    reward: Tensor, value: Tensor, next_value: Tensor, ended: Tensor, discount: float, decay: float
) -> Tensor:
    """Generalised advantage estimates (Schulman et al., 2016). All tensors are [T, B].

    A_t = δ_t + γλ A_{t+1} within an episode, where δ_t = r_t + γ V'_t − V_t. `next_value` is V'_t:
    zero after a terminal step, and the value of the final observation after a truncation.
    """
    result = reward + discount * next_value - value
    carry = discount * decay * ~ended
    for step in reversed(range(len(result) - 1)):
        result[step].addcmul_(carry[step], result[step + 1])
    return result


def traced_returns(
    reward: Tensor, next_value: Tensor, next_played: Tensor, trace: Tensor, discount: float
) -> Tensor:
    """Targets for an action's value, from another policy's play (Munos et al., 2016). All [T, B].

    G_t = r_t + γ (V'_t + c_t (G_{t+1} − Q'_t)). V'_t is the next step's value under today's policy,
    Q'_t that of what was played there, and the `trace` c_t is zero where a sequence breaks.
    """
    result = reward + discount * next_value
    for step in reversed(range(len(result) - 1)):
        result[step].addcmul_(trace[step], result[step + 1] - next_played[step], value=discount)
    return result


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's loss (Schulman et al., 2017): −min(ρA, clip(ρ, 1 − ε, 1 + ε) A)."""
    ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def divergence(log_ratio: Tensor) -> Tensor:
    """An estimate of the KL divergence from the old policy to the new: ρ − 1 − log ρ."""
    log_ratio = log_ratio.clamp(max=MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


def correction(today: Tensor, played: Tensor, most: float) -> Tensor:
    """The weight of an action that older weights chose: min(π_today / π_played, most).

    PPO then clips around today's policy (Hilton et al., 2022). The inputs are log-probabilities.
    """
    return (today - played).exp().clamp(max=most)
