"""The user's files that a cluster's nodes need. They travel as a zip file."""

import functools
import hashlib
import io
import os
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from believer.envs.discovery.naming import TaskName
from believer.errors import BelieverError

MAX_BYTES = 1 << 28


def module_files(folder: Path, name: str) -> Iterator[Path]:
    """The files in `folder` of the module, or of the whole package, that `name` begins with."""
    top = name.partition(".")[0]
    yield from folder.glob(f"{top}.py")
    yield from (folder / top).rglob("*.py")


def on_node(task: TaskName) -> TaskName:
    """What a task is called in the folder that a node unzips into, if it has a name at all."""
    if not isinstance(task, str):
        module, name = _module_of(task), getattr(task, "__qualname__", "")
        found = module != "__main__" and getattr(sys.modules.get(module), name, None) is task
        return f"{module}:{name}" if found and _folder_of(module) else task
    place, _, member = task.rpartition(":")
    if not place.endswith(".py") or _is_below(Path(place)):
        return task
    folder = hashlib.sha256(bytes(Path(place).resolve().parent)).hexdigest()[:8]
    return f".{folder}/{Path(place).name}:{member}"


def zip_sources(code: Iterable[TaskName], env_args: Mapping[str, Any]) -> bytes:
    """Each piece of `code` that is not installed, with the modules and packages beside it, and the
    files below the current folder that `env_args` name.
    """
    named = (Path(value) for value in env_args.values() if isinstance(value, str))
    files = {file: file for file in named if _is_below(file) and os.path.isfile(file)}
    for each in code:
        files |= _code_of(each)
    sizes = {file: file.stat().st_size for file in files.values() if file.is_file()}
    if sum(sizes.values()) > MAX_BYTES:
        raise BelieverError(
            f"over {MAX_BYTES >> 20} MB would be sent to each node, "
            f"{max(sizes, key=sizes.__getitem__)} above all; put it there, and give its full path"
        )
    return zip_files({name: file for name, file in files.items() if file in sizes})


def own_modules(task: TaskName) -> list[ModuleType]:
    """Those that have been imported, of the files that are sent with it."""
    files = {str(file.absolute()) for file in _code_of(task).values()}
    return [
        module
        for name, module in list(sys.modules.items())
        if getattr(module, "__dict__", {}).get("__file__") in files and module.__name__ == name
    ]


def zip_files(files: Mapping[Path, Path]) -> bytes:
    """Each file under its key. One that has just been deleted is left out."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, file in files.items():
            with suppress(FileNotFoundError):  # It is read at one go, since it may be replaced.
                archive.writestr(name.as_posix(), file.read_bytes())
    return content.getvalue()


def unzip(content: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(folder)


def _is_below(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def _code_of(task: TaskName) -> dict[Path, Path]:
    """By their names on a node."""
    place = task.rpartition(":")[0] if isinstance(task, str) else _module_of(task)
    if isinstance(task, str) and place.endswith(".py"):
        folder, there = Path(place).parent, Path(str(on_node(task)).rpartition(":")[0]).parent
        return {there / file.relative_to(folder): file for file in _code_in(folder)}
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    if not place or not (home := _folder_of(place)) or str(home) in installed:
        return {}
    return {file.relative_to(home): file for file in (*_code_in(home), *module_files(home, place))}


def _code_in(folder: Path) -> Iterator[Path]:
    yield from folder.glob("*.py")
    for marker in folder.glob("*/__init__.py"):
        if marker.parent.name != "believer":
            yield from marker.parent.rglob("*.py")


def _module_of(task: Any) -> str:
    return _module_of(task.func) if isinstance(task, functools.partial) else task.__module__


def _folder_of(module: str) -> Path | None:
    """The folder that a module is imported from."""
    if module == "__main__":  # A notebook has no file.
        return Path(getattr(sys.modules[module], "__file__", "notebook")).parent
    folders = map(Path, (*sys.path, os.curdir))
    return next((folder for folder in folders if any(module_files(folder, module))), None)
