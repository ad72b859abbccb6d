"""Run trained agents, in this process or on a server, through one interface.

with connect("127.0.0.1:50051") as agent:  # or load("sphinx.onnx")
    with agent.session(seed=0) as session:
        action = session.act(observation)
"""

from pathlib import Path
from typing import Unpack

from believer.deploy.client.agent import Agent, Session, VectorSession
from believer.deploy.client.awaited import (
    AsyncAgent,
    AsyncSession,
    AsyncVectorSession,
    connect_async,
)
from believer.deploy.client.belief import Belief, Estimate
from believer.deploy.client.blocking import connect
from believer.deploy.client.connection import SCHEME, ConnectOptions
from believer.deploy.errors import (
    DeadlineExceeded,
    InvalidRequest,
    ModelError,
    NotFound,
    OutOfOrder,
    Overloaded,
    ServingError,
    StepConflict,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "Agent",
    "AsyncAgent",
    "AsyncSession",
    "AsyncVectorSession",
    "Belief",
    "ConnectOptions",
    "DeadlineExceeded",
    "Estimate",
    "InvalidRequest",
    "ModelError",
    "NotFound",
    "OutOfOrder",
    "Overloaded",
    "ServingError",
    "Session",
    "StepConflict",
    "Unauthenticated",
    "Unavailable",
    "VectorSession",
    "connect",
    "connect_async",
    "load",
    "open_target",
]


def load(model: str | Path, device: str = "cpu") -> Agent:
    """An agent that runs a model file, or a shipped model by its short name, in this process."""
    # A program that only connects to a server should not pay for importing onnxruntime.
    from believer.deploy.client.local import LocalAgent
    from believer.deploy.model import Model

    return LocalAgent(Model.read(model, device))


def open_target(target: str | Path, **options: Unpack[ConnectOptions]) -> Agent:
    """Connect to `grpc://host:port[/model]` with `options`, or load any other target."""
    if str(target).startswith(SCHEME):
        return connect(str(target), **options)
    return load(target)
