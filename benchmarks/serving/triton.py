"""The peer: NVIDIA Triton's sequence batcher, from the `nvidia-pytriton` wheel.

That wheel has only the Python backend, and needs NumPy 1, so it gets an environment of its own.
The load uses Triton's generated gRPC messages directly, which is faster than its client library.
"""

import asyncio
import itertools
import os
import shutil
import site
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import grpc
import numpy as np

from believer.deploy.bench import EPISODE_TICKS, Result, sample_observation
from believer.deploy.model import Model
from believer.errors import BelieverError
from believer.spec import Field, ModelSpec
from benchmarks.serving.processes import Process, free_port
from benchmarks.serving.streams import time_asyncio, time_blocking

METHOD = "/inference.GRPCInferenceService/ModelStreamInfer"
_PYTHON = "3.11"  # The wheel's backend has no build for ours.
_STARTS = 10
_sequence_ids = itertools.count(1)

_CONFIG = """
backend: "python"
max_batch_size: 256
input [{{ name: "observation", data_type: TYPE_{observation}, dims: {shape} }}]
output [{{ name: "action", data_type: TYPE_{action}, dims: [{size}] }}]
instance_group [{{ count: 1, kind: KIND_CPU }}]
sequence_batching {{
  max_sequence_idle_microseconds: 5000000
  oldest {{ max_candidate_sequences: 2048 }}
}}
"""


def install(folder: Path) -> Path:
    """Install Triton in `folder` unless it is there, and return its site-packages."""
    packages = folder.absolute() / "lib" / f"python{_PYTHON}" / "site-packages"
    root = packages / "pytriton" / "tritonserver"
    stub = root / "backends" / "python" / "triton_python_backend_stub"
    if not root.exists():
        subprocess.run([f"python{_PYTHON}", "-m", "venv", folder], check=True)
        requirements = ["nvidia-pytriton==0.7.0", "numpy<2", "onnxruntime"]
        pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, *requirements], check=True, stdout=sys.stderr)
    if not stub.exists():
        shutil.copy(root / "python_backend_stubs" / _PYTHON / stub.name, stub)
    site.addsitedir(str(packages))  # Last on the path: only `tritonclient` comes from there.
    return packages


class Triton(Process):
    def __init__(self, packages: Path, model: Model, repository: Path) -> None:
        spec = model.spec
        if len(spec.observation) != 1 or spec.observation[0].path or spec.masked:
            raise BelieverError("the Triton peer takes one observation array and no mask")
        version = repository / "agent" / "1"
        version.mkdir(parents=True, exist_ok=True)
        (version / "agent.onnx").write_bytes(model.content)
        shutil.copy(Path(__file__).with_name("triton_model.py"), version / "model.py")
        config = _CONFIG.format(
            observation=_datatype(spec.observation[0]),
            shape=list(spec.observation[0].shape or (1,)),
            action=_datatype(spec.action),
            size=spec.action.size,
        )
        (version.parent / "config.pbtxt").write_text(config)

        root, port = packages / "pytriton" / "tritonserver", free_port()
        libraries = f"{sysconfig.get_config_var('LIBDIR')}:{packages / 'nvidia_pytriton.libs'}"
        command = [
            root / "bin" / "tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={root / 'backends'}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            "--exit-timeout-secs=1",
            "--allow-http=false",
            "--allow-metrics=false",
        ]
        # The embedded interpreter takes its environment from the first python3 on the path.
        path = f"{packages.parents[2] / 'bin'}:{os.environ['PATH']}"
        environment = {"LD_LIBRARY_PATH": libraries, "PATH": path}
        super().__init__(command, env=os.environ | environment)
        self.wait_for_port(port)

    def __exit__(self, *exception: object) -> None:
        # Killed outright, it would leave its shared memory behind.
        self.popen.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(3)
        super().__exit__(*exception)


class Peer:
    """Measures Triton, starting it when needed and again if it crashes, as it sometimes does."""

    def __init__(self, packages: Path, model: Model, repository: Path) -> None:
        self._start = partial(Triton, packages, model, repository)
        self._spec = model.spec
        self._running = ExitStack()
        self._server: Triton | None = None

    def measure(
        self, streams: int, sequences: int, seconds: float, blocking: bool = False
    ) -> Result:
        """Time `streams` streams that each step `sequences` sequences."""
        for _ in range(_STARTS):
            dialogues = [TritonDialogue(self._spec, sequences) for _ in range(streams)]
            try:
                self._server = self._server or self._running.enter_context(self._start())
                if blocking:
                    return time_blocking(self._server.address, METHOD, dialogues[0], seconds)
                return time_asyncio(self._server.address, METHOD, dialogues, seconds, sequences)
            except (grpc.RpcError, RuntimeError, asyncio.InvalidStateError) as error:
                print(f"Triton failed, and is started again: {error}", file=sys.stderr)
                self.close()
        raise BelieverError(f"Triton failed {_STARTS} times in a row")

    def close(self) -> None:
        self._server = None
        self._running.close()


class TritonDialogue:
    """Steps `sequences` sequences on one stream."""

    def __init__(self, spec: ModelSpec, sequences: int = 1) -> None:
        from tritonclient.grpc import service_pb2

        rng, field = np.random.default_rng(0), spec.observation[0]
        self._observations = [sample_observation(spec, (), rng) for _ in range(EPISODE_TICKS)]
        self._reply_type = service_pb2.ModelStreamInferResponse
        self._action_type = spec.action.dtype
        self._requests = []
        for _ in range(sequences):
            request = service_pb2.ModelInferRequest(model_name="agent", raw_input_contents=[b""])
            shape = (1, *(field.shape or (1,)))
            request.inputs.add(name="observation", datatype=_datatype(field), shape=shape)
            request.parameters["sequence_id"].int64_param = next(_sequence_ids)
            self._requests.append(request)

    def requests(self, tick: int) -> list[bytes]:
        for request in self._requests:
            request.parameters["sequence_start"].bool_param = tick == 0
            request.raw_input_contents[0] = self._observations[tick % EPISODE_TICKS].tobytes()
        return [request.SerializeToString() for request in self._requests]

    def accept(self, reply: bytes) -> np.ndarray:
        message = self._reply_type.FromString(reply)
        if message.error_message:
            raise RuntimeError(f"Triton refused a step: {message.error_message}")
        return np.frombuffer(message.infer_response.raw_output_contents[0], self._action_type)


def _datatype(field: Field) -> str:
    return field.dtype.upper().replace("FLOAT", "FP")
