"""Trains a PyTorch or transformers model: a pickled module, an exported (pt2) program, or a pretrained folder."""

import importlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.repairing.pt2_weights import write_weights
from cof_mlflow.repairing.trainer import LOGIT_PAIR_WEIGHT, PAIR_WEIGHT, Batch, Floats, Head, Link, cannot_repair

_LEAST_PROBABILITY = 1e-30  # A larger one would take the gradient from the pictures that are most surely wrong.
_MAX_GRADIENT_NORM = 1.0
_STATISTICS = ("running_mean", "running_var")
_LEAST_BATCH = 16  # A smaller batch's statistics are too noisy to train with.
# The last are the state of a Trainer's optimiser, which goes with the old weights.
_PRETRAINED_WEIGHTS = ("*.safetensors*", "pytorch_model*", "optimizer.pt", "scheduler.pt")


class _Trace(TorchFunctionMode):
    """Watches one forward pass. An exported program has no layers to look at, and a module's have no order."""

    def __init__(self) -> None:
        super().__init__()
        self.used: dict[int, torch.Tensor] = {}  # The weights by their identity, in the order of their first use.
        self.last_linear: dict[str, Any] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in (*args, *(kwargs or {}).values()):
            if isinstance(value, torch.nn.Parameter) and function.__name__ != "__get__":
                self.used.setdefault(id(value), value)
        if function in (functional.linear, torch.ops.aten.linear.default):
            self.last_linear = dict(zip(("input", "weight", "bias"), args, strict=False)) | (kwargs or {})
        return function(*args, **kwargs or {})


class TorchTrainer:
    def __init__(self, model: LoadedModel, folder: Path, settings: Mapping[str, Any]) -> None:
        """`settings` are those of the model's flavour in its MLmodel file."""
        self._model, self._module, self._settings, self._trace = model, model.module, settings, _Trace()
        self._parameters = [one for one in self._module.parameters() if one.is_floating_point()]
        if not self._parameters:
            raise cannot_repair("it has no weights that could be trained")
        if isinstance(self._module, torch.jit.ScriptModule):
            raise cannot_repair("it is a TorchScript program")
        if model.flavour == "transformers" and not (folder / settings.get("model_binary", "none")).is_dir():
            raise cannot_repair("its weights were not logged with it, but only their place on a hub")
        self._as_found = [(one.dtype, one.requires_grad) for one in self._tensors()]
        self._statistics = [one for name, one in self._module.named_buffers() if name.endswith(_STATISTICS)]
        self.has_batch_norm = bool(self._statistics)
        if not isinstance(self._module, torch.fx.GraphModule):  # A graph has its types built in.
            self._module.float()  # Half precision would lose small steps.

    def outputs(self, inputs: NDArray[Any]) -> Floats:
        with torch.no_grad():
            return _as_array(self._forward(inputs))

    def features(self, inputs: NDArray[Any]) -> Floats | None:
        parts = []
        for part in self._parts(inputs):
            with torch.no_grad(), _Trace() as self._trace:
                self._module(part)
            layer = self._trace.last_linear
            if not isinstance(layer.get("weight"), torch.nn.Parameter) or layer["input"].shape[:-1] != part.shape[:1]:
                return None
            parts.append(layer["input"])
        return _as_array(torch.cat(parts)[: len(inputs)])

    def head(self) -> Head:
        weight, bias = (self._trace.last_linear.get(name) for name in ("weight", "bias"))
        return Head(_as_array(weight).T, None if bias is None else _as_array(bias))

    def set_head(self, head: Head) -> None:
        _assign(self._trace.last_linear["weight"], head.weight.T)
        if head.bias is not None:
            _assign(self._trace.last_linear["bias"], head.bias)

    def weights(self) -> list[NDArray[Any]]:
        return list(map(_as_array, [*self._parameters, *self._statistics]))

    def set_weights(self, weights: list[NDArray[Any]]) -> None:
        for parameter, values in zip([*self._parameters, *self._statistics], weights, strict=True):
            _assign(parameter, values)

    def train(self, batches: Iterable[Batch], rates: list[float], share: float, link: Link) -> None:
        in_order = [one for one in self._trace.used.values() if one.is_floating_point()] or self._parameters
        trained = self._parameters if share == 1 else in_order[-max(2, round(share * len(in_order))) :]
        for parameter in self._parameters:
            parameter.requires_grad_(any(parameter is one for one in trained))
        optimiser = torch.optim.AdamW(trained, foreach=True)
        # An exported program has no such layers, and keeps its statistics.
        norms = [part for part in self._module.modules() if isinstance(part, torch.nn.BatchNorm2d)]
        is_quick = bool(norms) and self._model.device == "cpu" and _cpu_has_bfloat16()
        for batch, rate in zip(batches, rates, strict=False):
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            with _training(norms if len(batch.inputs) >= _LEAST_BATCH else []), torch.autocast("cpu", enabled=is_quick):
                outputs = self._forward(batch.inputs)
            _loss(outputs.float(), batch, link).backward()
            torch.nn.utils.clip_grad_norm_(trained, _MAX_GRADIENT_NORM)
            optimiser.step()
        optimiser.zero_grad()

    def save(self, folder: Path) -> bool:
        """The module goes to the CPU and to its own types, and back, so that it loads wherever the old one did."""
        in_training = [(one.dtype, one.requires_grad) for one in self._tensors()]
        self._set_up("cpu", self._as_found)
        try:
            return self._write(folder)
        finally:
            self._set_up(self._model.device, in_training)

    def _write(self, folder: Path) -> bool:
        if self._model.flavour == "transformers":  # The configuration stays, as a newer one may not load in its place.
            for pattern in _PRETRAINED_WEIGHTS:
                for file in (pretrained := folder / self._settings["model_binary"]).glob(pattern):
                    file.unlink()
            configuration = (pretrained / "config.json").read_bytes()
            self._module.network.save_pretrained(pretrained)
            (pretrained / "config.json").write_bytes(configuration)
            return True
        if (archive := (data := folder / self._settings["model_data"]) / "model.pt2").is_file():
            return write_weights(archive, dict(self._module.named_parameters(remove_duplicate=False)))
        pickler = importlib.import_module((data / "pickle_module_info.txt").read_text(encoding="utf-8"))
        torch.save(self._module, data / "model.pth", pickle_module=pickler)
        return False

    def _tensors(self) -> list[torch.Tensor]:
        return [one for one in (*self._module.parameters(), *self._module.buffers()) if one.is_floating_point()]

    def _set_up(self, device: str, states: list[tuple[torch.dtype, bool]]) -> None:
        self._module.to(device)
        for tensor, (dtype, requires_grad) in zip(self._tensors(), states, strict=True):
            tensor.data, tensor.requires_grad = tensor.data.to(dtype), requires_grad

    def _parts(self, inputs: NDArray[Any]) -> list[torch.Tensor]:
        """A program that was exported for one batch size gets parts of that size, the last filled with repeats."""
        size = self._model.fixed_batch or len(inputs)
        tensor = torch.from_numpy(inputs[np.arange(-(-len(inputs) // size) * size) % len(inputs)])
        tensor = tensor.to(self._model.device)
        return list((tensor.to(self._parameters[0].dtype) if tensor.is_floating_point() else tensor).split(size))

    def _forward(self, inputs: NDArray[Any]) -> torch.Tensor:
        outputs = [self._module(part) for part in self._parts(inputs)]
        outputs = [one["logits"] if isinstance(one, Mapping) and list(one) == ["logits"] else one for one in outputs]
        if not torch.is_tensor(outputs[0]):
            raise cannot_repair("it has several outputs, and training one would change the others")
        return torch.cat([one.reshape(len(one), -1) for one in outputs])[: len(inputs)]


@contextmanager
def _training(layers: list[torch.nn.BatchNorm2d]) -> Iterator[None]:
    try:
        for layer in layers:
            layer.train()
        yield
    finally:
        for layer in layers:
            layer.eval()


def _cpu_has_bfloat16() -> bool:
    """Such a processor trains a ResNet 1.6 times as fast in that type. Any other would be slower."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def _loss(outputs: torch.Tensor, batch: Batch, link: Link) -> torch.Tensor:
    parts = batch.targets, batch.weights, batch.pair_weights[::2]
    targets, weights, pair_weights = (torch.from_numpy(part).to(outputs.device) for part in parts)
    if link.gives_probabilities:
        against = (1 - outputs + _LEAST_PROBABILITY).log() if link.is_sigmoid else 0
        outputs = (outputs + _LEAST_PROBABILITY).log() - against
    if link.is_sigmoid:
        losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none").mean(1)
    else:
        losses = functional.cross_entropy(outputs, targets, reduction="none")
    scores = outputs.sigmoid() / outputs.shape[1] if link.is_sigmoid else outputs.softmax(1)
    divergences = ((scores[::2] - scores[1::2]) * (outputs[::2] - outputs[1::2])).sum(1)  # Kullback-Leibler, both ways.
    gaps = outputs[::2] - outputs[1::2]
    squares = (gaps**2).mean(1) if link.is_sigmoid else ((gaps - gaps.mean(1, keepdim=True)) ** 2).sum(1)
    of_pairs = PAIR_WEIGHT * divergences + LOGIT_PAIR_WEIGHT * squares
    return (losses * weights).mean() + (of_pairs * pair_weights).mean()


def _as_array(tensor: Any) -> Floats:
    return np.array(tensor.detach().float().cpu().numpy())


def _assign(parameter: torch.Tensor, values: NDArray[Any]) -> None:
    parameter.data.copy_(torch.from_numpy(np.ascontiguousarray(values)))
