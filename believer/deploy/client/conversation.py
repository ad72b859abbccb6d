"""The caller's side of a session, without any I/O: numbering, resets and the pending step.

The in-process, blocking and asyncio sessions differ only in how they get a step's results.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from believer.deploy.client.belief import Belief
from believer.deploy.client.encoding import Encoder
from believer.deploy.errors import (
    InvalidRequest,
    NotFound,
    OutOfOrder,
    ServingError,
    StepConflict,
    unknown_session,
)
from believer.deploy.files import read_spec
from believer.deploy.session.messages import read_reply, write_request
from believer.deploy.session.snapshot import Snapshot
from believer.deploy.session.step import Step
from believer.v1 import agent_pb2 as pb


def opening(
    model: str, lanes: int | None, seed: int | None, most_likely: bool, restore: bytes | None
) -> pb.OpenRequest | Snapshot:
    """What a session starts from, given the arguments of `Agent.vector_session`."""
    if restore is not None:
        snapshot = Snapshot.read(restore)
        if seed is not None or most_likely > snapshot.header.most_likely:
            raise InvalidRequest("a snapshot has its own seed and most_likely: leave them out")
        if lanes not in (None, found := snapshot.header.lanes):
            raise InvalidRequest(
                f"the snapshot has {found} lanes, not {lanes}: use vector_session(restore=...)"
            )
        return snapshot
    if not isinstance(lanes, int | np.integer) or not 0 < lanes < 2**32:
        raise InvalidRequest(f"a session needs a whole number of lanes from 1 up, got {lanes!r}")
    if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
        raise InvalidRequest(f"a seed is a whole number from 0 to 2**64 - 1, got {seed!r}")
    return pb.OpenRequest(model=model, lanes=lanes, seed=seed, most_likely=most_likely)


@lru_cache(maxsize=16)
def _encoder(spec_json: str) -> Encoder:
    return Encoder(read_spec(spec_json))


class Conversation:
    """One session as its caller sees it.

    A subclass takes a step by `_prepare`, `_begin` and `_accept`, and calls `_fail` if anything
    at all is raised once it is prepared.

    Attributes:
        id: The session's secret id.
        spec: The model that the session is pinned to.
        lanes: How many lanes it has.
        belief: The belief behind the last action, if the session was opened with `belief=True`.
    """

    _single: bool  # Values have no leading axis of lanes.

    def __init__(self, opened: pb.OpenReply, with_belief: bool) -> None:
        self._encoder = _encoder(opened.model.spec_json)
        self.id = opened.session_id
        self.spec = self._encoder.spec
        self.lanes = opened.lanes
        self.belief: Belief | None = None
        self._max_message_bytes = opened.max_message_bytes
        self._leading = () if self._single else (self.lanes,)
        self._action_index = (0, ...) if self.spec.action.kind == "box" else 0
        # Only steps that cost alike, and little, may wait for each other.
        self._bundles = opened.takes_bundles and self._single and not with_belief
        self._with_belief = with_belief
        self._extras = tuple(self._encoder.formats.extras) if with_belief else ()
        self._closed = False
        self._ended: ServingError | None = None  # Why it can take no more steps.
        self._number = 0  # Of the last step that was sent and not refused.
        self._pending: Step | None = None
        # Lanes whose next step begins an episode, and those that the pending step took over.
        self._restarts = set(opened.restarts)
        self._pending_restarts: set[int] = set()

    @property
    def pending(self) -> bool:
        """Whether a step was sent and its action never returned."""
        return self._pending is not None

    def reset(self) -> None:
        """Make each lane's next observation the first of an episode."""
        self._restarts = set(range(self.lanes))

    def _prepare(self, observation: Any, first: Any, lanes: Any, executed: Any, mask: Any) -> Step:
        """The pending step if this repeats it. Otherwise the next, to send once that is settled."""
        if self._ended:
            raise self._ended.with_traceback(None)
        step = self._encoder.encode(self._leading, observation, first, lanes, executed, mask)
        step.number = self._number + 1
        if self._with_belief:
            step.extras = self._encoder.formats.belief()
        restarting = self._restarts and self._mark_restarts(step)
        if self._pending is not None:
            if not restarting and _is_retry(step, self._pending):
                return self._pending
            self._check_accounts_for_pending(step, self._pending)
        return step

    def _unanswered(self) -> Step:
        if self._ended:
            raise self._ended.with_traceback(None)
        if self._pending is None:
            raise OutOfOrder("no step is pending")
        return self._pending

    def _begin(self, step: Step) -> None:
        if step is not self._pending:
            rest = taken = self._restarts
            if rest:
                taken = rest.intersection(self._lanes_of(step))
                rest = rest - taken
            # With no call among the assignments, Ctrl-C comes either before them all or after.
            done = step, step.number, rest, taken
            self._pending, self._number, self._restarts, self._pending_restarts = done

    def _request(self, step: Step) -> bytes:
        """The step as a message to a server."""
        request = write_request(self.id, step)
        if len(request) > self._max_message_bytes:
            raise InvalidRequest(
                f"the step is {len(request)} bytes and the server accepts "
                f"{self._max_message_bytes}: send fewer lanes at a time"
            )
        return request

    def _results(self, reply: bytes) -> list[np.ndarray]:
        return read_reply(reply, self._encoder.formats, self._extras)

    def _accept(self, results: list[np.ndarray]) -> Any:
        """The action, as the environment takes it."""
        if self._extras:
            arrays = (rows[0] if self._single else rows for rows in results[1:])
            self.belief = Belief.of(self.spec, dict(zip(self._extras, arrays, strict=True)))
        action = results[0][self._action_index] if self._single else results[0]
        if self.spec.action.parts:
            action = self.spec.action.unpack(action)
        self._pending = None
        return action

    def _fail(self, step: Step, error: BaseException) -> None:
        if isinstance(error, InvalidRequest):
            # After any other error, an earlier copy of the step may still have been taken.
            self._pending, self._number = None, self._number - 1
            self._restarts = self._restarts | self._pending_restarts
        elif isinstance(error, NotFound | OutOfOrder | StepConflict):
            self._pending, self._ended = None, error
        elif step.number == self._number:
            self._pending = step  # It may have been accepted, but the caller has no action.

    def _check_can_save(self) -> None:
        if self._ended:
            raise self._ended.with_traceback(None)
        if self._pending is not None:
            raise OutOfOrder("the last step was never answered: call settle() before snapshot()")

    def _finish_snapshot(self, snapshot: Snapshot) -> bytes:
        return b"".join(replace(snapshot, restarts=tuple(sorted(self._restarts))).parts())

    def _mark_closed(self) -> bool:
        """True the first time."""
        was_open, self._closed, self._ended = not self._closed, True, unknown_session()
        return was_open

    def _lanes_of(self, step: Step) -> range | list[int]:
        return range(self.lanes) if step.lanes is None else step.lanes.tolist()

    def _mark_restarts(self, step: Step) -> bool:
        restarting = [lane in self._restarts for lane in self._lanes_of(step)]
        if not any(restarting):
            return False
        step.first = bytes(map(max, restarting, step.first or restarting, strict=True))
        return True

    def _check_accounts_for_pending(self, step: Step, pending: Step) -> None:
        """The caller never saw the pending actions, so the memory must not assume that they ran."""
        lanes = self._lanes_of(step)
        known = lanes if step.executed else compress(lanes, step.first)
        if not set(self._lanes_of(pending)) <= set(known):
            raise OutOfOrder(
                "the last step was never answered: call settle() for its action, or pass "
                "executed= to say what its lanes did instead"
            )


def _is_retry(step: Step, pending: Step) -> bool:
    return (
        not step.executed
        and step.observation == pending.observation
        and np.array_equal(step.lanes, pending.lanes)  # type: ignore[arg-type]
        and step.mask == pending.mask
        and step.first in (b"", pending.first)
    )
