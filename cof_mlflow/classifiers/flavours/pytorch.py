"""The pytorch flavour: pickled modules and torch.export (pt2) programs."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import Model

from cof_mlflow._util.devices import torch_device
from cof_mlflow._util.errors import CofError, require
from cof_mlflow.classifiers.flavours.pt2_archive import archive_for_cpu
from cof_mlflow.classifiers.flavours.signature import tensor_input
from cof_mlflow.classifiers.flavours.timm_config import timm_input
from cof_mlflow.classifiers.flavours.torch_module import wrap_torch_module
from cof_mlflow.classifiers.loaded_model import LoadedModel


def load_pytorch(folder: Path, model: Model) -> LoadedModel:
    torch = require("torch", "torch")
    archive = folder / model.flavors["pytorch"]["model_data"] / "model.pt2"
    if archive.is_file() and (for_cpu := archive_for_cpu(archive)):
        module = _load_replacement(folder, model, for_cpu.getbuffer())
    else:
        module = mlflow.pytorch.load_model(str(folder), map_location="cpu")
    input_spec = tensor_input(model)
    if isinstance(module, torch.fx.GraphModule):
        _refuse_train_mode(module)
        input_spec |= _exported_input(module)
        if (device := torch_device(torch)) != "cpu":
            _move_graph(module, torch, device)
    input_spec |= timm_input(module, input_spec.get("shape"))
    return wrap_torch_module(torch, module, "pytorch", **input_spec)


def _load_replacement(folder: Path, model: Model, archive: memoryview) -> Any:
    """Loads a copy of the model with another archive, so that MLflow still makes its own checks on it."""
    with tempfile.TemporaryDirectory(prefix="cof-model-") as scratch:
        copy = shutil.copytree(folder, Path(scratch, "model"), ignore=shutil.ignore_patterns("model.pt2"))
        (copy / model.flavors["pytorch"]["model_data"] / "model.pt2").write_bytes(archive)
        return mlflow.pytorch.load_model(str(copy))


def _move_graph(module: Any, torch: Any, device: str) -> None:
    """Moves an exported graph to `device`.

    `module.to` is not enough: the graph names the device of each tensor that it creates, and holds constants that `to`
    misses.
    """

    def moved(value: Any) -> Any:
        return torch.device(device) if isinstance(value, torch.device) else value

    for part in module.modules():
        vars(part).update({name: value.to(device) for name, value in vars(part).items() if torch.is_tensor(value)})
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), moved)
            part.recompile()


def _exported_input(module: Any) -> dict[str, Any]:
    """The input shape and batch size that the graph was traced with.

    The signature cannot be trusted for this: it says -1 for the batch even where a one-image example fixed it at 1.
    """
    example = next(node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder")
    if example is None:
        return {}
    batch, *shape = (side if isinstance(side, int) else None for side in example.shape)
    return {"fixed_batch": batch, "shape": tuple(shape)}


def _refuse_train_mode(module: Any) -> None:
    """Raises `CofError` if the graph was exported in train mode, which it then keeps.

    Calling the model twice would not reveal this, because batch norm on a batch of one gives the same output twice.
    """
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is None or not any(layer in schema.name for layer in ("dropout", "batch_norm")):
            continue
        given = dict(zip((argument.name for argument in schema.arguments), node.args)) | node.kwargs
        # Dropout with p=0, and batch norm without running statistics, do the same in both modes.
        if (given.get("train") or given.get("training")) and given.get("p", given.get("running_mean")):
            raise CofError(
                f"The model was exported in train mode ({schema.name} is active), so its answers differ between "
                "calls or batches, and noise would count as flips. Call model.eval() and log it again."
            )
