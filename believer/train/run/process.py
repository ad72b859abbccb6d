"""What training changes in the process: torch's settings and the allocator's."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from believer.errors import BelieverError
from believer.spec import Interface
from believer.train.agent.features import has_images
from believer.train.config.schema import Config

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From malloc.h.


def choose_device(name: str) -> torch.device:
    available = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not available:
        raise BelieverError(
            "torch finds no CUDA device; install its CUDA build or use --device cpu"
        )
    return torch.device("cuda" if available else "cpu")


def uses_bfloat16(config: Config, device: torch.device) -> bool:
    """Where it is only emulated, it is slower than float32."""
    if device.type == "cuda":
        return config.bfloat16 and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.bfloat16 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and fetching them again takes a third of an update.

    It has no call to put this back.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 512 << 20)


@contextmanager
def torch_settings(config: Config, interface: Interface) -> Iterator[None]:
    large = config.preset == "paper" or has_images(interface.observation, config.read)
    _keep_freed_memory()
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(config.seed)
        # Small networks gain nothing from threads, and lose much when cores are shared.
        undo.enter_context(threads(config.threads or (torch.get_num_threads() if large else 1)))
        # Adam's moments and saturated gates decay into denormals, which are very slow.
        undo.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)
        yield
