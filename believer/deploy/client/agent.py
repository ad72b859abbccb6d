"""The interface that a model in this process and a model on a server share."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Self

from believer.deploy.client.conversation import Conversation, open_request
from believer.deploy.errors import ServingError
from believer.spec import ModelSpec
from believer.v1 import agent_pb2 as pb


class Agent(ABC):
    """A model that sessions can be opened on. Threads may share an agent, but not a session.

    `spec` describes the model: its observation, action, task and measured return.
    """

    spec: ModelSpec
    _model_name = ""

    def session(
        self, seed: int | None = None, *, most_likely: bool = False, belief: bool = False
    ) -> "Session":
        """Open the memory of one agent.

        Args:
            seed: Fixes the sampling of actions. Random unless given.
            most_likely: Take the most likely action in place of sampling one.
            belief: Set `session.belief` with each action.
        """
        opened = self._open(open_request(self._model_name, 1, seed, most_likely))
        return Session(self, opened, belief)

    def vector_session(
        self,
        lanes: int,
        seed: int | None = None,
        *,
        most_likely: bool = False,
        belief: bool = False,
    ) -> "VectorSession":
        """Open the memories of `lanes` agents that step in one message. See `session`."""
        opened = self._open(open_request(self._model_name, lanes, seed, most_likely))
        return VectorSession(self, opened, belief)

    @abstractmethod
    def close(self) -> None:
        """Release the model or the connection."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _open(self, request: pb.OpenRequest) -> pb.OpenReply: ...

    @abstractmethod
    def _step(self, request: bytes, timeout: float | None) -> pb.StepReply: ...

    @abstractmethod
    def _close(self, session_id: str) -> None: ...


class _BlockingSession(Conversation):
    def __init__(self, agent: Agent, opened: pb.OpenReply, with_belief: bool) -> None:
        super().__init__(opened, with_belief)
        self._agent = agent

    def settle(self, timeout: float | None = None) -> Any:
        """Send the pending step again and return its action. The step counts once."""
        return self._receive(self._agent._step(self._unanswered(), timeout))

    def close(self) -> None:
        """Free the session's lanes. If the server cannot be told, they expire there."""
        if not self._closed:
            self._closed = True
            with suppress(ServingError):
                self._agent._close(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
        for request in self._plan(observation, None, None, executed, mask):
            action = self._receive(self._agent._step(request, timeout))
        return action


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
        for request in self._plan(observations, first, lanes, executed, mask):
            actions = self._receive(self._agent._step(request, timeout))
        return actions
