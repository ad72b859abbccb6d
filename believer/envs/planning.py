"""Value iteration on the belief-state MDP of a small task."""

from dataclasses import dataclass

import numpy as np

from believer.envs.beliefs import bayes_filter

# Beliefs that agree to this many places count as one, which keeps the reachable set small.
_DECIMALS = 10


@dataclass(frozen=True, slots=True)
class Pomdp:
    """A task as tables. What a row of `transition` lacks of 1 is the chance that it ends."""

    prior: np.ndarray  # [state]
    transition: np.ndarray  # [action, state, next state]
    observation: np.ndarray  # [action, next state, observation]
    reward: np.ndarray  # [action, state]


def action_values(pomdp: Pomdp, horizon: int, discount: float = 1.0) -> np.ndarray:
    """The best expected return from the prior in `horizon` steps, for each first action.

    Q_t(b, a) = b · r_a + γ Σ_o p(o | b, a) max_a' Q_t+1(b', a'), where b' is the Bayes filter's
    belief after a and o. It is solved over the beliefs that can be reached from the prior.
    """
    layers = [pomdp.prior[None]]
    edges = []
    for _ in range(horizon - 1):
        predicted = np.einsum("bs,ast->bat", layers[-1], pomdp.transition)
        chance = np.einsum("bat,ato->bao", predicted, pomdp.observation)
        belief, action, observation = np.nonzero(chance > 0)
        reached = bayes_filter(predicted[belief, action], pomdp.observation[action, :, observation])
        _, kept, successor = np.unique(
            reached.round(_DECIMALS), axis=0, return_index=True, return_inverse=True
        )
        layers.append(reached[kept])
        edges.append((belief, action, chance[belief, action, observation], successor.ravel()))

    values = layers.pop() @ pomdp.reward.T
    for belief, action, probability, successor in reversed(edges):
        future = discount * probability * values.max(1)[successor]
        values = layers.pop() @ pomdp.reward.T
        np.add.at(values, (belief, action), future)
    return values[0]


def ask_or_commit(answers: np.ndarray, cost: float, payoffs: np.ndarray) -> Pomdp:
    """A fixed, uniformly drawn secret: action 0 asks about it, and every other one ends the task.

    `answers[secret, answer]` are probabilities, and `payoffs[choice, secret]` rewards.
    """
    secrets, actions = len(answers), 1 + len(payoffs)
    transition = np.zeros((actions, secrets, secrets))
    transition[0] = np.eye(secrets)
    return Pomdp(
        prior=np.full(secrets, 1 / secrets),
        transition=transition,
        observation=np.stack([answers] * actions),
        reward=np.vstack([np.full(secrets, -cost), payoffs]),
    )
