"""An agent that runs in this process, under the same rules as the server's."""

import math

from believer.deploy.client.agent import Agent
from believer.deploy.errors import InvalidRequest, ServingError, unknown_session
from believer.deploy.model import Model
from believer.deploy.session.engine import Engine
from believer.deploy.session.state import SessionState
from believer.deploy.session.step import refusal
from believer.v1 import agent_pb2 as pb

MAX_LANES = 2**20
_MAX_PROTOBUF_BYTES = 2**31 - 1


class LocalAgent(Agent):
    def __init__(self, model: Model) -> None:
        self.spec = model.spec
        self._engine = Engine(model)
        self._description = self._engine.describe("")
        self._sessions: dict[str, SessionState] = {}

    def close(self) -> None:
        self._sessions.clear()

    def _open(self, request: pb.OpenRequest) -> pb.OpenReply:
        if request.lanes > MAX_LANES:
            raise InvalidRequest(f"a session has at most {MAX_LANES} lanes, got {request.lanes}")
        session = SessionState.begin(self._engine, request)
        self._sessions[session.id] = session
        return pb.OpenReply(
            session_id=session.id,
            model=self._description,
            lanes=session.lanes,
            idle_seconds=math.inf,
            max_message_bytes=_MAX_PROTOBUF_BYTES,
        )

    def _step(self, request: bytes, timeout: float | None) -> pb.StepReply:
        try:
            return pb.StepReply.FromString(self._take(pb.StepRequest.FromString(request)))
        except ServingError as error:
            return refusal(error)

    def _take(self, request: pb.StepRequest) -> bytes:
        session = self._sessions.get(request.session_id)
        if session is None:
            raise unknown_session()
        step = session.consider(request)
        if isinstance(step, bytes):
            return step
        self._engine.run([step])
        if step.error:
            raise step.error
        session.apply(step)
        return step.reply

    def _close(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)
