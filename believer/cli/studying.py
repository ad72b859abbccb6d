"""`believer report` and `believer sweep`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from believer.command import collect_garbage_rarely
from believer.errors import BelieverError

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Finished or not.")],
    out: Annotated[Path, typer.Option(metavar="PAGE.html", help="The page to write.")],
) -> None:
    """Write one HTML page with the runs' curves, diagnostics and beliefs."""
    collect_garbage_rarely()
    from believer import study

    print(study.report(runs, out))


@app.command()
def sweep(
    plan: Annotated[Path, typer.Argument(metavar="PLAN.toml")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Give it again to resume.")],
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at once. Default: cores.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")
    ] = None,
) -> None:
    """Train every combination of a plan's tasks, methods, settings and seeds."""
    collect_garbage_rarely()
    from believer import study

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the runs stop too.
    results = study.sweep(plan, out, jobs=jobs, ray=ray)
    print((out / "results.md").read_text(encoding="utf-8"), end="")
    if failed := sum(outcome.error is not None for _, outcome in results):
        raise BelieverError(f"{failed} of {len(results)} runs failed; sweep again to retry them")
