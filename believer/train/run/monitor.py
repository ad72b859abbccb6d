"""Tells the user how a run is going, on stderr, and logs its metrics."""

import math
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from torch import Tensor

from believer.envs.simulator import Simulator
from believer.errors import BelieverError
from believer.spec import Field
from believer.train.run.budget import Counters
from believer.train.run.events import Events
from believer.train.run.folder import Run

ROWS_PER_PHASE = 200
PLAIN_LINE_SECONDS = 5  # Between lines, where stderr is a file or a pipe.
NOTEBOOK_SECONDS = 0.25


class DivergedError(BelieverError):
    """A loss stopped being finite."""


class Monitor:
    def __init__(self, quiet: bool) -> None:
        # A notebook cannot move the cursor as rich does, but it lets a line be written over.
        self.in_notebook, self.drawn = Console().is_jupyter and not quiet, 0
        self.console = Console(
            stderr=True,
            quiet=quiet,
            markup=False,
            highlight=False,
            emoji=False,
            force_jupyter=False,
        )
        self.bar = Progress(
            TextColumn("{task.description:<14}"),
            BarColumn(20),
            TextColumn("{task.fields[status]}"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            disable=self.in_notebook or not self.console.is_terminal,
        )
        self.task = self.bar.add_task("", total=1, status="")
        self.logged = ("", -1)
        self.events: Events | None = None
        self.pace = ("", 0.0, 0.0)  # The phase, with its first reported progress and time.
        self.printed = -math.inf

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()
        if self.drawn:
            print(file=self.console.file)

    def say(self, text: str) -> None:
        if text:
            self._draw("")
            self.console.print(text, soft_wrap=True)

    def introduce(self, simulator: Simulator) -> None:
        interface = simulator.interface
        self.say(f"The agent sees:  {_describe('observation', interface.observation)}")
        self.say(f"Privileged:      {_describe('state', simulator.state) or 'nothing'}")
        masked = ", masked" if interface.masked else ""
        chosen = interface.action.parts or (interface.action,)
        self.say(f"It chooses:      {_describe('action', chosen)}{masked}")
        for note in simulator.notes:
            self.say(note)

    def report(
        self, run: Run, counters: Counters, progress: float, metrics: Mapping[str, Tensor | float]
    ) -> None:
        """Called after every update. Tensors are read only for the updates that are logged."""
        mark = (counters.phase, int(progress * ROWS_PER_PHASE))
        if mark != self.logged:
            self.logged = mark
            self._log(run, counters, {name: _number(value) for name, value in metrics.items()})
        status = f"{counters.frames:,} frames"
        for name in metrics.keys() & {"return", "reward_per_step"}:
            status += f", {name.replace('_', ' ')} {metrics[name]:.4g}"
        if counters.phase != self.pace[0]:
            self.pace = (counters.phase, progress, counters.seconds)
        if (gained := progress - self.pace[1]) > 0.005:
            left = (counters.seconds - self.pace[2]) * (1 - progress) / gained
            scope = "" if counters.phase == "policy" else " in this phase"
            status += f", {timedelta(seconds=round(left))} left{scope}"
        self.bar.update(self.task, description=counters.phase, completed=progress, status=status)
        if self.in_notebook:
            if time.monotonic() - self.printed > NOTEBOOK_SECONDS:
                self.printed = time.monotonic()
                self._draw(f"{counters.phase:<14} {'█' * round(20 * progress):░<20} {status}")
        elif self.bar.disable and time.monotonic() - self.printed > PLAIN_LINE_SECONDS:
            self.printed = time.monotonic()
            self.say(f"{counters.phase:<14} {progress:4.0%}  {status}")

    def _draw(self, line: str) -> None:
        """Write over the notebook's bar."""
        if line or self.drawn:
            end = "" if line else "\r"
            print(f"\r{line:<{self.drawn}}", end=end, file=self.console.file, flush=True)
            self.drawn = len(line)

    def _log(self, run: Run, counters: Counters, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not math.isfinite(value):
                raise DivergedError(f"training diverged: {name} is {value}; lower the rates")
        run.log(counters.model_dump(include={"phase", "frames", "seconds"}) | values)
        self.events = self.events or Events(run.path / "tensorboard")
        # Pretraining plays no frames, so its curves run over updates.
        step = counters.frames if counters.phase == "policy" else counters.updates
        self.events.add(step, {f"{counters.phase}/{name}": v for name, v in values.items()})


def _number(value: Tensor | float) -> float:
    return value.item() if isinstance(value, Tensor) else value


def _describe(root: str, fields: tuple[Field, ...]) -> str:
    return ", ".join(
        f"{'.'.join([root, *map(str, field.path)])} ({field.kind} {field.dtype}{list(field.shape)})"
        for field in fields
    )
