"""What `train(callback=...)` is given after each rollout."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from believer.envs.hooks import Call, pack, unpack
from believer.train.run.folder import Run


@dataclass
class Progress:
    """Where a run stands. Its methods work until the callback returns."""

    run: Run
    frames: int
    seconds: float
    fraction: float  # Of the policy phase, from 0 to 1.
    metrics: dict[str, float]  # Of this rollout and its update, named as in metrics.jsonl.
    _reach: Callable[[Call], list[Any]] = field(repr=False)
    stopped: bool = False

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of each environment, or read an attribute. Gives one result for each."""
        packed = {key: pack(value) for key, value in keywords.items()}
        return list(map(unpack, self._reach(Call(name, list(map(pack, arguments)), packed))))

    def set(self, name: str, value: Any) -> None:
        """Set an attribute that each environment already has."""
        self._reach(Call(name, [pack(value)], {}, sets=True))

    def stop(self) -> None:
        """End the run as if its budget were spent, once the callback has returned."""
        self.stopped = True


Callback = Callable[[Progress], object]
