"""How far ahead the policy has to look."""

from believer.train.config.schema import Choice
from believer.train.data.experience import Experience, ages

SHORT_SIGHTED, USUAL, FAR_SIGHTED = 0.9, 0.99, 0.997


def choose_discount(play: Experience) -> Choice:
    """Where steps pay and a fall ends them, a short sight prefers a sprint to staying upright."""
    lengths = ages(play.first)[play.terminated]
    falls = len(lengths) > int(play.truncated.sum()) and bool(lengths.min() < lengths.max())
    if falls and play.reward[play.counted].median() > 0:
        return Choice("Ending early forfeits a steady reward", {"discount": FAR_SIGHTED})
    return Choice("No steady reward is lost by ending early", {"discount": USUAL})


def choose_replay_discount(play: Experience) -> Choice:
    """Values that are built on values lose accuracy as they look further. A time limit is
    bootstrapped, so they would also guard rewards that no episode lasts long enough to earn.
    """
    limits = ages(play.first)[play.truncated] + 1
    if not len(limits):
        return choose_discount(play)
    limit = max(play.longest_episode(), int(limits.max()))
    discount = round(min(max(1 - 2 / limit, SHORT_SIGHTED), USUAL), 3)
    return Choice(f"On average, half of {limit} steps lie ahead", {"discount": discount})
