"""Does the server's memory stay flat while clients, sessions and model versions come and go?"""

import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer

from believer.deploy import InvalidRequest, connect
from believer.deploy.bench import sample_observation
from believer.deploy.files import find_model
from believer.tables import markdown
from benchmarks.serving.processes import Believer, Redis

_SAMPLES = 10
_VISIT_SECONDS = 0.2
_VISITS_PER_RELOAD = 25


def visit(address: str, rng: np.random.Generator, counts: Counter[str]) -> None:
    """One client: it opens sessions, steps them well and badly, and abandons every other one."""
    with connect(address) as agent:
        for index in range(4):
            lanes = int(rng.integers(2, 33))
            session = agent.vector_session(lanes)
            observations = sample_observation(agent.spec, (lanes,), rng)
            for _ in range(5):
                session.act(observations, first=rng.random(lanes) < 0.1)
            with suppress(InvalidRequest):
                session.act(observations, lanes=[0] * lanes)
            if index % 2:
                session.close()
            counts.update(sessions=1, steps=5 * lanes)
    counts.update(connections=1)


def main(
    model: str,
    minutes: Annotated[float, typer.Option(min=0.01)] = 10.0,
    redis: Annotated[bool, typer.Option(help="Also soak a Redis-backed server.")] = True,
) -> None:
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
        shutil.copy(find_model(model), path)
        graph = onnx.load(path)
        servers = {"in memory": stack.enter_context(Believer(path, "--idle-seconds", 10))}
        stores = {"Redis itself": stack.enter_context(Redis())} if redis else {}
        for store in stores.values():
            shared = Believer(path, "--idle-seconds", 10, "--store", store.url)
            servers["on Redis"] = stack.enter_context(shared)
        watched = servers | stores

        rng, rows, visits = np.random.default_rng(0), [], 0
        counts: Counter[str] = Counter()
        started = time.monotonic()
        for sample in range(1, _SAMPLES + 1):
            while (now := time.monotonic()) < started + 60 * minutes * sample / _SAMPLES:
                for server in servers.values():
                    visit(server.address, rng, counts)
                if (visits := visits + 1) % _VISITS_PER_RELOAD == 0:
                    graph.model_version = visits
                    onnx.save(graph, path.with_suffix(".new"))
                    path.with_suffix(".new").replace(path)
                    counts.update(reloads=1)
                time.sleep(max(now + _VISIT_SECONDS - time.monotonic(), 0))
            sizes = [f"{process.megabytes():.1f}" for process in watched.values()]
            rows.append([f"{minutes * sample / _SAMPLES:g}", *sizes])

    print(markdown(["Minute", *(f"{name}, MB" for name in watched)], rows))
    print("\nIn all:", ", ".join(f"{count:,} {name}" for name, count in counts.items()))


if __name__ == "__main__":
    typer.run(main)
