"""One step of a session, from what the caller gave to what the model made of it."""

import numpy as np

from believer.deploy.errors import InvalidRequest, ServingError

# Rows of lanes, end to end. Wide ones are flat byte arrays of NumPy, which copies without the GIL.
Records = bytes | bytearray | np.ndarray


class Step:
    """Tensors are bytes whose sizes have been checked. The engine checks their values.

    Attributes:
        count: How many lanes step.
        lanes: Which lanes, or None for all of the session's.
        first, executed, mask: Empty where they were not given.
        extras: The model's outputs that are wanted beside the action.
        records: Those of the step's lanes. The session lends them, and the engine replaces them.
        results: The action and then the extras. The engine sets either these or `error`.
    """

    number = 0
    lanes: np.ndarray | None = None
    first = executed = mask = b""
    extras: tuple[str, ...] = ()

    most_likely = False
    records: Records
    results: list[np.ndarray]
    error: ServingError | None = None

    # Only on a server.
    digest = reply = b""
    as_values = False

    def __init__(self, count: int, observation: list[bytes]) -> None:
        self.count = count
        self.observation = observation

    def part(self, start: int, end: int) -> Step:
        """Some of its lanes as a step of their own, without their records."""

        def cut(data: bytes) -> bytes:
            row = len(data) // self.count
            return data[start * row : end * row]

        part = Step(min(end, self.count) - start, list(map(cut, self.observation)))
        part.first, part.executed, part.mask = cut(self.first), cut(self.executed), cut(self.mask)
        part.extras, part.most_likely = self.extras, self.most_likely
        return part


def flat(records: Records) -> memoryview:
    return memoryview(records).cast("B")


def checked_lanes(lanes: np.ndarray, available: int) -> np.ndarray:
    """Whole numbers, as the indices of distinct lanes."""
    if len(lanes) > available:
        raise InvalidRequest(f"the step names {len(lanes)} lanes of {available}")
    ordered = np.sort(lanes)
    for lane in ordered[0], ordered[-1]:
        if not 0 <= lane < available:
            raise InvalidRequest(f"there is no lane {lane}: the session has 0 to {available - 1}")
    if 1 in (ordered[1:] == ordered[:-1]).tobytes():
        raise InvalidRequest("the step names a lane twice")
    return lanes.astype(np.intp)
