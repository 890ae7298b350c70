"""All of a test's segmenters together, and its label rules."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from cof_mlflow.core import rle
from cof_mlflow.core.errors import ImageError
from cof_mlflow.core.hashing import rng_for
from cof_mlflow.core.limits import check_segments
from cof_mlflow.core.segment import UNRECOGNISED, Context, NotAnnotated, RGBImage, Segment, Segmenter
from cof_mlflow.core.shortcut_test import ShortcutTest, adds_unrecognised
from cof_mlflow.segmenters import build_segmenter
from cof_mlflow.segmenters.labels import apply_label_rules, merged_label
from cof_mlflow.segmenters.masks import StoredMasks


class Found(NamedTuple):
    number: int  # Given before any segment is dropped, so that label rules never renumber the others.
    segmenter: str
    segment: Segment

    def row(self, image_id: str) -> dict[str, Any]:
        """Of the segment table."""
        stored = {"image_id": image_id, "segment": self.number, "label": self.segment.label}
        return stored | {"segmenter": self.segmenter, "mask": rle.encode(self.segment._region)}


class Segmented(NamedTuple):
    found: list[Found]
    annotated: bool  # False if stored masks have no entry for the image.


class Segmentation:
    def __init__(
        self, test: ShortcutTest, wrap: Callable[[Segmenter], Segmenter] = lambda segmenter: segmenter
    ) -> None:
        """`wrap` is how a cache gets between us and each segmenter."""
        self._test = test
        self._bare = [build_segmenter(kind) for kind in test.segmenters]
        self._segmenters = [(kind.name, wrap(bare)) for kind, bare in zip(test.segmenters, self._bare, strict=True)]

    def check(self, image_ids: Sequence[str]) -> None:
        for segmenter in self._bare:
            if isinstance(segmenter, StoredMasks):
                segmenter.index.check(image_ids)

    def __call__(self, image: RGBImage, image_id: str) -> Segmented:
        found, annotated = self.before_rules(image, image_id)
        return Segmented(self.apply_rules(found), annotated)

    def apply_rules(self, found: list[Found], protected: Collection[str] = ()) -> list[Found]:
        """Segments with a `protected` label stay, even where the rules leave them out."""
        rules = self._test.labels
        kept = []
        for entry in found:
            if segment := apply_label_rules(entry.segment, rules):
                kept.append(entry._replace(segment=segment))
            elif (label := merged_label(entry.segment.label, rules)) in protected and entry.segment.area:
                kept.append(entry._replace(segment=Segment(label, entry.segment.mask)))
        return kept

    def before_rules(self, image: RGBImage, image_id: str) -> Segmented:
        found: list[Found] = []
        annotated = True
        for index, (name, segmenter) in enumerate(self._segmenters):
            try:
                segments = segmenter(image, context=Context(image_id, rng_for(self._test.seed, image_id, index)))
            except NotAnnotated:
                annotated = False
                continue
            check_segments(len(found) + len(segments))
            for segment in segments:
                if segment.mask.shape != image.shape[:2]:
                    raise ImageError(
                        f"{name} gave a mask of shape {segment.mask.shape} for an image of {image.shape[:2]}. "
                        "Masks must have the upright image's (height, width)"
                    )
                found.append(Found(len(found), name, segment))
        # Without its masks, the whole image would count as one unrecognised segment.
        if adds_unrecognised(self._test) and annotated:
            covered = np.zeros(image.shape[:2], bool)
            for entry in found:
                covered[entry.segment._region.window] |= entry.segment._region.inside
            found.append(Found(len(found), UNRECOGNISED, Segment(UNRECOGNISED, ~covered)))
        return Segmented(found, annotated)
