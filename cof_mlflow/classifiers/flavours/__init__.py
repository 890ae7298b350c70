"""Loads a downloaded MLflow model by its flavour. Pyfunc hides scores and shapes, so native loaders come first.

These modules also run in a model's own environment. So they must work on Python 3.9 and MLflow 2, and import nothing
beyond MLflow's own dependencies.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from mlflow.models import Model

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.redaction import redact
from cof_mlflow.classifiers.flavours.keras import load_keras, load_tensorflow
from cof_mlflow.classifiers.flavours.onnx import load_onnx
from cof_mlflow.classifiers.flavours.pyfunc import load_pyfunc
from cof_mlflow.classifiers.flavours.pytorch import load_pytorch
from cof_mlflow.classifiers.flavours.sklearn import load_sklearn
from cof_mlflow.classifiers.flavours.transformers import load_transformers, trainer_checkpoint
from cof_mlflow.classifiers.loaded_model import LoadedModel, failed_to_load, missing_dependency

# Each flavour's loader, in the order in which they are tried. A loader imports its framework only when it is called.
_LOADERS = {
    "transformers": load_transformers,
    "pytorch": load_pytorch,
    "keras": load_keras,
    "tensorflow": load_tensorflow,
    "sklearn": load_sklearn,
    "onnx": load_onnx,
    "pyfunc": load_pyfunc,
}


def flavour_of(folder: Path) -> str | None:
    """The flavour by which the model is loaded."""
    flavours = Model.load(folder).flavors
    if trainer_checkpoint(folder, flavours):
        return "transformers"
    return next((key for key in _LOADERS if {"pyfunc": "python_function"}.get(key, key) in flavours), None)


def load_model_folder(folder: Path, uri: str) -> LoadedModel:
    model = Model.load(folder)
    if (flavour := flavour_of(folder)) is None:
        raise CofError(
            f"{uri} has the flavours {format_names(model.flavors)}; one of {format_names(_LOADERS)} is needed."
        )
    try:
        loaded = _LOADERS[flavour](folder, model)
    except Exception as error:
        if any(isinstance(link, ImportError) for link in (error, error.__cause__, error.__context__)):
            raise missing_dependency(error, read_requirements(folder)) from error
        if isinstance(error, CofError):
            raise
        raise failed_to_load(uri, error, read_requirements(folder)) from error
    return replace(loaded, requirements=read_requirements(folder))


def read_requirements(folder: Path) -> list[str]:
    file = folder / "requirements.txt"
    return [redact(line) for line in file.read_text(encoding="utf-8").splitlines() if line] if file.is_file() else []
