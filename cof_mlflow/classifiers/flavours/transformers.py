"""The transformers flavour. Its pyfunc gives only the top five classes, so the model is called directly."""

from __future__ import annotations

import json
import pickletools
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import Model

from cof_mlflow._util.errors import CofError, require
from cof_mlflow.classifiers.flavours.torch_module import wrap_torch_module
from cof_mlflow.classifiers.loaded_model import LoadedModel

_FILTERS = {0: "nearest", 3: "bicubic"}  # By Pillow's numbers, which processors use.


def trainer_checkpoint(folder: Path, flavours: Mapping[str, Any]) -> Path | None:
    """The folder that Hugging Face's Trainer logs, inside a `PythonModel` that has no code and cannot predict."""
    settings = flavours.get("python_function", {})
    path, pickled = settings.get("artifacts", {}).get("model_path", {}).get("path"), settings.get("python_model")
    if not (path and pickled and pickled.endswith(".pkl") and (folder / path / "config.json").is_file()):
        return None
    with (folder / pickled).open("rb") as file:
        texts = (value for _, value, _ in pickletools.genops(file) if isinstance(value, str))
        return folder / path if list(islice(texts, 2)) == ["mlflow.pyfunc.model", "PythonModel"] else None


def _load_parts(folder: Path, model: Model) -> dict[str, Any]:
    transformers = require("transformers", "transformers")
    if checkpoint := trainer_checkpoint(folder, model.flavors):
        architectures = transformers.AutoConfig.from_pretrained(checkpoint).architectures or ["unknown"]
        if "ImageClassification" not in architectures[0]:
            raise CofError(f"The Trainer's checkpoint holds a {architectures[0]}; it must classify images.")
        has_processor = (checkpoint / "preprocessor_config.json").is_file()
        return {
            "model": transformers.AutoModelForImageClassification.from_pretrained(checkpoint),
            "image_processor": transformers.AutoImageProcessor.from_pretrained(checkpoint) if has_processor else None,
        }
    if (task := model.flavors["transformers"].get("task")) != "image-classification":
        raise CofError(f"The model's task is {task}; it must be image-classification.")
    return dict(mlflow.transformers.load_model(str(folder), return_type="components", device="cpu"))


def load_transformers(folder: Path, model: Model) -> LoadedModel:
    torch, parts = require("torch", "transformers"), _load_parts(folder, model)
    network = parts["model"].eval()
    names = [network.config.id2label[index] for index in range(network.config.num_labels)]
    has_real_names = len(names) > 1 and names != [f"LABEL_{index}" for index in range(len(names))]

    class Logits(torch.nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, pixels: Any) -> Any:
            return self.network(pixel_values=pixels).logits

    from PIL import Image  # Another flavour's own environment may lack it.

    processor: Any = parts.get("image_processor") or parts.get("feature_extractor")

    def process(picture: Any, overrides: dict[str, Any]) -> Any:
        threads = torch.get_num_threads()
        # After so small a task, torch's other threads would busy-wait and slow down ONNX Runtime's.
        torch.set_num_threads(1)
        try:
            return processor(Image.fromarray(picture), return_tensors="pt", **overrides)["pixel_values"][0].numpy()
        finally:
            torch.set_num_threads(threads)

    return wrap_torch_module(
        torch,
        Logits().eval(),
        "transformers",
        classes=names if has_real_names else None,
        processor=process if processor else None,
        interpolation=_FILTERS.get(getattr(processor, "resample", 2), "antialias"),
        processor_name=type(processor).__name__,
        processor_settings=json.loads(processor.to_json_string()) if _is_built_in(processor) else {},
        outputs="logits",
        multi_label=network.config.problem_type == "multi_label_classification" and len(names) > 1,
    )


def _is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("transformers.models.")
