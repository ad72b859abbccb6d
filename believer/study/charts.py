"""The report's charts, each as a data URI.

They hold none of the user's names. The page gives those, as a browser has fonts for any script.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

Rows = Sequence[Mapping[str, Any]]
COLOURS = tuple(map(str, TABLEAU_COLORS.values()))

# Names come from users, and a dollar sign in one is not mathematics.
style = rc_context(
    {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
)
_NOT_LOSSES = {"phase", "frames", "seconds", "return", "reward_per_step"}
_COLUMNS = 5


def data_uri(content: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(content).decode()


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130, metadata={"Software": None})
    return file.getvalue()


def _finish(figure: Figure) -> str:
    return data_uri(png(figure))


def _focus(axes: Axes, values: Sequence[float]) -> None:
    """Leave out a start so bad that it would flatten the rest of the curve."""
    low, usual, high = np.percentile(values, [0, 20, 100])
    if high > usual and high - low > 200 * (high - np.median(values)) and usual < 0:
        axes.set_ylim(high - 2 * (high - usual), high + 0.1 * (high - usual))


@style
def learning_curves(runs: Mapping[str, Rows]) -> str | None:
    """`runs` are of one task, each under its colour."""
    # An environment that never ends has rewards but no returns.
    logged = {key for rows in runs.values() for row in rows for key in row}
    key = next((key for key in ("return", "reward_per_step") if key in logged), "reward")
    scored = {colour: [row for row in rows if key in row] for colour, rows in runs.items()}
    values = [row[key] for rows in scored.values() for row in rows]
    if not values:
        return None
    figure = Figure((10, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, clock in zip(panels, ("frames", "seconds"), strict=True):
        for colour, rows in scored.items():
            axes.plot([row[clock] for row in rows], [row[key] for row in rows], color=colour)
        axes.set(xlabel=clock, xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].set_ylabel(key.replace("_", " "))
    _focus(panels[0], values)
    return _finish(figure)


@style
def losses(runs: Mapping[str, Rows], phase: str) -> str | None:
    own = [[row for row in rows if row["phase"] == phase] for rows in runs.values()]
    names = list(dict.fromkeys(key for rows in own for row in rows for key in row))
    names = [name for name in names if name not in _NOT_LOSSES]
    if not names:
        return None
    lines = -(-len(names) // _COLUMNS)
    figure = Figure((10, 1.6 * lines))
    figure.subplots_adjust(0.06, 0.25 / lines, 0.99, 1 - 0.15 / lines, 0.45, 0.7)
    clock = "frames" if phase == "policy" else "seconds"
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, _COLUMNS, number)
        for colour, rows in zip(runs, own, strict=True):
            points = np.array([(row[clock], row[name]) for row in rows if name in row])
            axes.plot(*points.reshape(-1, 2).T, color=colour, linewidth=0.8)
        axes.set_title(name, fontsize=8)
        axes.tick_params(labelsize=7)
        axes.locator_params(nbins=3)
        axes.xaxis.set_major_formatter(EngFormatter(unit="" if phase == "policy" else "s", sep=""))
    return _finish(figure)


@style
def belief_samples(groups: Mapping[str, np.ndarray], codes: np.ndarray) -> str:
    """The paper's Figure 7, with a panel for each group. Points are [N, 2]."""
    figure = Figure((10, 2.7), layout="constrained")
    panels = figure.subplots(1, max(len(groups), 3), sharex=True, sharey=True)
    for axes in panels[len(groups) :]:
        axes.set_axis_off()
    for number, (axes, (label, points)) in enumerate(zip(panels, groups.items(), strict=False)):
        axes.scatter(*codes.T, s=60, color="0.8", linewidths=0)
        axes.scatter(*points.T, s=8, color=f"C{number}", alpha=0.4, linewidths=0)
        axes.set(title=label, xticks=[], yticks=[])
    return _finish(figure)


@style
def reliability(points: Sequence[tuple[float, float]]) -> str:
    figure = Figure((3.2, 2.8), layout="constrained")
    axes, top = figure.subplots(), 1.05 * np.max(points)
    axes.plot([0, top], [0, top], color="0.8")
    axes.plot(*np.transpose(points), "o-")
    axes.set(xlabel="the belief's spread", ylabel="its actual error")
    return _finish(figure)


def _over_an_episode(truth: np.ndarray) -> tuple[Figure, Axes, np.ndarray]:
    figure = Figure((3.2, 1.7))
    axes = figure.add_axes((0.17, 0.15, 0.8, 0.75), xlim=(0.5, len(truth) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.tick_params(labelsize=7)
    return figure, axes, np.arange(1, len(truth) + 1)


@style
def band(truth: np.ndarray, mean: np.ndarray, std: np.ndarray) -> str:
    """A number over an episode [T], with its estimate and that one's 90% interval."""
    (figure, axes, steps), reach = _over_an_episode(truth), NormalDist().inv_cdf(0.95) * std
    axes.fill_between(steps, mean - reach, mean + reach, color="C0", alpha=0.25, linewidth=0)
    axes.plot(steps, mean, color="C0", linewidth=1)
    axes.plot(steps, truth, "k.-", linewidth=0.6, markersize=2)
    axes.locator_params("y", nbins=4)
    return _finish(figure)


@style
def chances(truth: np.ndarray, values: np.ndarray, probabilities: np.ndarray) -> str:
    """A category over an episode [T], on the probabilities [T, V] of its `values`."""
    figure, axes, steps = _over_an_episode(truth)
    matters = (probabilities.max(0) > 0.01) | np.isin(values, truth)
    values, extent = values[matters], (0.5, len(truth) + 0.5, -0.5, matters.sum() - 0.5)
    shades = probabilities[:, matters].T  # The darkest blue would hide the truth's dots.
    axes.imshow(
        shades,
        "Blues",
        aspect="auto",
        interpolation="nearest",
        vmin=0,
        vmax=1.4,
        origin="lower",
        extent=extent,
    )
    known = np.isin(truth, values)
    axes.plot(steps[known], values.searchsorted(truth[known]), "k.", markersize=4)
    ticks = range(0, len(values), -(-len(values) // 6))
    axes.set_yticks(ticks, [f"{values[at]:g}" for at in ticks])
    return _finish(figure)
