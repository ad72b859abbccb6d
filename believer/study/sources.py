"""A digest of the user's files that a run depends on, so that an edit to one is noticed."""

import ast
import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from believer.train.config.schema import Config
from believer.train.play.shipping import module_files

LARGE_BYTES = 1 << 24  # A larger file is known by its size and its time of change.


def digest(config: Config) -> str:
    """Of the task's and the encoder's code, the head starts, and files that `env_args` name."""
    files: set[Path] = set()
    for name in filter(None, (config.task, config.encoder)):
        if (place := name.rpartition(":")[0]).endswith(".py"):
            _follow(Path(place), Path(place).parent, files)
        elif place:
            for file in module_files(Path(), place):
                _follow(file, Path(), files)
            files.update(file for folder in sys.path for file in module_files(Path(folder), place))
    files.update(Path(value) for value in config.env_args.values() if isinstance(value, str))
    if config.init:
        files.add(Path(config.init) / "best.safetensors")
    if config.data:
        files.update(Path(config.data).rglob("*"))
    marks = sorted(set(filter(None, map(_mark, files))))
    return hashlib.sha256(b"".join(marks)).hexdigest()


def _follow(file: Path, folder: Path, found: set[Path]) -> None:
    """Add a file, and whatever it imports from `folder`."""
    if file in found:
        return
    found.add(file)
    with suppress(OSError, SyntaxError, ValueError):  # The run will report it.
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module:
                names = [node.module]
            for name in names:
                for imported in module_files(folder, name):
                    _follow(imported, folder, found)


def _mark(file: Path) -> bytes | None:
    with suppress(OSError, ValueError):  # Not every argument is a file's name.
        if file.is_file():
            status = file.stat()
            large = status.st_size > LARGE_BYTES
            content = (
                f"{status.st_size} {status.st_mtime_ns}".encode() if large else file.read_bytes()
            )
            return hashlib.sha256(content).digest()
    return None
