"""Steps and their results as the messages of `believer.v1`, in both directions."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from google.protobuf.message import DecodeError, Message

from believer.deploy.errors import InvalidRequest, ServingError, from_status
from believer.deploy.network import SMALL_BYTES
from believer.deploy.session.large_request import LargeRequest
from believer.deploy.session.step import Step, checked_lanes
from believer.deploy.session.tensors import VALUES_AT_ONCE, Formats, to_array
from believer.v1 import agent_pb2 as pb

_LANE_BYTES = 6  # The most that a lane's number and its `first` take of a request.


def parse[Parsed: Message](kind: type[Parsed], payload: bytes) -> Parsed:
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise _not_valid(kind) from None


def parse_step(payload: bytes, max_lanes: int) -> pb.StepRequest:
    """A request of any size, in memory that is bounded whatever it holds."""
    if len(payload) <= SMALL_BYTES:
        return parse(pb.StepRequest, payload)
    try:
        return cast(pb.StepRequest, LargeRequest(payload, _LANE_BYTES * max_lanes + SMALL_BYTES))
    except DecodeError:
        raise _not_valid(pb.StepRequest) from None


def _not_valid(kind: type) -> InvalidRequest:
    return InvalidRequest(f"the message is not a valid {kind.__name__}")


def write_request(session_id: str, step: Step) -> bytes:
    request = pb.StepRequest()
    request.session_id = session_id
    request.step = step.number
    for data in step.observation:
        request.observation.add().data = data
    if step.lanes is not None:
        request.lanes.extend(step.lanes.tolist())
    if step.first:
        request.first.extend(np.frombuffer(step.first, bool).tolist())
    if step.executed:
        request.executed.data = step.executed
    if step.mask:
        request.mask.data = step.mask
    if step.extras:
        request.with_belief = True
    return request.SerializeToString()


def read_request(request: pb.StepRequest, formats: Formats, session_lanes: int) -> Step:
    if not (number := request.step):
        raise InvalidRequest("the step has no number: steps count from 1")
    lanes, count = None, session_lanes
    if named := request.lanes:
        lanes, count = checked_lanes(to_array(named, np.uint32), session_lanes), len(named)
    if len(tensors := request.observation) != len(formats.observation):
        names = ", ".join(format.name for format in formats.observation)
        raise InvalidRequest(f"got {len(tensors)} observation tensors, expected: {names}")
    pairs = zip(formats.observation, tensors[:])  # noqa: B905
    step = Step(count, [format.unpack(tensor, count) for format, tensor in pairs])
    step.number, step.lanes, step.as_values = number, lanes, bool(tensors[0].values)

    if first := request.first:
        if len(first) != count:
            raise InvalidRequest(f"first has {len(first)} entries for {count} lanes")
        step.first = bytes(first)
    if request.HasField("executed"):
        step.executed = formats.action.unpack(request.executed, count)
    if (has_mask := request.HasField("mask")) or formats.mask:
        step.mask = formats.mask_format(has_mask).unpack(request.mask, count)
    if request.with_belief:
        step.extras = formats.belief()
    return step


def write_reply(step: Step) -> bytes:
    reply = pb.StepReply()
    reply.step = step.number
    if not (step.extras or step.as_values):
        reply.action.data = step.results[0].tobytes()
        return reply.SerializeToString()
    for name, rows in zip(("action", *step.extras), step.results, strict=True):
        tensor = reply.state.add() if name.startswith("state") else getattr(reply, name)
        if step.as_values:
            flat = rows.ravel()
            for start in range(0, len(flat), VALUES_AT_ONCE):
                tensor.values.extend(flat[start : start + VALUES_AT_ONCE].astype(float).tolist())
        else:
            tensor.data = rows.tobytes()
    return reply.SerializeToString()


def write_refusal(error: ServingError, number: int) -> bytes:
    refusal = pb.Error(code=error.code.value[0], message=str(error))
    return pb.StepReply(step=number, error=refusal).SerializeToString()


def read_reply(payload: bytes, formats: Formats, extras: Sequence[str]) -> list[np.ndarray]:
    """The action and the `extras`. A refusal is raised."""
    reply = pb.StepReply.FromString(payload)
    if reply.HasField("error"):
        raise from_status(reply.error.code, reply.error.message)
    results = [formats.action.array(bytearray(reply.action.data))]
    if extras:
        tensors = (reply.belief_mean, reply.belief_spread, *reply.state, reply.surprise)
        for name, tensor in zip(extras, tensors, strict=False):  # The last may be absent.
            results.append(formats.extras[name].array(bytearray(tensor.data)))
    return results
