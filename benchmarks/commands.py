"""What the benchmarks share: timing a command, and an earlier commit to compare with."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "744c0ed"


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    megabytes: float  # The peak of its largest process.


def unpack(commit: str, folder: Path) -> Path:
    """Its package and models, in a new `folder`. A command that runs there is that commit's."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "believer", "models"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def run_module(
    words: Sequence[object], log: Path, cores: Iterable[int] = (), cwd: Path | None = None
) -> Finished:
    """Run `python -m WORDS`, on `cores` if any are given. Its stdout and stderr go to `log`."""
    chosen = ",".join(map(str, cores or os.sched_getaffinity(0)))
    command = ["taskset", "-c", chosen, sys.executable, "-m", *map(str, words)]
    # GNU time, because a direct child's peak would count this process's memory too.
    peak = log.with_name("peak").absolute()
    began = time.monotonic()
    with log.open("a") as file:
        timed = ["time", "--format=%M", f"--output={peak}", *command]
        result = subprocess.run(timed, stdout=subprocess.PIPE, stderr=file, text=True, cwd=cwd)
        file.write(result.stdout)
    if result.returncode:
        raise RuntimeError(log.read_text().strip().splitlines()[-1])
    return Finished(result.stdout, time.monotonic() - began, int(peak.read_text()) / 1000)
