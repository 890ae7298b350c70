"""Calls a torch module on the chosen device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from cof_mlflow._util.devices import torch_device
from cof_mlflow.classifiers.loaded_model import LoadedModel


def wrap_torch_module(torch: Any, module: Any, flavour: str, **model_fields: Any) -> LoadedModel:
    device = torch_device(torch)
    module.to(device)
    weights = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), None)

    def forward(batch: Any) -> Any:
        tensor = torch.from_numpy(batch).to(device)
        if weights is not None and tensor.is_floating_point():
            tensor = tensor.to(weights.dtype)
        # What a model such as BEiT caches under `inference_mode` could not be used to train it afterwards.
        with torch.no_grad(), _full_precision(torch) if "cuda" in device else nullcontext():
            return module(tensor)

    batch_size = 8 if device == "cpu" else 64  # Larger batches do not fit in a CPU's cache.
    return LoadedModel(
        forward, flavour, layout="nchw", batch_size=batch_size, device=device, module=module, **model_fields
    )


@contextmanager
def _full_precision(torch: Any) -> Iterator[None]:
    """Turns off TF32, a GPU's default, which keeps only three digits and would change predictions.

    torch 2.9 added `fp32_precision` beside `allow_tf32`, and raises when the older flag is read while the two disagree.
    Setting the older one sets both, so a model may read either.
    """
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = []
    for backend in (cudnn, matmul):
        with suppress(RuntimeError):
            before.append((backend, "allow_tf32", backend.allow_tf32))
    if hasattr(cudnn, "conv"):
        before += [(part, "fp32_precision", part.fp32_precision) for part in (cudnn.conv, cudnn.rnn, matmul)]
    try:
        cudnn.allow_tf32 = matmul.allow_tf32 = False
        yield
    finally:
        for owner, name, value in before:
            setattr(owner, name, value)
