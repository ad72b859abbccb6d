"""An agent that runs in this process, under the same rules as the server's."""

import numpy as np

from believer.deploy.client.agent import Agent
from believer.deploy.client.conversation import Conversation
from believer.deploy.errors import InvalidRequest, unknown_session
from believer.deploy.model import Model
from believer.deploy.session.engine import Engine, Parts
from believer.deploy.session.snapshot import Snapshot
from believer.deploy.session.state import SessionState, seed_of
from believer.deploy.session.step import Step, flat
from believer.v1 import agent_pb2 as pb

MAX_LANES = 2**20


class _Sessions(dict[str, SessionState]):
    def __missing__(self, id: str) -> SessionState:
        raise unknown_session()


class LocalAgent(Agent):
    def __init__(self, model: Model) -> None:
        self.spec = model.spec
        self._engine = Engine(model)
        self._description = self._engine.describe("")
        self._sessions = _Sessions()

    def close(self) -> None:
        self._sessions.clear()

    def _open(self, start: pb.OpenRequest | Snapshot) -> pb.OpenReply:
        engine = self._engine
        restarts: tuple[int, ...] = ()
        if isinstance(start, Snapshot):
            engine.check_header(start.header)
            engine.check_records(start.records)
            state = SessionState(engine, bytearray(start.records), start.header.most_likely)
            restarts = start.restarts
        elif start.lanes > MAX_LANES:
            raise InvalidRequest(f"a session has at most {MAX_LANES} lanes, got {start.lanes}")
        else:
            records = engine.blank_records(seed_of(start), range(start.lanes))
            state = SessionState(engine, records, start.most_likely)
        self._sessions[state.id] = state
        return pb.OpenReply(
            session_id=state.id, model=self._description, lanes=state.lanes, restarts=restarts
        )

    def _step(self, session: Conversation, step: Step, timeout: float | None) -> list[np.ndarray]:
        state, engine = self._sessions[session.id], self._engine
        if step.number == state.number:  # Ctrl-C kept its results from the caller.
            return state.reply
        state.lend(step)
        step.error = None
        if step.count <= engine.run_lanes:
            engine.run([step])
        else:
            parts = Parts(engine, step)
            for start in range(0, step.count, parts.lanes):
                parts.run(start)
        if step.error:
            raise step.error
        state.apply(step, step.results)
        return step.results

    def _save(self, session_id: str, timeout: float | None) -> Snapshot:
        state = self._sessions[session_id]
        return Snapshot(state.header(), flat(state.records))

    def _close(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)
