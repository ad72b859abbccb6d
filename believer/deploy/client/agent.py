"""The interface that a model in this process and a model on a server share."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Self

import numpy as np

from believer.deploy.client.connection import checked_timeout
from believer.deploy.client.conversation import Conversation, opening
from believer.deploy.errors import ServingError
from believer.deploy.session.snapshot import Snapshot
from believer.deploy.session.step import Step
from believer.spec import ModelSpec
from believer.v1 import agent_pb2 as pb


class Agent(ABC):
    """A model that sessions can be opened on. Threads may share an agent, but not a session.

    `spec` describes the model: its observation, action, task and measured return.
    """

    spec: ModelSpec
    _model_name = ""

    def session(
        self,
        seed: int | None = None,
        *,
        most_likely: bool = False,
        belief: bool = False,
        restore: bytes | None = None,
    ) -> Session:
        """Open the memory of one agent.

        Args:
            seed: Fixes the sampling of actions. Random unless given.
            most_likely: Take the most likely action in place of sampling one.
            belief: Set `session.belief` with each action.
            restore: A `snapshot()` of a session of this model, to go on from.
        """
        return Session(self, opening(self._model_name, 1, seed, most_likely, restore), belief)

    def vector_session(
        self,
        lanes: int | None = None,
        seed: int | None = None,
        *,
        most_likely: bool = False,
        belief: bool = False,
        restore: bytes | None = None,
    ) -> VectorSession:
        """Open the memories of `lanes` agents that step in one message. See `session`."""
        start = opening(self._model_name, lanes, seed, most_likely, restore)
        return VectorSession(self, start, belief)

    @abstractmethod
    def close(self) -> None:
        """Release the model or the connection."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _open(self, start: pb.OpenRequest | Snapshot) -> pb.OpenReply: ...

    @abstractmethod
    def _step(self, session: Conversation, step: Step, timeout: float | None) -> list[np.ndarray]:
        """The step's results. The last step again gives the same ones."""

    @abstractmethod
    def _save(self, session_id: str, timeout: float | None) -> Snapshot: ...

    @abstractmethod
    def _close(self, session_id: str) -> None: ...


class _BlockingSession(Conversation):
    def __init__(self, agent: Agent, start: pb.OpenRequest | Snapshot, with_belief: bool) -> None:
        super().__init__(agent._open(start), with_belief)
        self._agent = agent

    def settle(self, timeout: float | None = None) -> Any:
        """Send the pending step again and return its action. The step counts once."""
        return self._take(self._unanswered(), timeout)

    def snapshot(self, timeout: float | None = None) -> bytes:
        """All that the session remembers, for `restore=`. The session itself goes on."""
        self._check_can_save()
        return self._finish_snapshot(self._agent._save(self.id, checked_timeout(timeout)))

    def close(self) -> None:
        """Free the session's lanes. If the server cannot be told, they expire there."""
        if self._mark_closed():
            with suppress(ServingError):
                self._agent._close(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _take(self, step: Step, timeout: float | None) -> Any:
        checked_timeout(timeout)
        try:
            if self._pending is not None and self._pending is not step:
                self._agent._step(self, self._pending, timeout)
            self._begin(step)
            return self._accept(self._agent._step(self, step, timeout))
        except BaseException as error:
            self._fail(step, error)
            raise


class Session(_BlockingSession):
    """One agent's memory. Its first observation, and the first after `reset`, begin an episode."""

    _single = True

    def act(
        self,
        observation: Any,
        *,
        executed: Any = None,
        mask: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """The action for `observation`, both in the environment's own form.

        If a call ends without an answer, its step stays pending. Then call `settle()`, or `act`
        with the same observation, for its action; or go on by passing `executed`.

        Args:
            executed: The action that really ran, if it was not the last one returned.
            mask: Which actions are allowed, for a model trained with masks.
            timeout: Seconds to wait for a server, in place of the connection's.
        """
        return self._take(self._prepare(observation, None, None, executed, mask), timeout)


class VectorSession(_BlockingSession):
    """The memories of several agents. Every value has a leading axis of the lanes in the step."""

    _single = False

    def act(
        self,
        observations: Any,
        *,
        first: Any = None,
        lanes: Any = None,
        executed: Any = None,
        mask: Any = None,
        timeout: float | None = None,
    ) -> Any:
        """The actions for `observations`, batched as a Gymnasium vector environment batches them.

        Args:
            first: For each lane in the step, whether it begins an episode. A lane's very first
                step always does.
            lanes: The lanes that step, if not all. The others are untouched.
            executed, mask, timeout: As in `Session.act`.
        """
        return self._take(self._prepare(observations, first, lanes, executed, mask), timeout)
