"""Finds a task whose states run away under random play, and would set every scale."""

import torch
from torch import Tensor

from believer.train.config.schema import Choice
from believer.train.data.experience import Experience, ages

YOUNG, LEAST_LIMIT = 8, 16  # Steps.
GROWTH = 2.3  # Of a spread, as the age doubles: more than drift's 2, or a random walk's 1.4.
ROOM = 6  # How many times its early spread a quantity may reach within the first limit.
LEAST_EPISODES, MOST_NUMBERS = 8, 256


def choose_limit(play: Experience) -> Choice:
    """A limit where a quantity spreads ever faster between episodes, and rewards fall with it."""
    age, arrays = ages(play.first), [*play.observation, *play.state]
    real = [a.flatten(2) if a.ndim > 2 else a[..., None] for a in arrays if a.is_floating_point()]
    common = (age.flatten().bincount() >= LEAST_EPISODES).sum().item()
    oldest, limit = int(common) - 2, 0

    def spread(steps: int) -> Tensor:
        values = torch.cat([part[age == steps][:, :MOST_NUMBERS].double() for part in real], 1)
        return (values - values.median(0).values).abs().median(0).values

    if real and oldest >= 2 * LEAST_LIMIT:
        early, late = spread(YOUNG), spread(oldest)
        runs = (late > GROWTH**2 * spread(oldest // 4)) & (late > 2 * ROOM * early) & (early > 0)
        worse = play.reward[age == oldest].median() < play.reward[age == YOUNG].median()
        if worse and runs.any():
            limit = LEAST_LIMIT
            while limit < oldest // 2 and (spread(limit) < ROOM * early)[runs].all():
                limit += limit // 4
    reason = (
        "Random play runs away, so episodes begin short" if limit else "Random play stays in range"
    )
    return Choice(reason, {"policy.first_limit": limit})


def cut_short(play: Experience, limit: int) -> Experience:
    """`play` [T, B] as if its episodes had been cut after `limit` steps."""
    age = ages(play.first)
    young = age < limit
    steps = (~young).byte().argsort(dim=0, stable=True)[: young.sum(0).min()]
    lanes = torch.arange(age.shape[1], device=age.device)
    short = play.map(lambda tensor: tensor[steps, lanes])
    short.truncated |= (age[steps, lanes] == limit - 1) & ~short.terminated
    return short
