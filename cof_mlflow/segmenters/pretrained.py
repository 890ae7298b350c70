"""Loads the pretrained networks that segmenters use, and reads their outputs."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.devices import torch_device
from cof_mlflow._util.errors import ImageError, format_names, require
from cof_mlflow._util.weights import Checkpoint

Floats: TypeAlias = NDArray[np.float32]


def load_pretrained(checkpoint: Checkpoint, auto_class: str, unused: str = "num_batches_tracked") -> tuple[Any, Any]:
    """Loads a checkpoint's model and its processor. It may lack the weights whose names hold `unused`."""
    torch, transformers = require("torch", "transformers"), require("transformers", "transformers")
    with checkpoint.loading():
        model, report = checkpoint.load(getattr(transformers, auto_class).from_pretrained, output_loading_info=True)
        # transformers fills in missing weights at random, and the masks from those would look like real results.
        if missing := sorted(name for name in report["missing_keys"] if unused not in name):
            raise ValueError(f"the weights lack {format_names(missing, 1)}")
        processor = checkpoint.load(transformers.AutoProcessor.from_pretrained)
        # Likewise it makes up a tokenizer whose files are missing.
        if (words := getattr(processor, "tokenizer", None)) is not None and len(words) <= len(words.all_special_tokens):
            raise ValueError("its tokenizer's files are missing")
        return model.float().eval().to(torch_device(torch)), processor


def to_numpy(tensor: Any) -> Floats:
    values = tensor.float().cpu().numpy()
    if np.isnan(values).any():
        raise ImageError("the segmentation model returned NaN. Check its weights")
    return values
