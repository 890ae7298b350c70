"""Loads a downloaded MLflow model by its flavour. Pyfunc hides scores and shapes, so native loaders come first."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from mlflow.models import Model
from pydantic import ValidationError

from cof_mlflow.classifiers.backend import Backend, missing_dependency
from cof_mlflow.core.classifier_options import ClassifierOptions
from cof_mlflow.core.errors import CofError, describe, some
from cof_mlflow.core.options import explain_invalid
from cof_mlflow.core.secrets import redact

# By flavour, the module here that has a `load(folder, model)` for it.
_LOADERS = {name: name for name in ("transformers", "pytorch", "keras", "tensorflow", "sklearn", "onnx")}
_LOADERS["python_function"] = "pyfunc"


def load_backend(folder: Path, uri: str) -> Backend:
    model = Model.load(folder)
    flavour = next((key for key in _LOADERS if key in model.flavors), None)
    if flavour is None:
        raise CofError(f"{uri} has the flavours {some(model.flavors)}; one of {some(_LOADERS)} is needed.")
    try:
        stated = ClassifierOptions.model_validate((model.metadata or {}).get("cof", {}), context={"folder": folder})
    except ValidationError as error:
        raise explain_invalid(error, f"The `cof` metadata of {uri}") from None
    try:
        backend = import_module(f"{__name__}.{_LOADERS[flavour]}").load(folder, model)
    except Exception as error:
        if any(isinstance(link, ImportError) for link in (error, error.__cause__, error.__context__)):
            raise missing_dependency(error, _requirements(folder)) from error
        if isinstance(error, CofError):
            raise
        raise CofError(f"{uri} failed to load: {describe(error)}. Run in the model's own environment.") from error
    return replace(backend, stated=stated, requirements=_requirements(folder))


def _requirements(folder: Path) -> list[str]:
    file = folder / "requirements.txt"
    return [redact(line) for line in file.read_text(encoding="utf-8").splitlines() if line] if file.is_file() else []
