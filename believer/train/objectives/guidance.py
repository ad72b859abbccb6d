"""Early help in finding what information is worth: an oracle, a bonus for learning, and entropy."""

import torch
from torch import Tensor

from believer.train.agent.belief import Summary
from believer.train.data.experience import Experience
from believer.train.data.rollout import Rollout
from believer.train.objectives import estimators
from believer.train.objectives.base import Metrics, Objective
from believer.train.objectives.code import sample_codes

LEAST_VARIANCE = 0.1
VARIETY, BAND = 0.92, 0.1  # Of the greatest entropy: where its bonus begins, and grows over.
HOLD_UNTIL, EXPLORE_UNTIL = 0.35, 0.75  # Of the policy phase.
IGNORANT = 0.1  # A belief that misses this share of the hidden state has much to find out.
MEASURED = 512  # Frames of a rollout.


class Guidance(Objective):
    def strength(self, progress: float) -> float:
        return max(0, 1 - progress / self.config.policy.guide_until)

    def oracle_share(self, progress: float) -> float:
        return self.config.policy.oracle * self.strength(progress)

    @torch.no_grad()
    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        reader, percept = self.agent.policy.set, rollout.percept
        assert not isinstance(reader, Summary)
        if weight := self.config.policy.information * self.strength(progress):
            codes = sample_codes(self.shared, self.shared.sources.played)
            weight /= codes.var(0).sum().item() + LEAST_VARIANCE
            variance = reader.total_variance(percept.belief.flatten(0, 1))
            variance = variance.unflatten(0, percept.belief.shape[:2])
            rollout.bonus = information_bonus(
                rollout.experience, variance, weight, self.config.discount
            )
        if self.config.policy.exploration and progress < EXPLORE_UNTIL:
            wanted = VARIETY * min((EXPLORE_UNTIL - progress) / (EXPLORE_UNTIL - HOLD_UNTIL), 1)
            lack = ((wanted - self.variety(rollout)) / BAND).clamp(0, 1)
            need = (self.ignorance(rollout) / IGNORANT).clamp(max=1)
            rollout.exploration = self.config.policy.exploration * lack * need
            return {"exploration": rollout.exploration}
        return {}

    def variety(self, rollout: Rollout) -> Tensor:
        """The entropy of the actions played, as a share of random play's."""
        actions, mask = self.agent.actions, rollout.experience.flatten().mask
        even = rollout.log_probability.new_zeros(len(rollout.sample), actions.parameter_size)
        most = actions.measure(even, mask, rollout.sample)[1].mean()
        return -rollout.log_probability.mean() / (most + 1e-9)

    def ignorance(self, rollout: Rollout) -> Tensor:
        """The share of the hidden state's variance that the estimate missed, from 0 to 1.

        While it is high, there may be information that the policy has not yet learned to seek.
        Where the belief knows everything anyway, entropy would only slow learning down.
        """
        estimator, played = self.agent.estimator, rollout.experience.flatten()
        rows = played.instructive.nonzero()[:, 0]
        if not estimator or not estimator.counts.size or len(rows) < 2:
            return played.reward.new_zeros(())
        rows = rows[:: max(1, len(rows) // MEASURED)]
        truth = estimator.certain([part[rows] for part in played.state])
        estimate = self.agent.split_beside(rollout.percept.beside.flatten(0, 1)[rows])[1]
        error = (estimate - truth)[:, : estimator.counts.size].square().mean(0).sum()
        return (error / (truth.var(0).sum() + LEAST_VARIANCE)).clamp(max=1)


def information_bonus(
    played: Experience, variance: Tensor, weight: float, discount: float
) -> Tensor:
    """b_t = weight · σ · (variance_t − variance_{t+1}), and 0 at an episode's end.

    `variance` [T + 1, B] is the belief's, and σ is the spread of the discounted rewards. The
    critic's scale would not do for σ: it includes the bonus, and so would feed back on itself.
    """
    ended, zeros = played.ended, torch.zeros_like(played.reward)
    spread = estimators.advantages(played.reward, zeros, zeros, ended, discount, 1).std()
    return weight * spread * (variance[:-1] - variance[1:]) * ~ended
