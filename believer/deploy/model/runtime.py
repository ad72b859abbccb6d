"""A model file, checked and loaded into onnxruntime."""

import contextlib
import hashlib
import io
import math
import re
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from believer.deploy.errors import ModelError
from believer.deploy.files import find_model, read_spec
from believer.deploy.model.cutting import acting_graph
from believer.spec import METADATA_KEY, Field, Layout, ModelSpec

DEVICES = ("auto", "cpu", "cuda")
_CUDA = "CUDAExecutionProvider"
# A step of a smaller model takes the CPU tens of microseconds, less than launching its kernels.
_AUTO_CUDA_BYTES = 2 * 2**20
_TIMED_LANES = (1, 4, 16, 64, 256)


class Model:
    """One step of an agent as a pure function. Safe to call from several threads.

    `device` is where it runs, "cpu" or "cuda", and `device_reason` says why. Under "auto",
    batches too small to gain from the GPU stay on the CPU.

    `acting` is the same agent without the state's estimate and the surprise, or the columns of
    memory that only the surprise uses. `spec` stands in for the file's own metadata.
    """

    def __init__(
        self, content: bytes, device: str = "cpu", threads: int = 1, spec: ModelSpec | None = None
    ) -> None:
        if device not in DEVICES:
            raise ModelError(f"unknown device {device!r}: use one of {', '.join(DEVICES)}")
        self.content, self.size, self.threads = content, len(content), threads
        self.sha256 = hashlib.sha256(content).hexdigest()
        try:
            self._session = _open_session(content, ["CPUExecutionProvider"], threads)
            metadata = self._session.get_modelmeta().custom_metadata_map
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(f"damaged, or not an ONNX model ({brief(error)})") from None
        self.spec = spec = spec or read_spec(metadata.get(METADATA_KEY))
        # An exporter may drop an input that the graph never reads.
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._cuda_lanes = math.inf  # Batches of this many lanes or more go to the GPU.
        self._check_interface()
        self.device_reason = self._place(device)
        self.device = "cpu" if self._cuda_lanes == math.inf else "cuda"
        self._acting = None
        if spec.state or spec.surprise_memory_size:
            bare: dict = {"state": (), "surprise_memory_size": 0, "code_size": 0}
            bare["memory_size"] = spec.memory_size - spec.surprise_memory_size
            self._acting = Model(
                acting_graph(content), device, threads, spec.model_copy(update=bare)
            )

    @property
    def acting(self) -> Model:
        return self._acting or self

    @classmethod
    def read(cls, model: str | Path, device: str = "cpu", threads: int = 1) -> Model:
        """Load a file, or a shipped model by its short name."""
        path = find_model(model)
        try:
            return cls(path.read_bytes(), device, threads)
        except (ModelError, OSError) as error:
            raise ModelError(f"cannot load {path}: {error}") from None

    def run(self, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Every output for a batch of inputs, named as in `believer.spec`."""
        names = list(_outputs(self.spec))
        return dict(zip(names, self.compute(names, feeds), strict=True))

    def compute(self, outputs: Sequence[str], feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The named outputs, in order."""
        on_gpu = len(feeds["first"]) >= self._cuda_lanes
        if len(feeds) != len(self._inputs):
            feeds = {name: feeds[name] for name in self._inputs}
        if on_gpu:
            return run_bound(self._cuda_session, "cuda", outputs, feeds)
        return self._session.run(outputs, feeds)

    def bind(
        self, outputs: Sequence[str], feeds: dict[str, np.ndarray]
    ) -> Callable[[], list[np.ndarray]]:
        """`compute`, to call again and again on whatever these contiguous arrays then hold.

        It saves converting them each time. A call may overwrite the results of the last.
        """
        compute, lanes = partial(self.compute, outputs, feeds), len(feeds["first"])
        if lanes >= self._cuda_lanes:
            return compute
        layout = _outputs(self.spec)
        results = [np.zeros((lanes, *layout[name][1]), layout[name][0]) for name in outputs]
        binding, run = self._session.io_binding(), self._session.run_with_iobinding
        for name in self._inputs:
            binding.bind_input(name, *_place_of(feeds[name]))
        for name, result in zip(outputs, results, strict=True):
            binding.bind_output(name, *_place_of(result))

        def compute_bound() -> list[np.ndarray]:
            try:
                run(binding)
            except RuntimeError:  # It has lost its kind, which a plain run tells.
                return compute()
            return results

        return compute_bound

    def seconds(self, lanes: int) -> float:
        """How long a run takes: the least of a few, since the first also chooses its kernels."""
        run = partial(self.run, _blank_feeds(self.spec, lanes))
        return min(timeit.repeat(run, number=1, repeat=4))

    def _place(self, device: str) -> str:
        """Decide which batches go to the GPU, and say why."""
        if device == "cpu":
            return "as asked"
        if device == "auto" and self.size < _AUTO_CUDA_BYTES:
            return "the model is too small to gain from a GPU"
        try:
            self._cuda_session = _open_cuda_session(self.content, self.threads)
        except Exception as error:
            reason = f"CUDA does not load: {brief(error)}"
            if device == "auto":
                return reason
            raise ModelError(
                f"{reason}. It needs an NVIDIA GPU, its driver and the `cuda` extra; "
                "or use --device cpu"
            ) from None
        if device == "cuda":
            self._cuda_lanes = 0
            return "as asked"
        gaining = math.inf
        for lanes in reversed(_TIMED_LANES):
            if self._seconds_on(lanes, gpu=True) >= self._seconds_on(lanes, gpu=False):
                break
            gaining = lanes
        self._cuda_lanes = gaining
        if gaining == math.inf:
            del self._cuda_session
            return f"CUDA is slower, even for {_TIMED_LANES[-1]} lanes"
        return f"CUDA is faster from {gaining} lanes up, and smaller batches use the CPU"

    def _seconds_on(self, lanes: int, gpu: bool) -> float:
        self._cuda_lanes = 0 if gpu else math.inf
        return self.seconds(lanes)

    def _check_interface(self) -> None:
        """Run two batch sizes, so that a graph at odds with its metadata fails now."""
        for lanes in (1, 2):
            try:
                results = self.run(_blank_feeds(self.spec, lanes))
            except Exception as error:
                raise ModelError(f"the graph does not fit its metadata ({brief(error)})") from None
            for name, (dtype, shape) in _outputs(self.spec).items():
                result = results[name]
                if (result.dtype, result.shape) != (np.dtype(dtype), (lanes, *shape)):
                    raise ModelError(
                        f"the graph does not fit its metadata ({name} is "
                        f"{result.dtype}{list(result.shape)}, not {dtype}{[lanes, *shape]})"
                    )


def run_bound(
    session: onnxruntime.InferenceSession,
    device: str,
    outputs: Sequence[str],
    feeds: dict[str, np.ndarray],
) -> list[np.ndarray]:
    """Run with I/O binding: each input and output crosses to or from the device once."""
    # The binding borrows these buffers, so they must outlive the run.
    inputs = {name: np.ascontiguousarray(value) for name, value in feeds.items()}
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    for name in outputs:
        binding.bind_output(name, device)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return binding.copy_outputs_to_cpu()


def lowest(field: Field, lanes: int) -> np.ndarray:
    """A valid value of `field` for each lane."""
    value = np.zeros(field.shape) if field.kind == "box" else field.bounds()[0]
    return np.broadcast_to(value, (lanes, *field.shape)).astype(field.dtype)


def brief(error: Exception) -> str:
    """The gist of an onnxruntime error, without its source locations."""
    text = " ".join(str(error).split())
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ .*?\) ?(?:const )?", "", text
    )
    return text[:160].rstrip(". ")


def _place_of(array: np.ndarray) -> tuple:
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


def _outputs(spec: ModelSpec) -> Layout:
    layout: Layout = {
        "action": (spec.action.dtype, spec.action.shape),
        "next_memory": ("float32", (spec.memory_size,)),
    }
    return layout | spec.belief_outputs()


def _blank_feeds(spec: ModelSpec, lanes: int) -> dict[str, np.ndarray]:
    feeds = {field.name: lowest(field, lanes) for field in spec.observation}
    feeds["previous_action"] = lowest(spec.action, lanes)
    feeds["first"] = np.ones(lanes, bool)
    feeds["memory"] = np.zeros((lanes, spec.memory_size), np.float32)
    feeds["noise"] = np.zeros((lanes, spec.noise_size), np.float32)
    if spec.masked:
        feeds["mask"] = np.ones((lanes, spec.mask_size), bool)
    return feeds


def _open_session(content: bytes, providers: list, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would otherwise spin, taking the cores that the network threads need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # Failures reach the caller as exceptions.
    return onnxruntime.InferenceSession(content, options, providers, enable_fallback=0)


def _open_cuda_session(content: bytes, threads: int) -> onnxruntime.InferenceSession:
    if _CUDA not in onnxruntime.get_available_providers():
        raise RuntimeError("this build of onnxruntime has no CUDA provider")
    with contextlib.redirect_stdout(io.StringIO()):  # It prints advice for each missing library.
        onnxruntime.preload_dlls()
    # TF32 keeps 10 bits of mantissa, which would make a GPU's actions differ from a CPU's.
    providers = [(_CUDA, {"use_tf32": 0}), "CPUExecutionProvider"]
    onnxruntime.set_default_logger_severity(4)  # Its log of a failure runs to many lines.
    try:
        session = _open_session(content, providers, threads)
    finally:
        onnxruntime.set_default_logger_severity(2)
    # onnxruntime lists CUDA as available even where it cannot load, and then uses the CPU.
    if _CUDA not in session.get_providers():
        raise RuntimeError("onnxruntime could not load the CUDA and cuDNN libraries")
    return session
