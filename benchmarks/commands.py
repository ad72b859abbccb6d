"""What the benchmarks share: timing a command."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    megabytes: float  # The peak of its largest process.


def run_module(words: Sequence[object], log: Path, cores: Iterable[int] = ()) -> Finished:
    """Run `python -m WORDS`, on `cores` if any are given. Its stdout and stderr go to `log`."""
    chosen = ",".join(map(str, cores or os.sched_getaffinity(0)))
    command = ["taskset", "-c", chosen, sys.executable, "-m", *map(str, words)]
    # GNU time, because a direct child's peak would count this process's memory too.
    peak = log.with_name("peak")
    began = time.monotonic()
    with log.open("a") as file:
        timed = ["time", "--format=%M", f"--output={peak}", *command]
        result = subprocess.run(timed, stdout=subprocess.PIPE, stderr=file, text=True)
        file.write(result.stdout)
    if result.returncode:
        raise RuntimeError(log.read_text().strip().splitlines()[-1])
    return Finished(result.stdout, time.monotonic() - began, int(peak.read_text()) / 1000)
