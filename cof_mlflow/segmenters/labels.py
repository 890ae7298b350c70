"""The test's label rules: merge, keep and drop, a minimum area, and dilation."""

import cv2
import numpy as np

from cof_mlflow.core.segment import UNRECOGNISED, Mask, Segment
from cof_mlflow.core.shortcut_test import LabelOptions


def apply_label_rules(segment: Segment, rules: LabelOptions) -> Segment | None:
    """The segment as the edits get it; None if it is left out."""
    label = merged_label(segment.label, rules)
    names = {label, segment.label}
    if (rules.keep and names.isdisjoint(rules.keep)) or not names.isdisjoint(rules.drop):
        return None
    if segment.area == 0 or segment.area < rules.min_area:
        return None
    if rules.dilate and segment.label != UNRECOGNISED:  # The rest would swallow small segments, and take their flips.
        return Segment(label, _dilate(segment.mask, rules.dilate))
    return segment if label == segment.label else Segment(label, segment.mask)


def merged_label(label: str, rules: LabelOptions) -> str:
    return next((name for name, members in rules.merge.items() if label in members), label)


def _dilate(mask: Mask, pixels: int) -> Mask:
    """By distance, whose cost does not grow with the radius. The half pixel takes in the diagonal neighbours."""
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < pixels + 0.5
