"""A user's file, imported as `python FILE` would run it, and with no lasting effect on ours."""

import functools
import hashlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import BuiltinImporter, FrozenImporter
from pathlib import Path
from types import ModuleType


@contextmanager
def arguments(program: str) -> Iterator[None]:
    """A command line with nothing on it, for code that calls `parse_args()`."""
    ours, sys.argv = sys.argv, [program]
    try:
        yield
    finally:
        sys.argv = ours


def search_also(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


class Script:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._own: dict[str, ModuleType] = {}  # Its neighbours whose names are taken.
        self._neighbours = {
            name
            for _, name, _ in pkgutil.iter_modules([str(path.parent)])
            if name not in (path.stem, "believer", "__main__")
            and not (BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name))
        }

    @staticmethod
    def at(path: Path) -> Script:
        """The same one each time, until the file changes."""
        return _script(path.resolve(), path.stat().st_mtime_ns)

    @functools.cached_property
    def module(self) -> ModuleType:
        # A name of its own, so that a file called `random.py` or `env.py` shadows nothing.
        name = f"{self.path.stem}_{hashlib.sha256(bytes(self.path)).hexdigest()[:8]}"
        spec = importlib.util.spec_from_file_location(name, self.path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with self.running():
            spec.loader.exec_module(module)
        return module

    @contextmanager
    def running(self) -> Iterator[None]:
        """Its folder comes first, even before modules of the same name that are already imported.

        Afterwards it comes last, or a neighbour called `profile.py` would break torch.
        """
        folder = self.path.parent
        taken = {
            name
            for name in self._neighbours & sys.modules.keys()
            if folder not in Path(getattr(sys.modules[name], "__file__", None) or "").parents[:2]
        }
        ours = _withdraw(taken)
        sys.modules.update(self._own)
        search_also(folder)
        sys.path.insert(0, str(folder))
        try:
            with arguments(str(self.path)):
                yield
        finally:
            sys.path.remove(str(folder))
            self._own = _withdraw(taken)
            sys.modules.update(ours)


@functools.cache
def _script(path: Path, _version: int) -> Script:
    return Script(path)


def _withdraw(packages: set[str]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in packages] if packages else []
    return {name: sys.modules.pop(name) for name in names}
