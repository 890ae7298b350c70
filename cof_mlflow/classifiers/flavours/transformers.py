"""The transformers flavour. Its pyfunc gives only the top five classes, so the model is called directly."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import Model

from cof_mlflow._util.errors import CofError, require
from cof_mlflow.classifiers.flavours.torch_module import wrap_torch_module
from cof_mlflow.classifiers.loaded_model import LoadedModel

_FILTERS = {0: "nearest", 3: "bicubic"}  # By Pillow's numbers, which processors use.


def load_transformers(folder: Path, model: Model) -> LoadedModel:
    torch = require("torch", "transformers")
    require("transformers", "transformers")
    task = model.flavors["transformers"].get("task")
    if task != "image-classification":
        raise CofError(f"The model's task is {task}; it must be image-classification.")
    parts = mlflow.transformers.load_model(str(folder), return_type="components", device="cpu")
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

    processor = parts.get("image_processor") or parts.get("feature_extractor")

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
