"""How well the surprise tells an episode with a fault from one without."""

import numpy as np

from believer.deploy import Agent
from believer.envs.simulator import Simulator
from believer.spec import nest

ONSET, WINDOW = 40, 50  # Steps.
GAINS = {"Gain × 0.5": 0.5, "Gain × 1.5": 1.5}
DELAYS = {"Delay 1": 1, "Delay 3": 3}
BIASES = {"Bias 1 sd": 1, "Bias 3 sd": 3}  # Of that sensor's ordinary readings.
FAULTS = (*GAINS, *DELAYS, "Stuck", *BIASES)


def peaks(
    agent: Agent, simulator: Simulator, fault: str | None, spreads: np.ndarray, seed: int
) -> np.ndarray:
    """The highest surprise in the window, for each episode that lasted until it began.

    The session is told nothing of the fault. Lane i's faulty sensor is number i, counting round.
    """
    lanes, frame = np.arange(simulator.lanes), simulator.reset(seed)
    sensors, field = (lanes, lanes % len(spreads)), agent.spec.action
    highest, going = np.full(len(lanes), -1.0), np.ones(len(lanes), bool)
    first, chosen, held = going.copy(), [], None
    with agent.vector_session(len(lanes), seed, belief=True) as session:
        for step in range(ONSET + WINDOW):
            readings, active = frame.observation[0].reshape(len(lanes), -1), step >= ONSET
            if not active:
                held = readings[sensors]
            elif fault == "Stuck":
                readings[sensors] = held
            elif fault in BIASES:
                readings[sensors] += BIASES[fault] * spreads[sensors[1]]
            arrays = [readings.reshape(frame.observation[0].shape), *frame.observation[1:]]
            chosen.append(action := session.act(nest(agent.spec.observation, arrays), first=first))
            if active:
                highest[going] = np.maximum(highest, session.belief.surprise)[going]
                action = chosen[-1 - DELAYS.get(fault, 0)] * GAINS.get(fault, 1)
            result = simulator.step(action.clip(*field.bounds()).astype(field.dtype))
            frame, first = result.frame, result.first
            going &= ~(result.terminated | result.truncated)
    return highest[highest >= 0]


def auroc(ordinary: np.ndarray, faulty: np.ndarray) -> float:
    """The chance that a faulty episode scores above an ordinary one. A tie counts half."""
    return float(np.mean((1 + np.sign(faulty[:, None] - ordinary)) / 2))


def detection(agent: Agent, simulator: Simulator, spreads: np.ndarray, seed: int) -> list[float]:
    """The AUROC for each of FAULTS."""
    ordinary = peaks(agent, simulator, None, spreads, seed)
    return [auroc(ordinary, peaks(agent, simulator, fault, spreads, seed + 1)) for fault in FAULTS]
