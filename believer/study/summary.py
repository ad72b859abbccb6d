"""A sweep's results as a table, as records and as curves."""

import json
import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from believer.study import charts
from believer.study.job import Outcome
from believer.study.plan import Job
from believer.tables import markdown

Results = list[tuple[Job, Outcome]]
_COLUMNS = 3


def _grouped(results: Results) -> dict[str, dict[str, list[Outcome]]]:
    groups: dict[str, dict[str, list[Outcome]]] = {}
    for job, outcome in results:
        groups.setdefault(job.task, {}).setdefault(job.method, []).append(outcome)
    return groups


def _mean_and_stderr(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over seeds, which are the first axis. One seed has no standard error."""
    spread = values.std(0, ddof=1) if len(values) > 1 else np.full_like(values[0], np.nan)
    return values.mean(0), spread / math.sqrt(len(values))


def table(results: Results) -> str:
    rows = []
    for task, methods in _grouped(results).items():
        for method, outcomes in methods.items():
            scores = [outcome.score.mean_return for outcome in outcomes if outcome.score]
            each = [f"{o.score.mean_return:.4g}" if o.score else "failed" for o in outcomes]
            during = [float(np.mean(o.curve, 0)[1]) for o in outcomes if o.curve]
            rows.append([_text(task), _text(method), _over(scores), ", ".join(each), _over(during)])
    failures = [
        f"- {job.name}: {_text(outcome.error)}" for job, outcome in results if outcome.error
    ]
    lines = [markdown(["Task", "Method", "Return", "Each seed", "During training"], rows)]
    return "\n".join(lines + ["", "Failed runs:", "", *failures] * bool(failures)) + "\n"


def _over(seeds: list[float]) -> str:
    if len(seeds) < 2:
        return "".join(f"{value:.4g}" for value in seeds)
    mean, stderr = _mean_and_stderr(np.array(seeds))
    return f"{mean:.4g} ± {stderr:.2g}"


def _text(text: str) -> str:
    escaped = "".join(f"\\{letter}" if letter in "\\|<>[]*`&" else letter for letter in text)
    return " ".join(escaped.split())


def records(results: Results) -> bytes:
    rows = [
        {"task": job.task, "method": job.method, "seed": job.config.seed, "run": job.name}
        | outcome.model_dump()
        for job, outcome in results
    ]
    return json.dumps(rows).encode()


@charts.style
def curves(results: Results) -> bytes:
    """A panel for each task, with each method's mean over seeds and its standard error."""
    groups = _grouped(results)
    methods = list(dict.fromkeys(job.method for job, _ in results))
    lines, columns = math.ceil(len(groups) / _COLUMNS), min(len(groups), _COLUMNS)
    figure, handles = Figure((3.4 * columns + 2.5, 2.8 * lines), layout="constrained"), {}
    for number, (task, own) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(
            lines, columns, number, title=task, xlabel="frames", ylabel="return"
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for method, outcomes in own.items():
            if not (seeds := [np.array(outcome.curve).T for outcome in outcomes if outcome.curve]):
                continue
            frames = np.linspace(max(s[0, 0] for s in seeds), min(s[0, -1] for s in seeds), 100)
            mean, stderr = _mean_and_stderr(np.array([np.interp(frames, *s) for s in seeds]))
            colour = f"C{methods.index(method)}"
            (handles[method],) = axes.plot(frames, mean, color=colour)
            axes.fill_between(frames, mean - stderr, mean + stderr, color=colour, alpha=0.2, lw=0)
        axes.set_xlim(left=0)
    figure.legend(handles.values(), list(handles), loc="outside right upper", frameon=False)
    return charts.png(figure)
