"""Counts the bytes that steps hold while they are in the server."""

import asyncio

from believer.deploy.errors import Overloaded

# A call that holds no more than this may pass the limit by a quarter, so heavy steps that have
# filled the budget do not shut light ones out.
MODEST_BYTES = 2**20


class Budget:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.used = 0


class Ticket:
    """One call's share of a budget.

    Attributes:
        work: A task that uses the bytes, and goes on even if the call is cancelled.
    """

    size = 0
    work: asyncio.Task | None = None

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.parts: list[Ticket] = []

    def part(self) -> Ticket:
        """A share for one of the call's steps, released with this one."""
        self.parts.append(Ticket(self._budget))
        return self.parts[-1]

    def fits(self, size: int) -> bool:
        """Grow to `size` bytes if there is room. There always is for a call that is alone."""
        if size > self.size:
            budget = self._budget
            others = budget.used - self.size
            if others and others + size > budget.limit * (1.25 if size <= MODEST_BYTES else 1):
                return False
            budget.used, self.size = others + size, size
        return True

    def need(self, size: int) -> None:
        if not self.fits(size):
            raise too_many_waiting()

    def release(self, _: object = None) -> None:
        while self.parts:
            self.parts.pop().release()
        if self.work and not self.work.done():
            self.work.add_done_callback(self.release)
        else:
            self._budget.used -= self.size
            self.size, self.work = 0, None


def too_many_waiting() -> Overloaded:
    return Overloaded("too many steps are waiting: try again shortly")
