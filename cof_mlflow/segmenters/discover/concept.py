"""A fitted concept, as a test file stores it."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.settings import Settings
from cof_mlflow.core.segment import CueKind
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.discover.backbone import LAST, MIDDLE, Features
from cof_mlflow.segmenters.pretrained import Floats

COLOUR_LEVELS = 16  # For each channel.
_DAMAGED = "what was learned is damaged. Write the file again with `cof review` or `cof subject`"


class Concept(Settings):
    number: int = Field(ge=1)
    name: str | None = Field(default=None, min_length=1)  # What a review called it.
    kind: CueKind
    # A `mark` is where its score is positive, on top of all else. `scenery` shares out the rest by the highest score.
    # `added scenery`, which only stored reviews have, lies on that where its score is positive.
    layer: Literal["mark", "scenery", "added scenery"]
    candidates: int = Field(default=1, ge=1)  # From how many it was chosen for going with a true class.
    # Each is a linear score of a patch's features, as `encode_detector` writes it. The highest score counts.
    detectors: list[str] = Field(min_length=1)
    colours: str | None = None  # A mark's, as `encode_colours` writes them. Without them its masks stay coarse.
    opaque: str | None = None  # The colours that lifting the mark keeps. Without them all of its mask is pasted.

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Such a concept must keep the hash that it has in the runs which are stored without these keys."""
        return {key: value for key, value in dump(self).items() if value or key not in ("colours", "opaque")}

    @field_validator("colours", "opaque")
    @classmethod
    def _check_colours(cls, colours: str | None) -> str | None:
        with suppress(ValueError):
            return colours and encode_colours(decode_colours(colours))
        raise ValueError(_DAMAGED)

    @field_validator("detectors")
    @classmethod
    def _check_detectors(cls, detectors: list[str]) -> list[str]:
        return check_detectors(detectors)

    @property
    def label(self) -> str:
        return self.name or f"concept-{self.number}"

    @property
    def digest(self) -> str:
        """Tells this concept from one of another fit that has the same number, and stays when it is renamed."""
        return digest(self.detectors)[:12]

    def scores(self, features: Features) -> Floats:
        """The score of each patch. `features` are one image's, or those of several along a first axis."""
        patches = features[..., MIDDLE if self.layer == "mark" else LAST, :, :]
        detectors = decode_detectors(self.detectors)
        return (patches @ detectors[:-1] + detectors[-1]).max(axis=-1)


def check_detectors(detectors: list[str]) -> list[str]:
    with suppress(ValueError):
        if np.isfinite(decode_detectors(detectors)).all():
            return detectors
    raise ValueError(_DAMAGED)


def check_backbone(concepts: list[Concept], features: Features) -> None:
    if any(len(decode_detectors(concept.detectors)) != features.shape[-1] + 1 for concept in concepts):
        raise CofError("The test's concepts were fitted with another `backbone`. Remove them, to fit new ones.")


def encode_detector(detector: Floats) -> str:
    """The weights and then the bias, as base64 of 16-bit floats."""
    return b64encode(detector.astype("<f2").tobytes()).decode()


def decode_detectors(detectors: list[str]) -> Floats:
    """A column for each."""
    return np.stack([np.frombuffer(b64decode(text), "<f2") for text in detectors], axis=1).astype(np.float32)


def encode_colours(colours: Mask) -> str:
    """A bit for each level of red, green and blue, as base64."""
    return b64encode(np.packbits(colours).tobytes()).decode()


def decode_colours(text: str) -> Mask:
    return np.unpackbits(np.frombuffer(b64decode(text), np.uint8)).reshape([COLOUR_LEVELS] * 3).view(bool)
