"""How far ahead the policy has to look."""

from believer.train.config.schema import Choice
from believer.train.data.experience import Experience, ages

USUAL, FAR_SIGHTED = 0.99, 0.997


def choose_discount(play: Experience) -> Choice:
    """Where steps pay and a fall ends them, a short sight prefers a sprint to staying upright."""
    lengths = ages(play.first)[play.terminated]
    falls = len(lengths) > int(play.truncated.sum()) and bool(lengths.min() < lengths.max())
    if falls and play.reward[play.counted].median() > 0:
        return Choice("Ending early forfeits a steady reward", {"discount": FAR_SIGHTED})
    return Choice("No steady reward is lost by ending early", {"discount": USUAL})
