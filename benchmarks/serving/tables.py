"""The benchmark's results as Markdown, each beside its target."""

from collections.abc import Callable
from typing import NamedTuple

from believer.tables import markdown
from benchmarks.serving.measure import Column


class Row(NamedTuple):
    label: str
    value: Callable[[Column], float]
    digits: int = 0
    at_most: float | None = None
    at_least: float | None = None

    def target(self) -> str:
        if self.at_most is not None:
            return f"≤ {self.at_most:,g}"
        return "" if self.at_least is None else f"≥ {self.at_least:,g}"

    def cell(self, column: Column) -> str:
        value = self.value(column)
        missed = value > (self.at_most or value) or value < (self.at_least or value)
        return f"{value:,.{self.digits}f}" + (" ✗" if missed else "")


FIGURES = [
    Row("One session: p50, µs", lambda c: c.one.p50_us),
    Row("One session: p99, µs", lambda c: c.one.p99_us),
    Row("64 streams: steps/s", lambda c: c.streams.steps_per_second),
    Row("256 lanes: steps/s", lambda c: c.lanes.steps_per_second),
    Row("256 lanes: p50 of a tick, µs", lambda c: c.lanes.p50_us),
    Row("One session beside 100,000 lanes: p50, µs", lambda c: c.one_in_crowd.p50_us),
    Row("Echo floor: p50, µs", lambda c: c.peers.echo.p50_us),
    Row("Triton, one sequence: p50, µs", lambda c: c.peers.triton_one.p50_us),
    Row("Triton, 64 streams: steps/s", lambda c: c.peers.triton_streams.steps_per_second),
    Row("Triton, 256 sequences: steps/s", lambda c: c.peers.triton_sequences.steps_per_second),
]
TARGETS = [
    Row("One session: p50 ÷ echo floor", lambda c: c.one.p50_us / c.peers.echo.p50_us, 2, 1.35),
    Row("One session: p50 ÷ Triton", lambda c: c.one.p50_us / c.peers.triton_one.p50_us, 2, 0.75),
    Row("One session: p99 ÷ p50", lambda c: c.one.p99_us / c.one.p50_us, 2, 2),
    Row(
        "64 streams: steps/s ÷ Triton",
        lambda c: c.streams.steps_per_second / c.peers.triton_streams.steps_per_second,
        digits=2,
        at_least=1.3,
    ),
    Row(
        "256 lanes: steps/s ÷ Triton",
        lambda c: c.lanes.steps_per_second / c.peers.triton_sequences.steps_per_second,
        digits=1,
        at_least=10,
    ),
    Row("256 lanes: tick ÷ echo floor", lambda c: c.lanes.p50_us / c.peers.echo.p50_us, 1, 6),
    Row("100,000 lanes: memory, MB", lambda c: c.crowd_megabytes, 0, 1000),
    Row("100,000 lanes: p50 ÷ empty", lambda c: c.one_in_crowd.p50_us / c.one.p50_us, 2, 1.2),
    Row("Start to first action, s", lambda c: c.start_seconds, 2, 1),
]


def tables(columns: list[Column]) -> str:
    names = [column.name for column in columns]
    figures = [[row.label, *map(row.cell, columns)] for row in FIGURES]
    targets = [[row.label, row.target(), *map(row.cell, columns)] for row in TARGETS]
    figures_table = markdown(["Figure", *names], figures)
    return f"{figures_table}\n\n{markdown(['Load', 'Target', *names], targets)}"
