"""Early help in finding what information is worth: an oracle, a bonus, and more entropy."""

import torch
from torch import Tensor

from believer.train.agent.belief import Summary
from believer.train.data.experience import Experience
from believer.train.data.rollout import Rollout
from believer.train.objectives import estimators
from believer.train.objectives.base import Metrics, Objective
from believer.train.objectives.code import sample_codes

LEAST_VARIANCE = 0.1
VARIETY, BAND = 0.94, 0.1  # Of the greatest entropy: where its bonus begins, and grows over.
HOLD_UNTIL, EXPLORE_UNTIL = 0.2, 0.5  # Of the policy phase.
IGNORANT = 0.1  # A belief that misses this share of the hidden state has much to find out.
MEASURED = 512  # Frames of a rollout.


class Guidance(Objective):
    def strength(self, progress: float) -> float:
        return max(0, 1 - progress / self.config.policy.guide_until)

    def oracle_share(self, progress: float) -> float:
        return self.config.policy.oracle * self.strength(progress)

    @torch.no_grad()
    def learn(self, rollout: Rollout, progress: float) -> Metrics:
        reader, played, policy = self.agent.policy.set, rollout.experience, self.config.policy
        assert not isinstance(reader, Summary)
        if progress >= max(policy.guide_until, EXPLORE_UNTIL):
            return {}
        frames = played.flatten()
        need = (self.ignorance(rollout, frames) / IGNORANT).clamp(max=1)
        if strength := self.strength(progress):
            codes = sample_codes(self.shared, self.shared.sources.played)
            belief = rollout.percept.belief
            variance = reader.total_variance(belief.flatten(0, 1)).unflatten(0, belief.shape[:2])
            learned = information_gain(variance, played.ended) / (
                codes.var(0).sum() + LEAST_VARIANCE
            )
            bonus = policy.information * learned
            estimator = self.agent.estimator
            if estimator and not estimator.features.leaves_some:  # Else `need` may miss a part.
                bonus *= need
            rollout.bonus = strength * return_spread(played, self.config.discount) * bonus
        if not policy.exploration:
            return {}
        wanted = VARIETY * min((EXPLORE_UNTIL - progress) / (EXPLORE_UNTIL - HOLD_UNTIL), 1)
        lack = ((wanted - self.variety(rollout, frames.mask)) / BAND).clamp(0, 1)
        rollout.exploration = policy.exploration * lack * need
        return {"exploration": rollout.exploration}

    def variety(self, rollout: Rollout, mask: Tensor | None) -> Tensor:
        """The entropy of the actions played, as a share of random play's."""
        actions = self.agent.actions
        even = rollout.log_probability.new_zeros(len(rollout.sample), actions.parameter_size)
        most = actions.measure(even, mask, rollout.sample)[1].mean()
        return -rollout.log_probability.mean() / (most + 1e-9)

    def ignorance(self, rollout: Rollout, played: Experience) -> Tensor:
        """The share of the hidden state's variance that the estimate missed, from 0 to 1.

        While it is high, there may be information that the policy has not yet learned to seek.
        Where the belief knows everything anyway, entropy would only slow learning down. Its
        variance then mostly marks unfamiliar places, which a bonus would teach the policy to avoid.
        """
        estimator = self.agent.estimator
        rows = played.instructive.nonzero()[:, 0]
        if not estimator or not estimator.counts.size or len(rows) < 2:
            return played.reward.new_zeros(())
        rows = rows[:: max(1, len(rows) // MEASURED)]
        truth = estimator.certain([part[rows] for part in played.state])
        estimate = self.agent.split_beside(rollout.percept.beside.flatten(0, 1)[rows])[1]
        error = (estimate - truth)[:, : estimator.counts.size].square().mean(0).sum()
        return (error / (truth.var(0).sum() + LEAST_VARIANCE)).clamp(max=1)


def return_spread(played: Experience, discount: float) -> Tensor:
    """Of the discounted rewards. The critic's scale includes the bonus, and would feed back."""
    zeros = torch.zeros_like(played.reward)
    return estimators.advantages(played.reward, zeros, zeros, played.ended, discount, 1).std()


def information_gain(variance: Tensor, ended: Tensor) -> Tensor:
    """The fall in the belief's `variance` [T + 1, B] over each step, and 0 at an episode's end."""
    return (variance[:-1] - variance[1:]) * ~ended
