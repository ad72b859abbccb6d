"""`believer report`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Finished or not.")],
    out: Annotated[Path, typer.Option(metavar="PAGE.html", help="The page to write.")],
) -> None:
    """Write one HTML page with the runs' curves, diagnostics and beliefs."""
    from believer import study

    print(study.report(runs, out))
