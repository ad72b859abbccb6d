"""Which pretraining phases a run has had to go through again."""

from pydantic import BaseModel

from believer.train.run.budget import Phase

MAX_REPAIRS = 2  # Of each phase. Some tasks do hide nothing, or give nothing away.


class Repairs(BaseModel):
    representation: int = 0
    belief: int = 0

    def allow(self, phase: Phase) -> bool:
        return getattr(self, phase) < MAX_REPAIRS

    def count(self, phase: Phase) -> None:
        setattr(self, phase, getattr(self, phase) + 1)
        if phase == "representation":  # The belief then has a new code to learn.
            self.belief = 0
