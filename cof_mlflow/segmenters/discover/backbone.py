"""The pretrained vision transformer whose patch features concepts are learned from."""

import inspect
import json
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image

from cof_mlflow._util.devices import wanted_device
from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.errors import CofError, ImageError, require
from cof_mlflow._util.hashing import array_digest, digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.onnx_sessions import can_convert, convert_to_int8, open_session, thread_count
from cof_mlflow._util.weights import Checkpoint
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.segmenters.pretrained import Floats, load_pretrained

Features: TypeAlias = NDArray[np.float16]  # (2, patches, channels): from a middle block, and from the last.

DEFAULT_BACKBONE = "facebook/dinov2-small"
SIDE = 224
MIDDLE, LAST = 0, 1
_MIDDLE_DEPTH = 0.75  # Later blocks describe the scene more, and a small mark less.
_MOST_OTHER_TOKENS = 16  # A class token and registers.
_MIN_BYTES_TO_CONVERT = 10_000_000  # Of the weights.
_recent: LRUCache[str, Features] = LRUCache(2)  # The concepts and the subject of one image need the same features.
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
        self._patches = (SIDE // config["patch_size"]) ** 2
        # The int8 copy's features differ a little, so what is cached must not mix the two.
        self._tries_int8 = can_convert() and wanted_device() in ("auto", "cpu")
        self.identity = digest(self._checkpoint.identity, self._tries_int8, wanted_device())

    def features(self, image: RGBImage, *, keep: bool = False) -> Features:
        """Each patch's features, standardised. With `keep` they are also written to the cache."""
        picture = square(image)
        if (key := digest(self.identity, array_digest(picture))) in _recent and not keep:
            return _recent[key]
        if stored := read_entry("features", key):
            features = np.frombuffer(stored, np.float16).reshape(2, self._patches, -1)
        else:
            features = self._compute(picture)
            if keep:
                write_entry("features", key, features.tobytes())
        _recent[key] = features
        return features

    def _compute(self, picture: RGBImage) -> Features:
        """One picture at a time, so that no batch changes the rounding."""
        network = self._network
        with self._checkpoint.loading():
            tokens = network(picture[None])
            if not 0 <= tokens.shape[1] - self._patches <= _MOST_OTHER_TOKENS:
                raise ValueError(f"it gives {tokens.shape[1]} tokens for {self._patches} patches")
        if np.isnan(tokens).any():
            raise ImageError("the backbone returned NaN. Check its weights")
        return tokens[:, -self._patches :].astype(np.float16)  # They come after the class token and any registers.

    @cached_property
    def _network(self) -> Callable[[RGBImage], Floats]:
        """A function from a batch of one picture to its tokens. On a CPU it runs in int8, three times as fast."""
        # A copy is cached only on a machine without a GPU, and then saves importing torch and transformers too.
        graph = read_entry("engines", f"{self.identity} int8") if self._tries_int8 else None
        if not graph:
            torch, (module, device) = require("torch", "transformers"), self._module()
            size = sum(weights.nbytes for weights in module.parameters())
            if not (self._tries_int8 and device.type == "cpu" and size >= _MIN_BYTES_TO_CONVERT):
                return partial(_run_torch, torch, module, device)
            try:
                graph = convert_to_int8(module, np.zeros((1, SIDE, SIDE, 3), np.uint8), str(self._checkpoint.model))
            except CofError as error:
                logger.info(f"{self._checkpoint.model} runs as it is, without the faster ONNX Runtime: {error}.")
                return partial(_run_torch, torch, module, device)
            write_entry("engines", f"{self.identity} int8", graph)
        session = open_session(graph, thread_count())
        return lambda batch: session.run(None, {session.get_inputs()[0].name: batch})[0]

    def _module(self) -> tuple[Any, Any]:
        """The network with its normalisation, and its device."""
        model, processor = load_pretrained(self._checkpoint, "AutoModel", unused="pooler.")
        torch, takes = require("torch", "transformers"), inspect.signature(model.forward).parameters
        options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        if hasattr(model.config, "mask_ratio"):  # A masked autoencoder drops most patches, and sorts them by noise.
            model.config.mask_ratio, options["noise"] = 0.0, torch.arange(self._patches, device=model.device)[None]
        mean, std = (
            torch.tensor(values, device=model.device) for values in (processor.image_mean, processor.image_std)
        )

        class Tokens(torch.nn.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.model = model

            def forward(self, pictures: Any) -> Any:
                pixels = ((pictures.float() / 255 - mean) / std).permute(0, 3, 1, 2)
                output = self.model(pixels, output_hidden_states=True, **options)
                middle = output.hidden_states[round(_MIDDLE_DEPTH * (len(output.hidden_states) - 1))]
                last = output.last_hidden_state
                tokens = torch.cat([middle if middle.shape == last.shape else last, last])
                return torch.nn.functional.layer_norm(tokens, tokens.shape[-1:])

        return Tokens().eval(), model.device


def _run_torch(torch: Any, module: Any, device: Any, batch: RGBImage) -> Floats:
    with torch.inference_mode():
        return np.asarray(module(torch.tensor(batch, device=device)).cpu())


def square(image: RGBImage) -> RGBImage:
    """The whole image stretched to the backbone's input. A crop would cut off the corners, where marks lie."""
    return np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3))
