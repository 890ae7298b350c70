"""Chooses the device that the classifier, the segmenters and the diffusion model run on.

The device is not part of a test, because it never changes which method is used.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from cof_mlflow._util.errors import CofError

_current_device = ContextVar("device", default="auto")
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemory|ResourceExhausted|out of memory|(failed to|can't|cannot) allocate", re.IGNORECASE
)


@contextmanager
def using_device(name: str) -> Iterator[None]:
    """`auto:N` is for Spark's workers: GPU N for a library that sees GPUs, and the CPU for any other."""
    if not re.fullmatch(r"cpu|mps|(auto|cuda)(:\d+)?", name):
        raise CofError(f"--device must be auto, cpu, cuda, cuda:N or mps, not '{name}'.")
    token = _current_device.set(name)
    try:
        yield
    finally:
        _current_device.reset(token)


def wanted_device() -> str:
    return _current_device.get()


def device_among(gpus: int, library: str) -> str:
    """The device to use, `cpu` or `cuda:N`, for a library that sees `gpus` GPUs."""
    name = wanted_device()
    if name == "cpu" or (name.startswith("auto") and not gpus):
        return "cpu"
    if name == "mps" or (index := int(name.partition(":")[2] or 0)) >= gpus:
        raise CofError(f"--device {name} is not available: {library} sees {gpus} CUDA devices. Use --device auto.")
    return f"cuda:{index}"


def torch_device(torch: Any) -> str:
    if wanted_device() == "mps" and torch.backends.mps.is_available():
        return "mps"
    return device_among(torch.cuda.device_count() if torch.cuda.is_available() else 0, "torch")


def is_out_of_memory(error: BaseException) -> bool:
    """Checks both the type and the text: each framework has its own exception for this, and some only a message."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))
