"""The pretrained vision transformer whose patch features concepts are learned from."""

import inspect
import json
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.errors import require
from cof_mlflow._util.hashing import array_digest, digest
from cof_mlflow._util.weights import Checkpoint
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.segmenters.pretrained import load_pretrained, to_numpy

Features: TypeAlias = NDArray[np.float16]  # (2, patches, channels): from a middle block, and from the last.

SIDE = 224
MIDDLE, LAST = 0, 1
_MIDDLE_DEPTH = 0.75  # Later blocks describe the scene more, and a small mark less.
_MOST_OTHER_TOKENS = 16  # A class token and registers.
_ALTERNATIVES = (
    "Give a vision transformer such as DINOv2, by its name or its folder: --segmenter discover:NAME_OR_FOLDER. "
    "Or test cues that you name, with `cof explain`."
)


class Backbone:
    def __init__(self, model: str | Path, revision: str | None) -> None:
        """Raises `CofError` if the model cannot be had. Its weights are loaded only when they are first needed."""
        self._checkpoint = Checkpoint(model, revision, _ALTERNATIVES)
        with self._checkpoint.loading():
            config = json.loads(self._checkpoint.config_file.read_bytes())
            if not isinstance(config.get("patch_size"), int) or "num_hidden_layers" not in config:
                raise ValueError(f"its model type is {config.get('model_type')}, which has no grid of patches")
        self.identity = self._checkpoint.identity
        self._patches = (SIDE // config["patch_size"]) ** 2

    def features(self, image: RGBImage, *, keep: bool = False) -> Features:
        """Each patch's features, standardised. With `keep` they are also written to the cache."""
        picture = square(image)
        key = digest(self.identity, array_digest(picture))
        if stored := read_entry("features", key):
            return np.frombuffer(stored, np.float16).reshape(2, self._patches, -1)
        features = self._compute(picture)
        if keep:
            write_entry("features", key, features.tobytes())
        return features

    @cached_property
    def _network(self) -> tuple[Any, Any]:
        """The network as a function of a batch, and its processor."""
        model, processor = load_pretrained(self._checkpoint, "AutoModel", unused="pooler.")
        torch, takes = require("torch", "transformers"), inspect.signature(model.forward).parameters
        options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        if hasattr(
            model.config, "mask_ratio"
        ):  # A masked autoencoder drops most patches, and sorts them by this noise.
            model.config.mask_ratio, options["noise"] = 0.0, torch.arange(self._patches, device=model.device)[None]

        def run(pixels: Any) -> Any:
            return model(pixels.to(model.device), output_hidden_states=True, **options)

        return run, processor

    def _compute(self, picture: RGBImage) -> Features:
        """One picture at a time, so that no batch changes the rounding."""
        torch, (model, processor) = require("torch", "transformers"), self._network
        pixels = (picture / np.float32(255) - np.float32(processor.image_mean)) / np.float32(processor.image_std)
        with torch.inference_mode():
            with self._checkpoint.loading():
                output = model(torch.from_numpy(pixels).permute(2, 0, 1)[None])
                if not 0 <= (tokens := output.last_hidden_state.shape[1]) - self._patches <= _MOST_OTHER_TOKENS:
                    raise ValueError(f"it gives {tokens} tokens for {self._patches} patches")
            middle = output.hidden_states[round(_MIDDLE_DEPTH * (len(output.hidden_states) - 1))]
            # The patches come after the class token and any registers.
            tokens = torch.cat([middle, output.last_hidden_state])[:, -self._patches :]
            return to_numpy(torch.nn.functional.layer_norm(tokens, tokens.shape[-1:])).astype(np.float16)


def square(image: RGBImage) -> RGBImage:
    """The whole image stretched to the backbone's input. A crop would cut off the corners, where marks lie."""
    return np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3))
