"""Explains what to do with a bare checkpoint, which training libraries log in place of an MLflow model."""

from collections import deque
from contextlib import suppress
from pathlib import Path, PurePosixPath

import mlflow
from mlflow.exceptions import MlflowException

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.redaction import redact_uri

_MOST_FOLDERS = 10
_LOG_TORCH = (
    'mlflow.pytorch.log_model(network.eval(), name="model", serialization_format="pickle", '
    'registered_model_name="NAME"{})'
)
_ULTRALYTICS = (
    "a checkpoint of Ultralytics",
    "from ultralytics import YOLO",
    "yolo = YOLO(file)",
    'network, side = yolo.model.float(), yolo.ckpt["train_args"]["imgsz"]',
    "network.model[-1].export = True  # It then gives its probabilities alone.",
    'recipe = {"preprocess": "unit", "resize": side, "crop": side, "classes": list(yolo.names.values())}',
    _LOG_TORCH.format(', metadata={"cof": recipe}'),
)
_LIGHTNING = ("a checkpoint of Lightning", "network = YourModule.load_from_checkpoint(file)", _LOG_TORCH.format(""))
_TORCH = (
    "a file of PyTorch weights",
    "import torch",
    "network = YourNetwork()",
    'network.load_state_dict(torch.load(file, map_location="cpu"))',
    _LOG_TORCH.format(""),
)
_KERAS = (
    "a Keras file",
    "import keras",
    'mlflow.keras.log_model(keras.saving.load_model(file), name="model", registered_model_name="NAME")',
)
_ONNX = (
    "an ONNX file",
    "import onnx",
    'mlflow.onnx.log_model(onnx.load(file), name="model", registered_model_name="NAME")',
)
_TRANSFORMERS = (
    "a file of transformers weights",
    "import os, transformers",
    'pipeline = transformers.pipeline("image-classification", os.path.dirname(file))',
    'mlflow.transformers.log_model(pipeline, name="model", registered_model_name="NAME")',
)
_BY_SUFFIX = {".ckpt": _LIGHTNING, ".keras": _KERAS, ".h5": _KERAS, ".onnx": _ONNX, ".safetensors": _TRANSFORMERS}
_BY_SUFFIX |= {".pt": _TORCH, ".pth": _TORCH}


def refuse_checkpoint(uri: str, source: str) -> None:
    """Raises `CofError` if `source`, where the files of the model `uri` are, is a checkpoint or holds one."""
    if (file := _find_checkpoint(source.rstrip("/"))) is None:
        return
    path = PurePosixPath(file)
    is_yolo = path.parent.name == "weights" and path.name in ("best.pt", "last.pt")
    kind, *lines = _ULTRALYTICS if is_yolo else _BY_SUFFIX[path.suffix]
    fetch = f"file = mlflow.artifacts.download_artifacts({redact_uri(file)!r})"
    if kind == _TRANSFORMERS[0]:  # Its configuration lies beside it.
        fetch = f"file = mlflow.artifacts.download_artifacts({redact_uri(file.rpartition('/')[0])!r}) + '/'"
    code = "\n".join(f"    {line}" for line in ("import mlflow", fetch, *lines))
    raise CofError(
        f"{uri} is not an MLflow model: it has no MLmodel file. {path.name} seems to be {kind}. Register it with "
        f"these lines, and then give --model models:/NAME/1.\n\n{code}"
    )


def _find_checkpoint(source: str) -> str | None:
    if PurePosixPath(source).suffix in _BY_SUFFIX:
        return source if ":/" in source or Path(source).exists() else None
    folders, files = deque([source]), list[str]()
    with suppress(MlflowException, OSError):
        for _ in range(_MOST_FOLDERS):
            if folders:
                folder = folders.popleft()
                for entry in mlflow.artifacts.list_artifacts(folder):
                    (folders if entry.is_dir else files).append(f"{folder}/{PurePosixPath(entry.path).name}")
    if any(file.endswith("/MLmodel") for file in files):  # The model is there, or in a folder below.
        return None
    checkpoints = sorted(file for file in files if PurePosixPath(file).suffix in _BY_SUFFIX)
    return next((file for file in checkpoints if "best" in PurePosixPath(file).name), next(iter(checkpoints), None))
