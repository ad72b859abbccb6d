"""A large request is read as protobuf would read it."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from believer.deploy import InvalidRequest
from believer.deploy.session.large_request import LargeRequest
from believer.v1 import agent_pb2 as pb

tensors = st.builds(
    pb.Tensor, data=st.binary(max_size=200), values=st.lists(st.floats(-9, 9), max_size=20)
)
requests = st.builds(
    pb.StepRequest,
    session_id=st.text(max_size=5),
    step=st.integers(0, 2**64 - 1),
    observation=st.lists(tensors, max_size=3),
    lanes=st.lists(st.integers(0, 2**32 - 1), max_size=3),
    first=st.lists(st.booleans(), max_size=3),
    executed=st.none() | tensors,
    mask=st.none() | tensors,
    with_belief=st.booleans(),
)


def contents(request):
    tensors = [*request.observation, request.executed, request.mask]
    return (
        [
            getattr(request, name)
            for name in ("session_id", "step", "lanes", "first", "with_belief")
        ],
        [request.HasField("executed"), request.HasField("mask")],
        [(bytes(one.data), np.array(one.values, float).tobytes()) for one in tensors],
    )


@settings(max_examples=100, deadline=None, derandomize=True)
@given(requests)
def test_it_reads_what_protobuf_wrote(request):
    assert contents(LargeRequest(request.SerializeToString(), 1000)) == contents(request)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(requests, st.integers(0, 100), st.integers(0, 900), st.binary(max_size=3))
def test_damage_is_refused_or_read_as_protobuf_reads_it(request, start, cut, new):
    payload = request.SerializeToString()
    payload = payload[:start] + new + payload[start + cut :]
    try:
        read = LargeRequest(payload, 10_000)
    except DecodeError:
        return
    assert contents(read) == contents(pb.StepRequest.FromString(payload))


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"\x1a\x00" * 10_000, "over 2048 fields"),
        (b"\x1a\x80\x40" + b"\x0a\x00" * 4096, "over 2048 fields"),
        (pb.StepRequest(lanes=[0] * 2000).SerializeToString(), "more lanes"),
    ],
    ids=["tensors", "within a tensor", "lanes"],
)
def test_a_request_that_would_swell_is_refused_first(payload, cause):
    with pytest.raises(InvalidRequest, match=cause):
        LargeRequest(payload, 1000)
