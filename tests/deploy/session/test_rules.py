"""Random lives of sessions, on one server and across replicas, against undisturbed twins."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, rule, run_state_machine_as_test

from believer.deploy import VectorSession, load
from believer.v1 import agent_pb2 as pb
from tests.deploy.support import Raw, action_of, assert_same, readings, refused, step_request

LANES = 3
routes = st.integers(0, 1)


@dataclass
class Life:
    id: str
    twin: VectorSession  # Sees each accepted step once, and nothing else.
    steps: int = 0
    last: tuple[pb.StepRequest, pb.StepReply] | None = None
    closed: bool = False

    def next_request(self, observations, **fields):
        return step_request(self.id, self.steps + 1, observations, **fields)

    def accept(self, request, reply):
        observations = np.frombuffer(request.observation[0].data, np.float32).reshape(-1, 4)
        expected = self.twin.act(
            observations, lanes=list(request.lanes) or None, first=list(request.first) or None
        )
        assert_same(action_of(reply), expected.ravel())
        self.steps += 1
        self.last = request, reply


class SessionRules(RuleBasedStateMachine):
    lives = Bundle("lives")

    def __init__(self, stubs, local):
        super().__init__()
        self.stubs, self.local = stubs, local

    def expect(self, code, life, route, request):
        with refused("NOT_FOUND" if life.closed else code):
            self.stubs[route].Step(request)

    @rule(target=lives, route=routes, seed=st.integers(0, 2**64 - 1))
    def open(self, route, seed):
        return Life(
            self.stubs[route].open(seed, lanes=LANES), self.local.vector_session(LANES, seed)
        )

    @rule(
        life=lives,
        lanes=st.lists(st.integers(0, LANES - 1), unique=True),
        first=st.booleans(),
        copies=st.lists(routes, min_size=1, max_size=3),
    )
    def step_with_racing_copies(self, life, lanes, first, copies):
        count = len(lanes) or LANES
        observations = readings(count, seed=life.steps)
        request = life.next_request(observations, lanes=lanes, first=[first] * count)
        if life.closed:
            self.expect("NOT_FOUND", life, copies[0], request)
            return
        calls = [self.stubs[route].Step.future(request) for route in copies]
        replies = [call.result() for call in calls]
        assert replies == replies[:1] * len(copies)
        life.accept(request, replies[0])

    @rule(life=lives)
    def race_two_different_steps(self, life):
        if life.closed:
            return
        requests = [life.next_request(readings(LANES, seed=seed)) for seed in (1, 2)]
        calls = [stub.Step.future(one) for stub, one in zip(self.stubs, requests, strict=True)]
        codes = [call.code().name for call in calls]
        assert sorted(codes) == ["ALREADY_EXISTS", "OK"]
        winner = codes.index("OK")
        life.accept(requests[winner], calls[winner].result())

    @rule(life=lives, route=routes)
    def repeat(self, life, route):
        if life.last and not life.closed:
            assert self.stubs[route].Step(life.last[0]) == life.last[1]

    @rule(life=lives, route=routes, offset=st.sampled_from([-2, -1, 0, 2, 50]))
    def use_a_wrong_number(self, life, route, offset):
        if (number := life.steps + offset) > 0:
            request = step_request(life.id, number, np.zeros((LANES, 4)))
            self.expect("FAILED_PRECONDITION" if offset else "ALREADY_EXISTS", life, route, request)

    @rule(life=lives, route=routes, value=st.sampled_from([np.nan, np.inf, 1e38]))
    def spoil_one_lane(self, life, route, value):
        observations = readings(LANES)
        observations[-1, 0] = value
        self.expect("INVALID_ARGUMENT", life, route, life.next_request(observations))

    @rule(life=lives, route=routes)
    def close_if_well_used(self, life, route):
        if life.steps >= 3 and not life.closed:
            self.stubs[route].CloseSession(pb.CloseRequest(session_id=life.id))
            life.closed = True


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_session_rules(request, model, store):
    if store == "redis":
        servers = request.getfixturevalue("replicas")
    else:
        servers = [request.getfixturevalue("server")] * 2
    with ExitStack() as stack:
        stubs = [stack.enter_context(Raw(server.address)) for server in servers]
        local = stack.enter_context(load(model))
        run_state_machine_as_test(
            lambda: SessionRules(stubs, local),
            settings=settings(
                max_examples=25, stateful_step_count=30, deadline=None, derandomize=True
            ),
        )
