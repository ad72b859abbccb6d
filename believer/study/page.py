"""`report`: one self-contained HTML page about one or more runs."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from believer.envs import short_name
from believer.errors import BelieverError
from believer.files import write_atomically
from believer.spec import without_folders
from believer.study import beliefs, charts, quantities
from believer.train.calibration.fitting import Calibration
from believer.train.run.folder import Run
from believer.train.run.process import threads

PHASES = ("representation", "belief", "policy")
MAX_RUNS = len(charts.COLOURS)  # As many as there are colours to tell them apart by.


def report(runs: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]) -> Path:
    """Write the page for `runs`, finished or not, to `out`."""
    out, paths = Path(out), list(dict.fromkeys(Path(run) for run in runs))
    if out.suffix.lower() not in (".html", ".htm"):
        raise BelieverError(f"the page's name must end in .html, which {out} does not")
    if not 1 <= len(paths) <= MAX_RUNS:
        raise BelieverError(f"a report compares 1 to {MAX_RUNS} runs, not {len(paths)}")
    # The page is for passing on, so it names no more of a path than tells the runs apart.
    shared = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    opened = {_legible(os.path.relpath(path, shared)): Run.open(path) for path in paths}
    rows = {name: run.metrics() for name, run in opened.items()}
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    with threads(1):
        page = pages.get_template("page.html").render(
            runs=[_about(name, run, rows[name]) for name, run in opened.items()],
            tasks=_by_task(opened, rows),
        )
    write_atomically(out, page.encode(errors="replace"))
    return out


def _by_task(runs: dict[str, Run], rows: Mapping[str, charts.Rows]) -> list[dict[str, Any]]:
    """The charts of each task's runs. Other arguments make another task, with other returns."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for (name, run), colour in zip(runs.items(), charts.COLOURS, strict=False):
        task, arguments = run.config.task, json.dumps(run.config.env_args, sort_keys=True)
        groups.setdefault((short_name(task) or task, arguments), {})[name] = colour
    tasks = []
    for colours in groups.values():
        config = runs[next(iter(colours))].config
        own = {colour: rows[name] for name, colour in colours.items()}
        tasks.append(
            {
                "name": without_folders(config.task),
                "arguments": without_folders(config.env_args),
                "colours": colours,
                "curves": charts.learning_curves(own),
                "losses": {phase: charts.losses(own, phase) for phase in PHASES},
            }
        )
    return tasks


def _legible(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _about(name: str, run: Run, rows: charts.Rows) -> dict[str, Any]:
    about: dict[str, Any] = {"name": name, "config": run.config, "last": rows[-1] if rows else None}
    if not run.has("best"):
        return about
    best, held_out = run.load("best"), run.held_out()
    finished = held_out is not None or run.finished
    networks, episodes = best.build(run.config), held_out or run.load_episodes("episodes")
    plane = beliefs.Plane.of(networks, episodes) if networks.agent.code_size else None
    about |= {
        "finished": finished,
        "held_out": held_out is not None,
        "score": best.header.scores.reported,
        "episode": beliefs.episode(networks, episodes, plane),
    }
    calibration = Calibration.from_named(networks.agent, best.tensors)
    about["quantities"], about["hidden"] = quantities.ranked(
        networks.agent, calibration.widening if calibration else None, episodes.experience
    )
    if plane:
        about["samples"] = charts.belief_samples(
            beliefs.by_knowledge(plane, episodes), plane.cloud()
        )
    if finished:
        measured, verdict = run.examine(name)
        reliability = measured and charts.reliability(measured.reliability)
        about |= {"measured": measured, "verdict": verdict, "reliability": reliability}
    return about
