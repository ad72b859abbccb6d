"""`python -m benchmarks.provider`: each shipped model on the CUDA provider, beside the CPU's."""

import numpy as np

from believer.deploy import Agent, load
from believer.deploy.bench import sample_observation, time_calls
from believer.envs import TASKS, open_simulator
from believer.tables import markdown

LANES, STEPS = 256, 200


def agreement(task: str, cpu: Agent, gpu: Agent) -> list[str]:
    """Both see the CPU's episodes, with the same noise. Each keeps its own memory."""
    differing, furthest, executed = 0, 0.0, None
    with (
        open_simulator(task, LANES, privileged=False) as simulator,
        cpu.vector_session(LANES, 0) as ours,
        gpu.vector_session(LANES, 0) as theirs,
    ):
        frame, first = simulator.reset(0), None
        for _ in range(STEPS):
            other = theirs.act(frame.observation[0], first=first, executed=executed)
            executed = ours.act(frame.observation[0], first=first)
            gaps = np.abs(other - executed).reshape(LANES, -1).max(1)
            differing, furthest = differing + (gaps > 1e-3).sum(), max(furthest, gaps.max())
            step = simulator.step(executed)
            frame, first = step.frame, step.first
    return [f"{differing} of {LANES * STEPS:,}", f"{furthest:.2g}"]


def tick(agent: Agent, lanes: int) -> str:
    observation = sample_observation(agent.spec, (lanes,), np.random.default_rng(0))
    with agent.vector_session(lanes, 0) as session:
        return f"{time_calls(lambda _: session.act(observation), 0.3).p50_us:,.0f}"


if __name__ == "__main__":
    rows = []
    for task in TASKS:
        with load(task) as cpu, load(task, "cuda") as gpu:
            ticks = [f"{tick(cpu, lanes)} / {tick(gpu, lanes)}" for lanes in (1, 16, LANES)]
            rows.append([f"`{task}`", *agreement(task, cpu, gpu), *ticks])
    columns = ["Model", "Actions that differ", "Largest gap", "1 lane", "16 lanes", "256 lanes"]
    print(markdown(columns, rows))
