"""One step of a session, from its request to its reply."""

import numpy as np

from believer.deploy.errors import InvalidRequest, ServingError
from believer.deploy.session.tensors import Formats
from believer.v1 import agent_pb2 as pb


class Step:
    """A session's next step, with its sizes checked. The engine checks its values.

    The engine replaces `records`, those of the step's lanes, with their next values, and sets
    either `reply` or `error`.
    """

    __slots__ = (
        "as_values",
        "count",
        "digest",
        "error",
        "executed",
        "first",
        "lanes",
        "mask",
        "most_likely",
        "number",
        "observation",
        "records",
        "reply",
        "with_belief",
    )

    def __init__(
        self,
        request: pb.StepRequest,
        digest: bytes,
        formats: Formats,
        lanes: int,
        most_likely: bool,
    ) -> None:
        self.number = request.step
        self.most_likely = most_likely
        self.digest = digest
        self.reply = b""
        self.error: ServingError | None = None

        self.lanes: np.ndarray | None = None
        self.records: bytes | bytearray = b""
        self.count = count = lanes
        if request.lanes:
            self.lanes = _checked_lanes(request, lanes)
            self.count = count = len(self.lanes)

        tensors = request.observation
        if len(tensors) != len(formats.observation):
            names = ", ".join(format.name for format in formats.observation)
            raise InvalidRequest(f"got {len(tensors)} observation tensors, expected: {names}")
        self.observation = [
            format.unpack(tensors[index], count) for index, format in enumerate(formats.observation)
        ]
        self.as_values = bool(tensors[0].values)

        self.first = bytes(request.first) if request.first else b""
        if self.first and len(self.first) != count:
            raise InvalidRequest(f"first has {len(self.first)} entries for {count} lanes")

        has_executed = request.HasField("executed")
        self.executed = formats.action.unpack(request.executed, count) if has_executed else b""

        if request.HasField("mask") != (formats.mask is not None):
            raise InvalidRequest(
                "this model was trained with action masks: give a mask with each step"
                if formats.mask
                else "this model was trained without action masks, and takes none"
            )
        self.mask = formats.mask.unpack(request.mask, count) if formats.mask else b""

        self.with_belief = request.with_belief
        if self.with_belief and not formats.belief.row_bytes:
            raise InvalidRequest("this model has no belief to return")


def _checked_lanes(request: pb.StepRequest, available: int) -> np.ndarray:
    if len(request.lanes) > available:
        raise InvalidRequest(f"the step names {len(request.lanes)} lanes of {available}")
    lanes = list(request.lanes)
    if max(lanes) >= available:
        raise InvalidRequest(f"there is no lane {max(lanes)}: the session has 0 to {available - 1}")
    if len(set(lanes)) != len(lanes):
        raise InvalidRequest("the step names a lane twice")
    return np.array(lanes)


def refusal(error: ServingError, step: int = 0) -> pb.StepReply:
    return pb.StepReply(step=step, error=pb.Error(code=error.code.value[0], message=str(error)))
