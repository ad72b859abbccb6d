"""The caller's side of a session, without any I/O: numbering, encoding and the pending step.

The in-process, blocking and asyncio sessions differ only in how they exchange the bytes.
"""

import operator
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from believer.deploy.errors import InvalidRequest, OutOfOrder, from_status, unknown_session
from believer.deploy.files import read_spec
from believer.deploy.session.tensors import Formats
from believer.spec import Field, ModelSpec
from believer.v1 import agent_pb2 as pb


class Belief(NamedTuple):
    """The mean and spread of the belief over the state's code: [code_size] for each lane."""

    mean: np.ndarray
    spread: np.ndarray


def open_request(model: str, lanes: int, seed: int | None, most_likely: bool) -> pb.OpenRequest:
    if not isinstance(lanes, int | np.integer) or not 0 < lanes < 2**32:
        raise InvalidRequest(f"a session needs a whole number of lanes from 1 up, got {lanes!r}")
    if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
        raise InvalidRequest(f"a seed is a whole number from 0 to 2**64 - 1, got {seed!r}")
    return pb.OpenRequest(model=model, lanes=lanes, seed=seed, most_likely=most_likely)


@lru_cache(maxsize=16)
def _parse(spec_json: str) -> tuple[ModelSpec, Formats]:
    spec = read_spec(spec_json)
    return spec, Formats(spec, spec.code_size)


class Conversation:
    """One session as its caller sees it.

    Attributes:
        id: The session's secret id.
        spec: The model that the session is pinned to.
        lanes: How many lanes it has.
        belief: The belief behind the last action, if the session was opened with `belief=True`.
    """

    _single: bool  # Values have no leading axis of lanes.

    def __init__(self, opened: pb.OpenReply, with_belief: bool) -> None:
        self.id = opened.session_id
        self.spec, self._formats = _parse(opened.model.spec_json)
        self.lanes = opened.lanes
        self.belief: Belief | None = None
        self._fields = list(zip(self.spec.observation, self._formats.observation, strict=True))
        self._max_message_bytes = opened.max_message_bytes
        self._with_belief = with_belief
        self._closed = False
        self._answered = 0
        self._pending: pb.StepRequest | None = None
        self._restarts: set[int] = set()  # Lanes whose next step begins an episode.
        self._pending_restarts: set[int] = set()

    @property
    def pending(self) -> bool:
        """Whether a step was sent and never answered."""
        return self._pending is not None

    def reset(self) -> None:
        """Make each lane's next observation the first of an episode."""
        self._restarts = set(range(self.lanes))

    def _plan(
        self, observation: Any, first: Any, lanes: Any, executed: Any, mask: Any
    ) -> Iterator[bytes]:
        """The requests that take this step. The reply to each must go to `_receive`."""
        request = self._encode(observation, first, lanes, executed, mask)
        restarts = self._mark_restarts(request) if self._restarts else set()
        if self._pending is not None:
            if not restarts and _is_retry(request, self._pending):
                yield self._unanswered()
                return
            self._check_accounts_for_pending(request, self._pending)
            yield self._unanswered()
        request.step = self._answered + 1
        payload = request.SerializeToString()
        if len(payload) > self._max_message_bytes:
            raise InvalidRequest(
                f"the step is {len(payload)} bytes and the server accepts "
                f"{self._max_message_bytes}: send fewer lanes at a time"
            )
        self._pending, self._pending_restarts = request, restarts
        self._restarts -= restarts
        yield payload

    def _unanswered(self) -> bytes:
        if self._closed:
            raise unknown_session()
        if self._pending is None:
            raise OutOfOrder("no step is pending")
        return self._pending.SerializeToString()

    def _receive(self, reply: pb.StepReply) -> Any:
        """The action in `reply`, as the environment takes it."""
        if reply.HasField("error"):
            error = from_status(reply.error.code, reply.error.message)
            # After any other error, an earlier copy of the step may still have been taken.
            if isinstance(error, InvalidRequest):
                self._pending = None
                self._restarts |= self._pending_restarts
            raise error
        self._answered += 1
        self._pending = None
        if self._with_belief:
            mean = self._formats.belief.array(bytearray(reply.belief_mean.data))
            spread = self._formats.belief.array(bytearray(reply.belief_spread.data))
            self.belief = Belief(mean[0], spread[0]) if self._single else Belief(mean, spread)
        actions = self._formats.action.array(bytearray(reply.action.data))
        if not self._single:
            return actions
        return actions[0, ...] if self.spec.action.kind == "box" else actions[0]

    def _encode(
        self, observation: Any, first: Any, lanes: Any, executed: Any, mask: Any
    ) -> pb.StepRequest:
        if self._closed:
            raise unknown_session()
        request = pb.StepRequest()
        request.session_id = self.id
        leading: tuple[int, ...] = () if self._single else (self.lanes,)
        if lanes is not None:
            request.lanes.extend(self._lane_numbers(lanes))
            leading = (len(request.lanes),)
        for field, format in self._fields:
            value = self._pick(field, observation) if field.path else observation
            request.observation.add().data = format.encode(value, leading)
        if first is not None and 1 in (flags := self._formats.first.encode(first, leading)):
            request.first.extend(np.frombuffer(flags, bool).tolist())
        if executed is not None:
            request.executed.data = self._formats.action.encode(executed, leading)
        if mask is not None:
            request.mask.data = self._encode_mask(mask, leading)
        if self._with_belief:
            request.with_belief = True
        return request

    def _pick(self, field: Field, observation: Any) -> Any:
        try:
            if (
                not self._single
                and isinstance(observation, list)
                and isinstance(field.path[0], str)
            ):
                return [field.pick(one) for one in observation]
            return field.pick(observation)
        except (KeyError, IndexError, TypeError):
            keys = "".join(f"[{key!r}]" for key in field.path)
            has = f"; it has {list(observation)}" if isinstance(observation, Mapping) else ""
            raise InvalidRequest(f"the model needs observation{keys}{has}") from None

    def _encode_mask(self, mask: Any, leading: tuple[int, ...]) -> bytes:
        format = self._formats.mask
        if format is None:
            raise InvalidRequest("this model was trained without action masks, and takes none")
        # Gymnasium gives a MultiDiscrete mask as a tuple, with an array for each element.
        if isinstance(mask, tuple) and self.spec.action.kind == "multi_discrete":
            parts = [format.cast(part) for part in _leaves(mask)]
            if parts and all(part.ndim and part.shape[:-1] == leading for part in parts):
                mask = np.concatenate(parts, axis=-1)
        return format.encode(mask, leading)

    def _lane_numbers(self, lanes: Any) -> list[int]:
        array = np.asarray(lanes)
        if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
            raise InvalidRequest("lanes must be a list of one or more lane numbers")
        numbers = array.tolist()
        for number in min(numbers), max(numbers):
            if not 0 <= number < self.lanes:
                raise InvalidRequest(
                    f"there is no lane {number}: the session has 0 to {self.lanes - 1}"
                )
        return numbers

    def _mark_restarts(self, request: pb.StepRequest) -> set[int]:
        lanes = request.lanes or range(self.lanes)
        restarting = [lane in self._restarts for lane in lanes]
        given = request.first or restarting
        request.first[:] = list(map(operator.or_, given, restarting))
        return self._restarts.intersection(lanes)

    def _check_accounts_for_pending(self, request: pb.StepRequest, pending: pb.StepRequest) -> None:
        """The caller never saw the pending actions, so the memory must not assume that they ran."""
        lanes = request.lanes or range(self.lanes)
        known = lanes if request.HasField("executed") else compress(lanes, request.first)
        if not set(pending.lanes or range(self.lanes)) <= set(known):
            raise OutOfOrder(
                "the last step was never answered: call settle() for its action, or pass "
                "executed= to say what its lanes did instead"
            )


def _is_retry(request: pb.StepRequest, pending: pb.StepRequest) -> bool:
    return (
        not request.HasField("executed")
        and request.observation == pending.observation
        and request.lanes == pending.lanes
        and request.mask == pending.mask
        and (not request.first or request.first == pending.first)
    )


def _leaves(nested: Any) -> list[Any]:
    if isinstance(nested, tuple):
        return [leaf for part in nested for leaf in _leaves(part)]
    return [nested]
