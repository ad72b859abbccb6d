"""How long does a one-lane Sphinx step take beside the heaviest loads that the limits admit?"""

import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Annotated

import numpy as np
import typer

from believer.deploy import connect
from believer.deploy.bench import sample_observation
from believer.tables import markdown
from benchmarks.serving import crowds
from benchmarks.serving.crowds import Crowd
from benchmarks.serving.processes import Believer, Process, Redis

LOADS = {
    "7 Sphinx sessions of 131,072 lanes, in 16 MB steps": Crowd("sphinx", 7, 2**17, 84_000),
    "The same sessions, one lane at a time": Crowd("sphinx", 7, 2**17, 1),
    "1,000 Sphinx sessions of 256 lanes": Crowd("sphinx", 1000, 256, 256),
    "1,000 Sphinx sessions of one lane": Crowd("sphinx", 1000, 1, 1),
    "100 Escape Room sessions of 1,600 lanes": Crowd("escape-room", 100, 1600, 1600),
    "The same, by generated `Step` calls": Crowd("escape-room", 100, 1600, 1600, "unary"),
    "The same, by generated `Steps` streams": Crowd("escape-room", 100, 1600, 1600, "streams"),
}
_PAUSE_SECONDS = 0.002


def beside(crowd: Crowd, shared: bool, seconds: float) -> list[str]:
    """The light step's p50 and p99, the crowd's rate, and the server's peak memory."""
    with ExitStack() as stack:
        store = ["--store", stack.enter_context(Redis()).url] if shared else []
        options = "--metrics-address", "127.0.0.1:0"
        server = stack.enter_context(Believer("sphinx", "escape-room", *options, *store))
        agent = stack.enter_context(connect(server.address, model="sphinx"))
        session = agent.session()
        observation = sample_observation(agent.spec, (), np.random.default_rng(0))
        session.act(observation)
        # The crowd stands for other machines, so it gets only the time that the rest leave.
        command = ["nice", "-n19", sys.executable, "-m", crowds.__name__, server.address, *crowd]
        load = stack.enter_context(Process(command, stdout=subprocess.PIPE))
        if not load.popen.stdout.readline():
            raise RuntimeError(load.log())

        latencies, before = [], server.metric("believer_lane_steps_total")
        started = time.perf_counter()
        while (now := time.perf_counter()) < started + seconds:
            session.act(observation)
            latencies.append(time.perf_counter() - now)
            time.sleep(_PAUSE_SECONDS)
        steps = server.metric("believer_lane_steps_total") - before - len(latencies)
        p50, p99 = np.percentile(latencies, [50, 99]) * 1000
        rate = steps / (now - started)
        return [f"{p50:.1f}", f"{p99:.1f}", f"{rate:,.0f}", f"{server.peak_megabytes():,.0f}"]


def main(
    seconds: Annotated[float, typer.Option(min=0.1, help="For each load.")] = 3.0,
    redis: Annotated[bool, typer.Option(help="Also with sessions in Redis.")] = True,
    only: Annotated[str, typer.Option(help="Only the loads whose names hold this.")] = "",
) -> None:
    rows = []
    for name, crowd in LOADS.items():
        for shared in (False, True)[: 1 + (redis and crowd.client == "ours")]:
            if only in name:
                rows.append(
                    [name, "Redis" if shared else "memory", *beside(crowd, shared, seconds)]
                )
                print(*rows[-1], file=sys.stderr)
    print(markdown(["Beside", "Store", "p50, ms", "p99, ms", "Its steps/s", "Peak, MB"], rows))


if __name__ == "__main__":
    typer.run(main)
