"""Play exported agents on a task, from a file or through a server, without torch."""

from believer.evaluate.recording import record
from believer.evaluate.scoring import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate", "record"]
