"""The promises of the .proto, through the generated stubs alone."""

import ast
import hashlib
import re
import subprocess
import sys

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.v1 import agent_pb2 as pb
from tests.deploy.support import (
    ROOT,
    Raw,
    action_of,
    assert_same,
    readings,
    refused,
    step_request,
    undisturbed,
)

INVALID_ARGUMENT = grpc.StatusCode.INVALID_ARGUMENT.value[0]


def test_the_committed_stubs_match_the_proto(tmp_path):
    """By what they describe, since `make stubs` writes them with an older generator."""
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos", f"--python_out={tmp_path}"]
    subprocess.run([*protoc, "protos/believer/v1/agent.proto"], cwd=ROOT, check=True)
    source = (tmp_path / "believer/v1/agent_pb2.py").read_text()
    (descriptor,) = re.findall(r"AddSerializedFile\((.*)\)", source)
    assert ast.literal_eval(descriptor) == pb.DESCRIPTOR.serialized_pb
    with Raw("127.0.0.1:1") as stub:  # It connects only when it is called.
        methods = pb.DESCRIPTOR.services_by_name["Agent"].methods_by_name
        assert vars(stub).keys() == {"channel", *methods}
    types = (ROOT / "believer/v1/agent_pb2.pyi").read_text()
    slots = dict(
        re.findall(r"^class (\w+)\(_message.Message\):\n    __slots__ = (.*)", types, re.M)
    )
    for name, message in pb.DESCRIPTOR.message_types_by_name.items():
        assert ast.literal_eval(slots[name]) == tuple(message.fields_by_name)


def test_describe_gives_the_layout_and_the_hash(raw, model):
    (described,) = raw.Describe(pb.DescribeRequest()).models
    assert described.name == "agent"
    assert described.sha256 == hashlib.sha256(model.read_bytes()).hexdigest()
    assert list(described.observation) == [
        pb.Field(name="observation", kind="box", dtype="float32", shape=[4], low=[-1], high=[1])
    ]
    assert (described.action.shape, described.mask_size, described.belief_size) == ([2], 0, 3)


def test_session_ids_are_long_and_unrelated_to_the_request(raw):
    ids = {raw.open(seed=0) for _ in range(20)}
    assert len(ids) == 20
    assert {len(bytes.fromhex(id)) for id in ids} == {16}


def test_a_repeat_gets_the_same_reply_and_other_numbers_are_errors(raw, model):
    session, observations = raw.open(), readings(3)
    actions = [raw.act(session, step, observations[step - 1]) for step in (1, 2)]
    np.testing.assert_array_equal(raw.act(session, 2, observations[1]), actions[1])
    with refused("ALREADY_EXISTS"):
        raw.act(session, 2, observations[2])
    with refused("ALREADY_EXISTS"):
        raw.act(session, 2, observations[1], first=[True])
    with refused("FAILED_PRECONDITION", "next is 3"):
        raw.act(session, 4, observations[2])
    with refused("FAILED_PRECONDITION", "next is 3"):
        raw.act(session, 1, observations[0])
    actions.append(raw.act(session, 3, observations[2]))
    assert_same(actions, undisturbed(model, observations))


def test_an_unknown_or_closed_session_is_an_error(raw):
    session = raw.open()
    raw.CloseSession(pb.CloseRequest(session_id=session))
    for id in session, "", "0" * 32:
        with refused("NOT_FOUND"):
            raw.act(id, 1, readings())
        with refused("NOT_FOUND"):
            raw.CloseSession(pb.CloseRequest(session_id=id))
    with refused("NOT_FOUND", "it has agent"):
        raw.open(model="other")


def test_a_session_outlives_its_connection(server, model):
    observations, actions = readings(3), []
    with Raw(server.address) as raw:
        session = raw.open()
    for step, observation in enumerate(observations, 1):
        with Raw(server.address) as raw:
            actions.append(
                action_of(next(raw.Steps(iter([step_request(session, step, observation)]))))
            )
    assert_same(actions, undisturbed(model, observations))


def test_one_stream_carries_many_sessions_and_survives_a_refusal(raw, model):
    sessions, observations = [raw.open(seed) for seed in range(3)], readings(4)
    requests = [
        step_request(session, step, observation)
        for step, observation in enumerate(observations, 1)
        for session in sessions
    ]
    requests.insert(4, step_request(sessions[1], 2, np.full(4, np.nan)))
    replies = list(raw.Steps(iter(requests)))
    bad = replies.pop(4)
    assert (bad.step, bad.error.code) == (2, INVALID_ARGUMENT)
    for seed in range(3):
        actions = [action_of(reply) for reply in replies[seed::3]]
        assert_same(actions, undisturbed(model, observations, seed))


def test_a_bundle_gets_the_replies_that_its_steps_would_get_singly(raw, model):
    one, wide, observations = raw.open(), raw.open(lanes=1000), readings(2)
    requests = [
        step_request(one, 1, observations[0]),
        step_request("unknown", 7, observations[0]),
        step_request(wide, 1, readings(1000), with_belief=True),
        step_request(one, 1, observations[0]),
    ]
    bundles = [[request.SerializeToString() for request in requests], [b"\xff"], []]
    first, second, third = (
        list(map(pb.StepReply.FromString, bundle.messages))
        for bundle in raw.Bundles(pb.Bundle(messages=messages) for messages in bundles)
    )
    assert (first[1].step, first[1].error.code) == (7, grpc.StatusCode.NOT_FOUND.value[0])
    assert [first[at] for at in (0, 2, 3)] == [raw.Step(requests[at]) for at in (0, 2, 3)]
    assert ([reply.error.code for reply in second], third) == ([INVALID_ARGUMENT], [])
    actions = action_of(first[0]), raw.act(one, 2, observations[1])
    assert_same(actions, undisturbed(model, observations))
    for messages in [b""] * 65, [bytes(2**16)]:
        with refused("INVALID_ARGUMENT", "at most 64 steps"):
            next(raw.Bundles(iter([pb.Bundle(messages=messages)])))


def test_plain_numbers_work_in_place_of_bytes(raw, model):
    tensor = pb.Tensor(values=readings().tolist())
    request = pb.StepRequest(session_id=raw.open(), step=1, observation=[tensor], with_belief=True)
    reply = raw.Step(request)
    assert_same(list(reply.action.values), undisturbed(model, [readings()])[0])
    assert (len(reply.belief_mean.values), reply.action.data) == (3, b"")


def test_the_belief_is_sent_only_when_asked_for(raw):
    reply = raw.Step(step_request(raw.open(), 1, readings()))
    assert [field.name for field, _ in reply.ListFields()] == ["step", "action"]


GOOD = pb.Tensor(data=readings(2).tobytes())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"step": 0}, "count from 1"),
        ({"observation": []}, "got 0 observation tensors"),
        ({"observation": [GOOD, GOOD]}, "got 2 observation tensors"),
        ({"observation": [pb.Tensor(data=bytes(31))]}, "31 bytes, expected 32 for float32[2, 4]"),
        ({"observation": [pb.Tensor(values=[0] * 4)]}, "4 values, expected 8"),
        ({"observation": [pb.Tensor(data=GOOD.data, values=[0] * 8)]}, "both data and values"),
        ({"observation": [pb.Tensor(values=[np.inf] * 8)]}, "NaN or infinity"),
        ({"lanes": [0, 2]}, "no lane 2"),
        ({"lanes": [1, 1]}, "twice"),
        ({"lanes": [0, 1, 0]}, "3 lanes of 2"),
        ({"first": [True]}, "1 entries for 2 lanes"),
        ({"executed": pb.Tensor()}, "executed has 0 bytes"),
        ({"mask": pb.Tensor(data=b"\1\1")}, "takes none"),
    ],
)
def test_a_malformed_step_gets_a_precise_status_and_keeps_its_number(raw, fields, cause):
    good = {"session_id": raw.open(lanes=2), "step": 1, "observation": [GOOD]}
    with refused("INVALID_ARGUMENT", cause):
        raw.Step(pb.StepRequest(**good | fields))
    expected = raw.act(raw.open(lanes=2), 1, readings(2))
    assert_same(action_of(raw.Step(pb.StepRequest(**good))), expected)


@pytest.mark.parametrize(
    "method", ["Describe", "OpenSession", "Step", "SaveSession", "RestoreSession", "CloseSession"]
)
def test_bytes_that_do_not_parse_are_an_invalid_argument(raw, method):
    with refused("INVALID_ARGUMENT", "not a valid"):
        raw.channel.unary_unary(f"/believer.v1.Agent/{method}")(b"\xff\xff\xff")


def test_no_corruption_of_a_step_is_an_internal_error(raw):
    steps = raw.channel.stream_stream("/believer.v1.Agent/Steps")
    expected = {0, INVALID_ARGUMENT, 5, 9}  # Also OK, NOT_FOUND and FAILED_PRECONDITION.

    @settings(max_examples=100, deadline=None, derandomize=True)
    @given(start=st.integers(0, 90), length=st.integers(0, 4), garbage=st.binary(max_size=6))
    def check(start, length, garbage):
        request = step_request(raw.open(lanes=3), 1, readings(2), lanes=[2, 0], first=[True, False])
        payload = bytearray(request.SerializeToString())
        payload[start : start + length] = garbage
        (reply,) = steps(iter([bytes(payload)]))
        assert pb.StepReply.FromString(reply).error.code in expected

    check()
