"""Concepts: things and textures that recur in the data, learned from the images with no words."""

import re
from typing import Any, Self

from pydantic import Field

from cof_mlflow._util.hashing import digest
from cof_mlflow._util.weights import ModelName, commit_of
from cof_mlflow.core.segment import Context, Segment, Segmenter
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.segmenters import SEGMENTERS, SegmenterKind
from cof_mlflow.segmenters.discover.backbone import DEFAULT_BACKBONE, Backbone
from cof_mlflow.segmenters.discover.concept import Concept, check_backbone
from cof_mlflow.segmenters.discover.masks import concept_masks


@SEGMENTERS.register
class Discover(SegmenterKind):
    """It must first be fitted, which `engine/fitting.py` does."""

    method_version = 2
    kind: str = "discover"
    run: str | None = None  # A run whose concepts to use. It is replaced by them before the work begins.
    backbone: ModelName = DEFAULT_BACKBONE
    revision: str | None = None
    sample: int = Field(default=400, ge=20, le=4_000)  # The most images that concepts are fitted on.
    suggest_names: bool = True  # Whether to say in words what the findings look like.
    fitted_on: list[str] = []  # The digests of the data sets that have been searched for concepts.
    concepts: list[Concept] = []

    @classmethod
    def from_argument(cls, kind: str, text: str) -> dict[str, Any]:
        return {"run" if re.fullmatch(r"[0-9a-f]{32}|models:/.*", text) else "backbone": text}

    @property
    def is_fitted(self) -> bool:
        return bool(self.concepts or self.fitted_on)

    def pinned(self) -> Self:
        return self.model_copy(update={"revision": commit_of(self.backbone, self.revision)})

    def identity(self) -> dict[str, Any]:
        settings = super().identity()
        return {key: settings[key] for key in settings.keys() - {"sample", "suggest_names", "fitted_on"}}

    def build(self) -> Segmenter:
        return ConceptSegmenter(self)


class ConceptSegmenter:
    def __init__(self, kind: Discover) -> None:
        self._concepts, self._backbone = kind.concepts, Backbone(kind.backbone, kind.revision)
        self.cache_key = digest(kind.identity(), kind.method_version, self._backbone.identity)

    def __call__(self, image: RGBImage, *, context: Context) -> list[Segment]:
        if not self._concepts:
            return []
        features = self._backbone.features(image)
        check_backbone(self._concepts, features)
        return concept_masks(image, features, self._concepts)
