"""The run folder: its files, their format version, and how they are written safely."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

import filelock
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from believer.errors import BelieverError
from believer.files import append, write_atomically
from believer.train.config import settings
from believer.train.config.schema import Choice, Config
from believer.train.data.episodes import Episodes
from believer.train.diagnose.diagnostics import Diagnostics, diagnose
from believer.train.diagnose.verdict import Evidence, Verdict, judge
from believer.train.run import migrations
from believer.train.run.checkpoints import Checkpoint, Header
from believer.train.run.process import threads

RUN_FORMAT_VERSION = 2
LOCK, PARTIAL = ".lock", ".*.partial"
Which = Literal["best", "last"]


class Run:
    """A run folder. It can be passed wherever a path is expected."""

    def __init__(
        self,
        path: Path,
        config: Config,
        automatic: Sequence[str] = (),
        chosen: Mapping[str, str] | None = None,
    ) -> None:
        """It has yet to choose the `automatic` settings, and has a reason for each one `chosen`."""
        self.path, self.config = path, config
        self.automatic, self.chosen = tuple(automatic), dict(chosen or {})

    def adopt(self, choice: Choice) -> str:
        """Take those of its settings that were left open, and say which and why."""
        taken = {key: value for key, value in choice.settings.items() if key in self.automatic}
        self.config = settings.changed(self.config, taken)
        self.automatic = tuple(key for key in self.automatic if key not in taken)
        self.chosen |= dict.fromkeys(taken, choice.reason)
        listed = ", ".join(f"{key}={json.dumps(value)}" for key, value in taken.items())
        return f"{choice.reason}: {listed}" if taken else ""

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @staticmethod
    def refuse_taken(path: Path) -> None:
        if path.exists() and not _is_blank(path):
            raise BelieverError(
                f"{path} already exists; choose another --out, or continue a run with --resume"
            )

    @contextmanager
    def claimed(self, new: bool) -> Iterator[None]:
        """Be the folder's only writer, making it first if the run is `new`."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise BelieverError(f"another process is training in {self.path}") from None
        with held:
            for partial in self.path.glob(PARTIAL):
                partial.unlink()
            if new:
                self.refuse_taken(self.path)
                self.save_config()
            yield

    @classmethod
    def open(cls, path: Path) -> Self:
        file = path / "run.json"
        if _is_blank(path):
            raise BelieverError(f"no run has begun in {path}; begin one, without --resume")
        if not file.is_file():
            raise BelieverError(f"{path} is not a run folder; make one with `believer train`")
        try:
            stored = json.loads(file.read_text(encoding="utf-8-sig"))
            if (version := stored["format_version"]) > RUN_FORMAT_VERSION:
                raise BelieverError(f"{path} has format version {version}; upgrade believer")
            if version == 1:
                stored = migrations.description_from_1(stored)
            config = Config.model_validate(stored["config"])
            return cls(path, config, stored["automatic"], stored["chosen"])
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(file, error) from None

    def save_config(self) -> None:
        stored = {
            "format_version": RUN_FORMAT_VERSION,
            "config": self.config.model_dump(),
            "automatic": self.automatic,
            "chosen": self.chosen,
        }
        write_atomically(self.path / "run.json", json.dumps(stored, indent=2).encode() + b"\n")

    def log(self, row: Mapping[str, Any]) -> None:
        append(self.path / "metrics.jsonl", json.dumps(row).encode() + b"\n")

    def metrics(self) -> list[dict[str, Any]]:
        """The logged rows. A last line that a crash cut short is left out."""
        file = self.path / "metrics.jsonl"
        try:
            return [json.loads(line) for line in file.read_text().split("\n")[:-1]]
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise _damaged(file, error) from None

    def rewind(self, seconds: float) -> None:
        """Drop the rows logged after the checkpoint that a resumed run goes on from."""
        rows = [row for row in self.metrics() if row["seconds"] <= seconds]
        kept = (json.dumps(row) + "\n" for row in rows)
        write_atomically(self.path / "metrics.jsonl", "".join(kept).encode())

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def delete(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    def save(self, which: Which, checkpoint: Checkpoint) -> None:
        self._write(which, checkpoint.tensors, {"header": checkpoint.header.model_dump_json()})

    def load(self, which: Which) -> Checkpoint:
        if not self.has(which):
            raise BelieverError(f"{self.path} has no {which} checkpoint; go on with --resume")
        tensors, metadata = self._read(which)
        try:
            header = json.loads(metadata["header"])
            if metadata.get("format_version", "1") == "1":  # A resumed run holds some of each.
                header, tensors = migrations.checkpoint_from_1(header, tensors)
            return Checkpoint(Header.model_validate(header), tensors)
        except (ValueError, KeyError) as error:
            raise _damaged(self._file(which), error) from None

    def save_episodes(self, name: str, episodes: Episodes) -> None:
        self._write(name, episodes.named(), {})

    def load_episodes(self, name: str) -> Episodes:
        return Episodes.from_named(self._read(name)[0])

    @property
    def finished(self) -> bool:
        return self.has("last") and self.load("last").header.counters.phase == "done"

    def held_out(self) -> Episodes | None:
        """The best checkpoint's fresh episodes, which a run plays as it finishes."""
        return self.load_episodes("held-out") if self.finished and self.has("held-out") else None

    def examine(self, name: str | None = None) -> tuple[Diagnostics | None, Verdict]:
        """The best checkpoint's diagnostics and the verdict, which calls the folder `name`."""
        best, held_out, config = self.load("best"), self.held_out(), self.config
        with threads(1):
            measured = diagnose(best.build(config), held_out) if held_out else None
        known = (settings.unusual(config, self.chosen), self.load("last").header.counters)
        evidence = (name or str(self.path), config, *known, best.header.scores, self.metrics())
        return measured, judge(Evidence(*evidence, measured))

    def pieces(self, kind: Literal["play", "replay"]) -> list[Path]:
        """The files of random play, which are kept until pretraining is over, or of the replay."""
        return sorted(self.path.glob(f"{kind}-*.safetensors"))

    def next_piece(self, kind: Literal["play", "replay"]) -> str:
        numbers = (int(file.stem.removeprefix(f"{kind}-")) for file in self.pieces(kind))
        return f"{kind}-{max(numbers, default=-1) + 1:06}"

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"

    def _write(self, name: str, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
        own = {
            key: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for key, tensor in tensors.items()
        }
        metadata = metadata | {"crc32": _checksum(own), "format_version": str(RUN_FORMAT_VERSION)}
        content = safetensors.torch.save(own, metadata)
        write_atomically(self._file(name), content)

    def _read(self, name: str) -> tuple[dict[str, Tensor], dict[str, str]]:
        try:
            content = self._file(name).read_bytes()  # safetensors opens only UTF-8 paths.
            tensors = safetensors.torch.load(content)
            header = content[8 : 8 + int.from_bytes(content[:8], "little")]
            metadata = json.loads(header).get("__metadata__", {})
        except (safetensors.SafetensorError, OSError) as error:
            raise _damaged(self._file(name), error) from None
        if metadata.get("crc32") != _checksum(tensors):
            raise _damaged(self._file(name), "its checksum does not match")
        return tensors, metadata


def _is_blank(path: Path) -> bool:
    """A folder with nothing in it but what a run leaves when it is killed as it begins."""
    return path.is_dir() and all(
        file.name == LOCK
        or file.match(PARTIAL)
        or (file.name == "metrics.jsonl" and not file.stat().st_size)
        for file in path.iterdir()
    )


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    value = 0
    for key in sorted(tensors):
        value = zlib.crc32(tensors[key].numpy().tobytes(), value)
    return str(value)


def _damaged(file: Path, cause: object) -> BelieverError:
    return BelieverError(f"{file} is damaged: {str(cause).splitlines()[0]}")
