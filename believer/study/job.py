"""One run of a sweep, in a process of its own."""

import subprocess
import sys
from collections.abc import Generator
from pathlib import Path

from pydantic import ValidationError

from believer.command import collect_garbage_rarely, run_command
from believer.evaluate import evaluate
from believer.files import write_atomically
from believer.spec import Frozen, Score
from believer.study.plan import Job
from believer.train import export, train
from believer.train.config.settings import flatten

EVALUATION_SEED = 1000
OUTCOME = "outcome.json"
_MAIN = f"from {__name__} import main; main()"


class Outcome(Frozen):
    """The exported model's score and the training curve, or else what went wrong."""

    score: Score | None = None
    curve: list[tuple[int, float]] = []  # Frames, pretraining included, and the return.
    error: str | None = None


Endings = Generator[tuple[Job, Outcome]]  # Closing it stops the runs that are left.


def prepare(job: Job, runs: Path) -> Path:
    """Make the job's folder in `runs`, or clear an earlier failure from it."""
    folder = runs / job.name
    (folder / OUTCOME).unlink(missing_ok=True)
    write_atomically(folder / "job.json", job.model_dump_json().encode())
    return folder


def start(folder: Path, working: Path) -> subprocess.Popen[bytes]:
    """Begin or resume a job in a process of its own, so that a crash takes nothing else with it."""
    command = [sys.executable, "-P", "-c", _MAIN, str(folder.absolute())]
    with (folder / "log.txt").open("a") as log:
        return subprocess.Popen(command, cwd=working, stdout=log, stderr=log)


def finish(folder: Path, exit_code: int) -> Outcome:
    """The outcome of a job whose process has ended. If it left none, its log says why."""
    if not (folder / OUTCOME).exists():
        lines = (folder / "log.txt").read_text(errors="replace").strip().splitlines()
        causes = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        died = f"ended with exit code {exit_code}" + "".join(f": {line}" for line in lines[-1:])
        _record(folder, Outcome(error=causes[-1] if causes and exit_code == 1 else died))
    return read_outcome(folder)


def read_outcome(folder: Path) -> Outcome:
    """An outcome that is missing or damaged has no score, so a sweep works it out again."""
    try:
        return Outcome.model_validate_json((folder / OUTCOME).read_bytes())
    except FileNotFoundError, ValidationError:
        return Outcome(error="not run")


def _record(folder: Path, outcome: Outcome) -> None:
    write_atomically(folder / OUTCOME, outcome.model_dump_json().encode())


def _perform(folder: Path) -> None:
    job = Job.model_validate_json((folder / "job.json").read_bytes())
    config, out = job.config, folder / "run"
    begun = (out / "run.json").exists()
    given = {k: v for k, v in flatten(config.model_dump()).items() if k in job.given}
    run = train(config.task, out, overrides=None if begun else given, resume=begun)
    model = export(run, folder / "model.onnx")
    scored = evaluate(
        model, config.task, env_args=config.env_args, episodes=job.episodes, seed=EVALUATION_SEED
    )
    curve = [(row["frames"], row["return"]) for row in run.metrics() if "return" in row]
    _record(folder, Outcome(score=scored.score, curve=curve))


def main() -> None:
    collect_garbage_rarely()
    run_command(lambda: _perform(Path(sys.argv[1])))
