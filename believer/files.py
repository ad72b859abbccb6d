"""Writing a file so that a crash or a full disk leaves the earlier one whole."""

import glob
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from believer.errors import BelieverError

ABANDONED_SECONDS = 60  # A partial file that has lain this long has lost its writer.


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BelieverError(f"cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file, or leave it as it was. Its folder is made if need be."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    for other in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > ABANDONED_SECONDS:
                other.unlink()


def append(path: Path, content: bytes) -> None:
    """Add to a log. Whoever reads it must allow for a last entry that was cut short."""
    with _writing(path):
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(content)
