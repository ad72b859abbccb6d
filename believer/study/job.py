"""One run of a sweep, in a process of its own."""

import subprocess
import sys
from pathlib import Path

from believer.errors import BelieverError
from believer.evaluate import evaluate
from believer.files import write_atomically
from believer.spec import Frozen, Score
from believer.study.plan import Job
from believer.train import export, train

EVALUATION_SEED = 1000
_MAIN = f"from {__name__} import main; main()"


class Outcome(Frozen):
    """The exported model's score and the training curve, or else what went wrong."""

    score: Score | None = None
    curve: list[tuple[int, float]] = []  # Frames, pretraining included, and the return.
    error: str | None = None


def start(job: Job, folder: Path) -> subprocess.Popen[bytes] | None:
    """Begin or resume `job`, unless it is done. A crash can then take nothing else with it."""
    if (folder / "outcome.json").exists():
        return None
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "job.json", job.model_dump_json().encode())
    with (folder / "log.txt").open("a") as log:
        return subprocess.Popen([sys.executable, "-c", _MAIN, folder], stdout=log, stderr=log)


def outcome(folder: Path, exit_code: int) -> Outcome:
    if (file := folder / "outcome.json").exists():
        return Outcome.model_validate_json(file.read_bytes())
    lines = (folder / "log.txt").read_text(errors="replace").strip().splitlines()
    causes = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    died = f"ended with exit code {exit_code}" + "".join(f": {line}" for line in lines[-1:])
    return Outcome(error=causes[-1] if causes and exit_code == 1 else died)


def _perform(folder: Path) -> None:
    job = Job.model_validate_json((folder / "job.json").read_bytes())
    config, out = job.config, folder / "run"
    begun = (out / "run.json").exists()
    run = train(config.task, out, overrides=None if begun else config.model_dump(), resume=begun)
    model = export(run, folder / "model.onnx")
    scored = evaluate(
        model, config.task, env_args=config.env_args, episodes=job.episodes, seed=EVALUATION_SEED
    )
    curve = [(row["frames"], row["return"]) for row in run.metrics() if "return" in row]
    result = Outcome(score=scored.score, curve=curve)
    write_atomically(folder / "outcome.json", result.model_dump_json().encode())


def main() -> None:
    try:
        _perform(Path(sys.argv[1]))
    except (BelieverError, OSError) as error:
        sys.exit(f"error: {error}")
