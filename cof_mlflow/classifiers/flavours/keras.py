"""The keras and tensorflow flavours. Either may hold a Keras model or a bare SavedModel."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import Model

from cof_mlflow._util.devices import device_among, torch_device
from cof_mlflow._util.errors import CofError, require
from cof_mlflow.classifiers.flavours.signature import tensor_input
from cof_mlflow.classifiers.loaded_model import LoadedModel


def load_keras(folder: Path, model: Model) -> LoadedModel:
    keras = require("keras", "tensorflow")
    if (backend := keras.backend.backend()) == "tensorflow":
        return _load_with_tensorflow(mlflow.keras.load_model, folder, model, "keras")
    if backend == "torch":
        device = torch_device(require("torch", "torch"))
    else:
        device = device_among(sum(name.startswith("gpu") for name in keras.distribution.list_devices()), backend)
    scope = partial(keras.device, {"cpu": "cpu:0"}.get(device, device.replace("cuda", "gpu")))
    return _load_on_device(mlflow.keras.load_model, folder, model, "keras", device, scope)


def _load_with_tensorflow(load_model: Callable[[str], Any], folder: Path, model: Model, flavour: str) -> LoadedModel:
    tensorflow = require("tensorflow", "tensorflow")
    device = device_among(len(tensorflow.config.list_physical_devices("GPU")), "TensorFlow")
    if device != "cpu":
        tensorflow.config.experimental.enable_tensor_float_32_execution(False)  # TF32 keeps only three digits.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Leaves memory for the segmenters.
    scope = partial(tensorflow.device, device.replace("cuda", "GPU").upper())
    return _load_on_device(load_model, folder, model, flavour, device, scope)


def _load_on_device(
    load_model: Callable[[str], Any], folder: Path, model: Model, flavour: str, device: str, scope: Callable[[], Any]
) -> LoadedModel:
    """`scope` gives the framework's context in which tensors are put on `device`."""
    with scope():
        wrapped = _wrap_model(load_model(str(folder)), model, flavour)

    def forward(batch: Any) -> Any:
        with scope():
            return wrapped.forward(batch)

    return replace(wrapped, forward=forward, device=device, device_scope=scope)


def _wrap_model(loaded: Any, model: Model, flavour: str) -> LoadedModel:
    """Wraps what MLflow loaded, which is a Keras model or a bare SavedModel."""
    if hasattr(loaded, "predict_on_batch"):
        return _wrap_keras_model(loaded, model, flavour)
    constant = require("tensorflow", "tensorflow").constant

    def forward(batch: Any) -> Any:
        # The function is looked up on each call so that this closure keeps `loaded` alive. A SavedModel's functions
        # hold only weak references to its variables.
        function = (
            loaded if callable(loaded) else getattr(loaded, "serve", None) or loaded.signatures["serving_default"]
        )
        return function(constant(batch))

    return LoadedModel(forward, flavour, batch_size=32, interpolation="bilinear", **tensor_input(model))


def _wrap_keras_model(network: Any, model: Model, flavour: str) -> LoadedModel:
    input_spec = tensor_input(model)
    input_spec["interpolation"] = "bilinear"  # As `image_dataset_from_directory` resizes.
    inputs = getattr(network, "inputs", None)  # A subclassed model has none.
    if inputs and len(inputs) > 1:
        raise CofError(f"The model takes {len(inputs)} inputs; it must take one image tensor.")
    if inputs:
        batch, *shape = inputs[0].shape
        # The network's own type decides: a uint8 example in the signature says nothing about what it was trained on.
        input_spec |= {"dtype": inputs[0].dtype, "fixed_batch": batch}
        if None not in shape or "shape" not in input_spec:
            input_spec["shape"] = tuple(shape)
    return LoadedModel(network.predict_on_batch, flavour, batch_size=32, keras_network=network, **input_spec)


def load_tensorflow(folder: Path, model: Model) -> LoadedModel:
    require("tensorflow", "tensorflow")
    return _load_with_tensorflow(mlflow.tensorflow.load_model, folder, model, "tensorflow")
