"""What the estimate and the surprise add to a step in this process."""

import time

import numpy as np

from believer.deploy.client.local import LocalAgent
from believer.deploy.model import Model
from believer.deploy.model.runtime import lowest
from believer.spec import nest
from believer.train import Run
from believer.train.exporting.graphs import Wiring
from believer.train.exporting.writing import compile_agent
from believer.train.run.scores import Scores

LANES = (1, 256)
TURN_SECONDS = 0.002


def without_them(run: Run) -> Model:
    """The run's agent, exported as if neither existed."""
    wiring = Wiring(run.load("best").build(run.config).agent)
    wiring.readout = None
    return Model(compile_agent(wiring, run.load_episodes("episodes").experience, Scores()))


def step_seconds(without: Model, model: Model, lanes: int, seconds: float) -> list[float]:
    """The median step `without` them, of a session that does not ask, and of one that does.

    The three take short turns, so that whatever else the machine does slows them alike.
    """
    observation = nest(model.spec.observation, [lowest(f, lanes) for f in model.spec.observation])
    mask = np.ones((lanes, model.spec.mask_size), bool) if model.spec.masked else None
    bare, agent = LocalAgent(without), LocalAgent(model)
    sessions = [
        side.vector_session(lanes, 0, belief=asks)
        for side, asks in ((bare, False), (agent, False), (agent, True))
    ]
    times: list[list[float]] = [[] for _ in sessions]
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        for session, own in zip(sessions, times, strict=True):
            turn = time.perf_counter() + TURN_SECONDS
            while (began := time.perf_counter()) < turn:
                session.act(observation, mask=mask)
                own.append(time.perf_counter() - began)
    return [float(np.median(own)) for own in times]
