"""Real servers on loopback, for the benchmarks and the tests."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
import trustme
from prometheus_client.parser import text_string_to_metric_families


class Process:
    """A child process that ends with its `with` block, along with any children of its own."""

    address: str

    def __init__(self, command: Sequence[object], **options: Any) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("a") as log:
            options = {"stdout": log, "stderr": log, "process_group": 0, **options}
            self.popen = subprocess.Popen([str(part) for part in command], text=True, **options)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def megabytes(self) -> float:
        return psutil.Process(self.popen.pid).memory_info().rss / 1e6

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def wait_for_port(self, port: int, seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while self.popen.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    self.address = f"127.0.0.1:{port}"
                    return
            time.sleep(0.01)
        raise self._failed()

    def _failed(self) -> RuntimeError:
        self.kill()
        return RuntimeError(f"{self.popen.args!r} did not start:\n{self.log()[-2000:]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        if self.popen.stdout:
            self.popen.stdout.close()
        self._folder.cleanup()


class Believer(Process):
    """`believer serve` on a free port, unless the arguments name one."""

    def __init__(self, *arguments: object, **options: Any) -> None:
        command = [sys.executable, "-m", "believer", "serve", "--address", "127.0.0.1:0"]
        super().__init__([*command, *arguments], stdout=subprocess.PIPE, **options)
        self.addresses: dict[str, str] = {}  # By first word: serving, health or metrics.
        while "serving" not in self.addresses:
            words = self.popen.stdout.readline().split() if self.popen.stdout else []
            if not words:
                raise self._failed()
            self.addresses[words[0]] = words[-1]
        self.address = self.addresses["serving"]
        self.target = f"grpc://{self.address}"

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples with these labels. It needs `--metrics-address`."""
        with urllib.request.urlopen(self.addresses["metrics"]) as page:
            families = text_string_to_metric_families(page.read().decode())
        samples = (
            sample for family in families for sample in family.samples if sample.name == name
        )
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Redis(Process):
    def __init__(
        self, *arguments: object, port: int | None = None, file: Path | None = None
    ) -> None:
        self.port = port or free_port()
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        super().__init__(["redis-server", *filter(None, [file]), *settings, *arguments])
        self.wait_for_port(self.port)
        self.url = f"redis://{self.address}"


class Certificates:
    """A throwaway authority, and a server's and a client's PEM files signed by it."""

    def __init__(self, folder: Path) -> None:
        authority = trustme.CA()
        self.ca = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca)
        for name in "server", "client":
            issued = authority.issue_cert("127.0.0.1", "localhost")
            issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
            issued.private_key_pem.write_to_path(folder / f"{name}.key")
        self.server = ["--tls-cert", folder / "server.pem", "--tls-key", folder / "server.key"]
        self.mutual_server = [*self.server, "--tls-client-ca", self.ca]
        self.mutual_client: dict[str, Any] = {
            "tls_ca": self.ca,
            "tls_cert": folder / "client.pem",
            "tls_key": folder / "client.key",
        }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
