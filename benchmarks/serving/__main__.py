"""believer beside its release, the echo floor and Triton, on loopback. Prints Markdown tables."""

import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import psutil
import typer

from believer.deploy.files import find_model
from believer.errors import BelieverError
from benchmarks.commands import RELEASE
from benchmarks.serving import triton
from benchmarks.serving.measure import measure
from benchmarks.serving.tables import tables

_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- /results -->)", re.DOTALL)


def main(
    models: Annotated[list[str], typer.Argument(help="The first also runs with TLS and Redis.")],
    seconds: Annotated[float, typer.Option(min=0.05, help="For each load in each round.")] = 0.8,
    rounds: Annotated[int, typer.Option(min=1, help="Each figure is their median.")] = 3,
    triton_venv: Annotated[Path, typer.Option(help="Made if missing.")] = Path("build/triton"),
    release: Annotated[str, typer.Option(help="The commit to compare with.")] = RELEASE,
    update: Annotated[
        Path | None, typer.Option(help="Also replace the results section of this page.")
    ] = None,
) -> None:
    paths = [find_model(model) for model in models]
    if update and not _RESULTS.search(update.read_text()):
        raise BelieverError(f"{update} has no <!-- results --> section")
    packages = triton.install(triton_venv)
    busy = psutil.cpu_percent(1)
    columns = []
    for index, path in enumerate(paths):
        kinds = ["", "TLS", "Redis"] if index == 0 else [""]
        with tempfile.TemporaryDirectory() as folder:
            columns += measure(path, kinds, packages, release, Path(folder), seconds, rounds)

    sizes = ", ".join(f"{path.stem} {path.stat().st_size / 1e6:.2f} MB" for path in paths)
    report = (
        f"{_processor()}, {os.cpu_count()} cores shared by client and server, {busy:.0f}% busy "
        f"before the run. Python {platform.python_version()}, grpcio {version('grpcio')}. "
        f"Medians of {rounds} rounds of {seconds:g} s. Model files: {sizes}. "
        f"The release is commit {release}. ✗ marks a missed target.\n\n{tables(columns)}\n"
    )
    print(report)
    if update:
        update.write_text(_RESULTS.sub(lambda _: report, update.read_text()))


def _processor() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()


if __name__ == "__main__":
    try:
        typer.run(main)
    except BelieverError as error:
        sys.exit(f"error: {error}")
