"""Takes a run's findings out of a picture: marks are painted over, and looks are set to their median."""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from cof_mlflow.config.shortcut_test import ShortcutTest, cue_kinds, expected_labels
from cof_mlflow.core.segment import SMALL_KINDS
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.edits.inpaint import painted_over
from cof_mlflow.imaging.region import RGBImage


@dataclass(frozen=True)
class Neutraliser:
    labels: tuple[str, ...]
    values: tuple[float | None, ...]  # Each look's median. A region has None.

    def without_marks(self, masked: MaskedImage, test: ShortcutTest) -> MaskedImage:
        """A scan may have split one mark into two concepts, so any other mark that touches these goes with them."""
        if not (present := [label for label in self.labels if label in masked.labels]):
            return masked
        marks = {label for label, kind in cue_kinds(test).items() if kind in SMALL_KINDS}
        small = marks.intersection(masked.labels) - expected_labels(test.expect)
        own, candidates = (_widened_union(masked, labels) for labels in (present, [*present, *small]))
        pieces = cv2.connectedComponents(candidates)[1]
        return masked.with_image(painted_over(masked.image, np.isin(pieces, np.unique(pieces[own > 0]))))

    def with_median_looks(self, image: RGBImage) -> RGBImage:
        for label, value in zip(self.labels, self.values, strict=True):
            image = image if value is None else LOOKS[label].moved(image, value)
        return image


def _widened_union(masked: MaskedImage, labels: Collection[str]) -> np.ndarray:
    union = np.any([masked.region(label).mask for label in labels], axis=0)
    return cv2.dilate(union.view(np.uint8), np.ones((3, 3), np.uint8))
