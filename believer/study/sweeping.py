"""`sweep`: run a plan, on local processes or on Ray, and summarise it."""

import os
import sys
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from subprocess import Popen

from believer.envs.forks import usable_cores
from believer.files import write_atomically
from believer.study import job, summary
from believer.study.plan import Job, read_jobs

POLL_SECONDS = 0.1


def sweep(
    plan: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    ray: str | None = None,
) -> summary.Results:
    """Run what `out` still lacks of the plan, `jobs` at a time, and write its table and curves.

    `ray` is the address of a Ray cluster to run on.
    """
    planned, out = read_jobs(Path(plan)), Path(out)
    folder = out / "runs"
    outcomes = {each.name: job.read_outcome(folder / each.name) for each in planned}
    waiting = deque(each for each in planned if outcomes[each.name].score is None)
    if ray:
        import believer.train.play.cluster  # noqa: F401  It says what to install.
        from believer.study.cluster import run_on_ray

        ending = run_on_ray(ray, waiting, folder, jobs)
    else:
        ending = _run_here(waiting, folder, jobs or usable_cores())
    done = len(planned) - len(waiting)
    with closing(ending):
        for count, (each, outcome) in enumerate(ending, done + 1):
            outcomes[each.name] = outcome
            said = f"{outcome.score.mean_return:.4g}" if outcome.score else outcome.error
            print(f"[{count}/{len(planned)}] {each.name}: {said}", file=sys.stderr)
    results = [(each, outcomes[each.name]) for each in planned]
    write_atomically(out / "results.md", summary.table(results).encode())
    write_atomically(out / "results.json", summary.records(results))
    write_atomically(out / "curves.png", summary.curves(results))
    return results


def _run_here(waiting: deque[Job], folder: Path, at_once: int) -> job.Endings:
    running: dict[Popen[bytes], Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                each = waiting.popleft()
                running[job.start(job.prepare(each, folder), Path.cwd())] = each
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                each = running.pop(process)
                yield each, job.finish(folder / each.name, process.returncode)
    finally:
        for process in running:
            process.terminate()  # Each saves a checkpoint to resume from.
        for process in running:
            process.wait()
