"""`sweep`: run a plan on local processes, and summarise it."""

import os
import sys
import time
from collections import deque
from pathlib import Path
from subprocess import Popen

import torch

from believer.files import write_atomically
from believer.study import job, summary
from believer.study.plan import Job, read_jobs

POLL_SECONDS = 0.2


def sweep(
    plan: str | os.PathLike[str], out: str | os.PathLike[str], *, jobs: int | None = None
) -> summary.Results:
    """Run what `out` still lacks of the plan, `jobs` at a time, and write its table and curves."""
    planned, out = read_jobs(Path(plan)), Path(out)
    outcomes = _run(planned, out / "runs", jobs or torch.get_num_threads())
    results = [(each, outcomes[each.name]) for each in planned]
    write_atomically(out / "results.md", summary.table(results).encode())
    write_atomically(out / "results.json", summary.records(results))
    write_atomically(out / "curves.png", summary.curves(results))
    return results


def _run(planned: list[Job], folder: Path, at_once: int) -> dict[str, job.Outcome]:
    waiting, outcomes = deque(planned), {}
    running: dict[str, Popen[bytes] | None] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                following = waiting.popleft()
                running[following.name] = job.start(following, folder / following.name)
            codes = {name: process.poll() if process else 0 for name, process in running.items()}
            ended = {name: code for name, code in codes.items() if code is not None}
            for name, code in ended.items():
                del running[name]
                outcomes[name] = result = job.outcome(folder / name, code)
                said = f"{result.score.mean_return:.4g}" if result.score else result.error
                print(f"[{len(outcomes)}/{len(planned)}] {name}: {said}", file=sys.stderr)
            if not ended:
                time.sleep(POLL_SECONDS)
    finally:
        alive = [process for process in running.values() if process]
        for process in alive:
            process.terminate()  # Each saves a checkpoint to resume from.
        for process in alive:
            process.wait()
    return outcomes
