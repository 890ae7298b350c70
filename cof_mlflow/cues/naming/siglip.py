"""Embeds pictures and phrases in one space, with SigLIP (Zhai et al., arXiv:2303.15343)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cof_mlflow._util.devices import torch_device
from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.errors import require
from cof_mlflow._util.hashing import array_digest, digest
from cof_mlflow._util.weights import Checkpoint
from cof_mlflow.cues.naming.vocabulary import PHRASES_FILE, built_in_phrases
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.segmenters.discover.backbone import square
from cof_mlflow.segmenters.discover.whitening import unit
from cof_mlflow.segmenters.pretrained import Floats, to_numpy

MODEL = "google/siglip-base-patch16-224"
# Embedding the built-in phrases takes over a minute, so the package has the result.
EMBEDDINGS_FILE = PHRASES_FILE.with_suffix(".npz")
_TOKENS, _TEMPLATE = 64, "a photo with {}."


class Siglip:
    """The model is loaded only when something is not in the cache."""

    def __init__(self) -> None:
        self._checkpoint = Checkpoint(MODEL, None, "")

    def pictures(self, pictures: Sequence[RGBImage]) -> Floats:
        """A row of unit length for each picture."""
        return np.stack([self._cached(square(picture)) for picture in pictures])

    def phrases(self, phrases: Sequence[str]) -> Floats:
        """A row of unit length for each phrase."""
        with np.load(EMBEDDINGS_FILE) as stored:
            known = dict(zip(stored["phrases"], stored["embeddings"].astype(np.float32), strict=True))
        return np.stack([known[phrase] if phrase in known else self._cached(phrase) for phrase in phrases])

    def embed_phrase(self, phrase: str) -> Floats:
        """The model was trained on lower-case text that is padded to its full length."""
        text = _TEMPLATE.format(phrase).lower()
        tokens = self._tokenizer(text, padding="max_length", max_length=_TOKENS, truncation=True)["input_ids"]
        return _embed(self._text_model, np.array(tokens))

    def _cached(self, given: RGBImage | str) -> Floats:
        key = digest(self._checkpoint.identity, given if isinstance(given, str) else array_digest(given))
        if stored := read_entry("names", key):
            return np.frombuffer(stored, np.float32)
        if isinstance(given, str):
            embedding = self.embed_phrase(given)
        else:
            embedding = _embed(self._vision_model, given.transpose(2, 0, 1) / np.float32(127.5) - 1)
        write_entry("names", key, embedding.tobytes())
        return embedding

    @cached_property
    def _vision_model(self) -> Any:
        return self._whole_model.vision_model.to(torch_device(require("torch", "transformers")))

    @cached_property
    def _text_model(self) -> Any:
        return self._whole_model.text_model

    @cached_property
    def _whole_model(self) -> Any:
        transformers = require("transformers", "transformers")
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # It warns of token ids in the configuration, which are never used.
        try:
            with self._checkpoint.loading():
                return self._checkpoint.load(transformers.SiglipModel.from_pretrained).eval()
        finally:
            transformers.logging.set_verbosity(verbosity)

    @cached_property
    def _tokenizer(self) -> Any:
        """SigLIP's own class needs sentencepiece, and the same tokens are in its `tokenizer.json`."""
        with self._checkpoint.loading():
            hub, transformers = require("huggingface_hub", "transformers"), require("transformers", "transformers")
            file = hub.hf_hub_download(MODEL, "tokenizer.json", revision=self._checkpoint.revision)
            return transformers.PreTrainedTokenizerFast(tokenizer_file=file, pad_token="</s>")


def _embed(model: Any, one_input: np.ndarray) -> Floats:
    torch = require("torch", "transformers")
    with torch.inference_mode():
        inputs = torch.from_numpy(one_input)[None].to(next(model.parameters()).device)
        return unit(to_numpy(model(inputs).pooler_output[0]))


def write_embeddings() -> None:
    """What `make phrases` runs."""
    model, phrases = Siglip(), built_in_phrases()
    np.savez_compressed(
        EMBEDDINGS_FILE, phrases=phrases, embeddings=np.array(list(map(model.embed_phrase, phrases)), np.float16)
    )
