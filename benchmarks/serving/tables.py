"""The benchmark's results as Markdown, and how they stand to their targets."""

from collections.abc import Callable
from typing import NamedTuple

from believer.tables import markdown
from benchmarks.serving.measure import Column

Value = Callable[[Column], float | None]  # None where it is not measured.


class Target(NamedTuple):
    column: str
    label: str
    value: Value
    at_most: float | None = None
    at_least: float | None = None

    def row(self, column: Column) -> list[str]:
        value = self.value(column)
        missed = value > (self.at_most or value) or value < (self.at_least or value)
        target = f"≤ {self.at_most:g}" if self.at_most else f"≥ {self.at_least:g}"
        return [f"{self.column}: {self.label}", target, f"{value:.2f}" + (" ✗" if missed else "")]


def _lanes_to_triton(c: Column) -> float:
    return c.lanes.steps_per_second / c.peers.triton_sequences.steps_per_second


FIGURES: dict[str, Value] = {
    "`load()`: p50, µs": lambda c: c.in_process and c.in_process.p50_us,
    "One session: p50, µs": lambda c: c.one.p50_us,
    "One session: p99, µs": lambda c: c.one.p99_us,
    "64 sessions of one client: steps/s": lambda c: c.streams.steps_per_second,
    "64 separate streams: steps/s": lambda c: (
        c.separate_streams and c.separate_streams.steps_per_second
    ),
    "256 lanes: steps/s": lambda c: c.lanes.steps_per_second,
    "One session beside 100,000 lanes: p50, µs": lambda c: c.one_in_crowd.p50_us,
    "100,000 lanes: memory, MB": lambda c: c.crowd_megabytes,
    "Start to first action, ms": lambda c: c.start_seconds * 1000,
    "Release, `load()`: p50, µs": lambda c: c.release and c.release.in_process.p50_us,
    "Release, one session: p50, µs": lambda c: c.release and c.release.one.p50_us,
    "Release, 64 sessions: steps/s": lambda c: c.release and c.release.streams.steps_per_second,
    "Release, 256 lanes: steps/s": lambda c: c.release and c.release.lanes.steps_per_second,
    "Triton, one sequence: p50, µs": lambda c: c.release and c.peers.triton_one.p50_us,
    "Triton, 64 streams: steps/s": lambda c: c.release and c.peers.triton_streams.steps_per_second,
    "Triton, 256 sequences: steps/s": lambda c: (
        c.release and c.peers.triton_sequences.steps_per_second
    ),
    "Echo floor: p50, µs": lambda c: c.release and c.peers.echo.p50_us,
}
TARGETS = [
    Target(
        "sphinx",
        "`load()` ÷ the release",
        lambda c: c.in_process.p50_us / c.release.in_process.p50_us,
        at_most=0.6,
    ),
    Target(
        "sphinx",
        "one session's p50 ÷ Triton",
        lambda c: c.one.p50_us / c.peers.triton_one.p50_us,
        at_most=0.8,
    ),
    Target(
        "sphinx",
        "64 sessions of one client ÷ Triton",
        lambda c: c.streams.steps_per_second / c.peers.triton_streams.steps_per_second,
        at_least=1.4,
    ),
    Target(
        "sphinx",
        "64 separate streams ÷ Triton",
        lambda c: c.separate_streams.steps_per_second / c.peers.triton_streams.steps_per_second,
        at_least=1.4,
    ),
    Target("sphinx", "256 lanes ÷ Triton", _lanes_to_triton, at_least=20),
    Target("escape-room", "256 lanes ÷ Triton", _lanes_to_triton, at_least=2.5),
]


def tables(columns: list[Column]) -> str:
    named = {column.name: column for column in columns}
    figures = [
        [label, *("" if found is None else f"{found:,.0f}" for found in map(value, columns))]
        for label, value in FIGURES.items()
    ]
    targets = [one.row(named[one.column]) for one in TARGETS if one.column in named]
    ratios = markdown(["Ratio", "Target", "Measured"], targets)
    return f"{ratios}\n\n{markdown(['Figure', *named], figures)}"
