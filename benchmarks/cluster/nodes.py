"""A real Ray cluster on this machine, for the benchmarks and the tests.

Ray listens on every interface and leaves processes behind, so it gets namespaces of its own, in
which there is only loopback. The nodes cannot see the project's folder.
"""

import contextlib
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psutil

HOST = "127.0.0.2"  # Ray would replace 127.0.0.1 with an outward address.
ADDRESS = f"{HOST}:6379"
OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
ALONE = ["unshare", "--map-root-user", "--net", *OWN_PROCESSES]
IMPATIENT = '--system-config={"health_check_period_ms":1000,"health_check_failure_threshold":3}'


def has_namespaces() -> bool:
    return not subprocess.run([*ALONE, "true"], check=False).returncode


def wait_for(condition: Callable[[], Any], seconds: float = 200) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster never got there")
        time.sleep(0.1)
    return result


def _kill(process: psutil.Popen) -> None:
    if process.poll() is None:
        for each in [*reversed(process.children(recursive=True)), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


class Node:
    def __init__(self, process: psutil.Popen, scratch: Path) -> None:
        self.process, self.scratch = process, scratch  # Its temporary files are in that folder.

    def work(self) -> set[psutil.Process]:
        """Our actors, and whatever they have started."""
        found = set()
        for process in self.process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(("ray::Node", "ray::Runner")):
                    found |= {process, *process.children(recursive=True)}
        return found

    def kill(self) -> None:
        _kill(self.process)


class Cluster:
    def __init__(self, cpus: int, gpus: int = 0) -> None:
        """Start its head. The CPUs and GPUs are only Ray's counts of them."""
        # A short path, since Ray puts sockets in it.
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._home = home = Path(self._folder.name)
        self.project = home / "project"
        self.project.mkdir()
        # Without this file, Ray's head asks the cloud's metadata service where it is running.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self._environment = os.environ | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # With it, the head's forks sometimes die.
            "HOME": str(home),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        # The first process reaps orphans, and all the others end with it.
        script = "ip link set lo up && echo && { cat; true; }"
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = psutil.Popen([*ALONE, "bash", "-c", script], **pipes)
        self._holder.stdout.readline()
        (self._first,) = self._holder.children()
        self._entered: list[psutil.Popen] = []
        self.head = self._start(cpus, gpus, "--head", "--include-dashboard=false", IMPATIENT)

    def add_node(self, cpus: int, gpus: int = 0) -> Node:
        return self._start(cpus, gpus, f"--address={ADDRESS}")

    def python(self, *words: object, outside: bool = False, **options: Any) -> psutil.Popen:
        """Start Python in the project's folder. From `outside`, it sees no node on its machine."""
        apart = ["unshare", *OWN_PROCESSES] if outside else []
        return self._enter(*apart, "env", "-C", self.project, sys.executable, *words, **options)

    def keep_only_head(self) -> None:
        for process in self._entered[1:]:
            _kill(process)

    def _enter(self, *words: object, **options: Any) -> psutil.Popen:
        inside = ["nsenter", f"--target={self._first.pid}", "--preserve-credentials", "-U", "-n"]
        command = [*inside, "-p", "-m", *map(str, words)]
        self._entered.append(psutil.Popen(command, env=self._environment, text=True, **options))
        return self._entered[-1]

    def _start(self, cpus: int, gpus: int, *options: str) -> Node:
        scratch = Path(tempfile.mkdtemp(dir=self._home, prefix=""))
        ray = [Path(sys.executable).with_name("ray"), "start", "--block", *options]
        ray += [f"--num-cpus={cpus}", f"--num-gpus={gpus}", f"--node-ip-address={HOST}"]
        ray += ["--object-store-memory=200000000"]
        hide = f"mount -t tmpfs none {shlex.quote(str(self.project))}"
        script = f"{hide} && exec env TMPDIR={scratch} {shlex.join(map(str, ray))}"
        with (log := scratch / "log").open("w") as file:
            process = self._enter("unshare", "-m", "sh", "-c", script, stdout=file, stderr=file)
        wait_for(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        return Node(process, scratch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.communicate()
        for process in self._entered:
            process.wait()
        self._folder.cleanup()


def innermost(process: psutil.Popen) -> psutil.Process:
    """The Python that `Cluster.python` started."""
    return next(each for each in process.children(recursive=True) if "python" in each.name())
