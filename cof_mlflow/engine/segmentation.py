"""Runs all of a test's segmenters on an image, and applies the test's label rules."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cof_mlflow._util.errors import CofError, ImageError, format_names
from cof_mlflow._util.hashing import rng_for
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.config.label_rules import apply_label_rules, merged_label
from cof_mlflow.config.shortcut_test import ShortcutTest, adds_unrecognised, discover_of
from cof_mlflow.core.segment import (
    SUBJECT,
    SURROUNDINGS,
    UNRECOGNISED,
    Context,
    NotAnnotated,
    Segment,
    Segmenter,
    check_segments,
    region_of,
)
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.segmenters.masks import StoredMasks
from cof_mlflow.segmenters.subject.mask_files import joined_mask
from cof_mlflow.segmenters.subject.masking import SubjectFinder

WHOLE_PICTURE = 0.9
_LEAST_SCENERY = 0.02  # Of the picture. Less is a sliver along the subject's outline.


class NumberedSegment(NamedTuple):
    number: int  # Numbers are assigned before any segment is dropped, so label rules never renumber the others.
    segmenter: str
    segment: Segment

    def row(self, image_id: str) -> dict[str, Any]:
        """This segment's row of the segment table."""
        stored = {"image_id": image_id, "segment": self.number, "label": self.segment.label}
        return stored | {"segmenter": self.segmenter, "mask": rle.encode(region_of(self.segment))}


class ImageSegments(NamedTuple):
    found: list[NumberedSegment]
    annotated: bool  # False if stored masks have no entry for the image.
    left_out: tuple[str, ...] = ()  # The labels of which the rules kept no segment.

    @property
    def columns(self) -> dict[str, Any]:
        """What the image table records of this."""
        return {"annotated": self.annotated, "left_out": self.left_out}


class Segmentation:
    def __init__(
        self, test: ShortcutTest, wrap: Callable[[Segmenter], Segmenter] = lambda segmenter: segmenter
    ) -> None:
        """`wrap` is applied to each segmenter, for example to add a cache."""
        self._test = test
        self._find_subject = test.subject and test.subject.is_fitted and SubjectFinder(test.subject, wrap)
        self._unwrapped = [kind.build() for kind in test.segmenters]
        self._segmenters = [
            (kind.name, wrap(built)) for kind, built in zip(test.segmenters, self._unwrapped, strict=True)
        ]

    def check(self, image_ids: Sequence[str]) -> None:
        """Check that any stored masks fit the data, before the long work begins."""
        for segmenter in self._unwrapped:
            if isinstance(segmenter, StoredMasks):
                segmenter.index.check(image_ids)

    def __call__(self, image: RGBImage, image_id: str, *, with_stored_masks: bool = True) -> ImageSegments:
        found, annotated, _ = self.before_rules(image, image_id, with_stored_masks=with_stored_masks)
        kept = self.apply_rules(found)
        labels = {merged_label(one.segment.label, self._test.labels) for one in found if one.segment.area}
        left_out = labels - {UNRECOGNISED, *(one.segment.label for one in kept)}
        return ImageSegments(kept, annotated, tuple(sorted(left_out)))

    def apply_rules(self, found: list[NumberedSegment], protected: Collection[str] = ()) -> list[NumberedSegment]:
        """Apply the test's label rules. A segment with a `protected` label stays even if the rules would drop it."""
        rules = self._test.labels
        kept = []
        for numbered in found:
            if segment := apply_label_rules(numbered.segment, rules):
                kept.append(numbered._replace(segment=segment))
            elif (label := merged_label(numbered.segment.label, rules)) in protected and numbered.segment.area:
                kept.append(numbered._replace(segment=Segment(label, numbered.segment.mask)))
        return kept

    def before_rules(self, image: RGBImage, image_id: str, *, with_stored_masks: bool = True) -> ImageSegments:
        found: list[NumberedSegment] = []
        annotated = True
        for index, (name, segmenter) in enumerate(self._segmenters):
            if not with_stored_masks and isinstance(self._unwrapped[index], StoredMasks):
                continue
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
                found.append(NumberedSegment(len(found), name, segment))
        if self._find_subject:
            found = self._with_subject(found, image, image_id, self._find_subject)
        # An image that lacks its stored masks is left out here, or all of it would be one unrecognised segment.
        if adds_unrecognised(self._test) and annotated:
            covered = np.zeros(image.shape[:2], bool)
            for numbered in found:
                covered[region_of(numbered.segment).window] |= region_of(numbered.segment).inside
            found.append(NumberedSegment(len(found), UNRECOGNISED, Segment(UNRECOGNISED, ~covered)))
        return ImageSegments(found, annotated)

    def _with_subject(
        self, found: list[NumberedSegment], image: RGBImage, image_id: str, find_subject: SubjectFinder
    ) -> list[NumberedSegment]:
        """Adds the subject and its surroundings, and leaves a scan's scenery only what is outside the subject."""
        kind = discover_of(self._test)
        marks = {concept.label for concept in kind.concepts if concept.layer == "mark"} if kind else set()
        covered = joined_mask((one.segment for one in found), marks, image.shape[:2])
        subject, named = find_subject(image, covered, Context(image_id, rng_for())), []
        for _, name, segment in found:
            if not kind or name != kind.name or segment.label in marks:
                named.append((name, segment))
            elif (outside := Segment(segment.label, segment.mask & ~subject)).area >= _LEAST_SCENERY:
                named.append((name, outside))
        if subject.any():
            named.append((SUBJECT, Segment(SUBJECT, subject)))
            if self._test.subject and self._test.subject.source != "all":
                named.append((SUBJECT, Segment(SURROUNDINGS, ~subject)))
        return [NumberedSegment(number, *pair) for number, pair in enumerate(named)]


def segment_dataset(
    dataset: Dataset, segmentation: Segmentation
) -> Iterator[tuple[DatasetImage, RGBImage, ImageSegments]]:
    """Yield each image with its segments, before the label rules. A warning at the end names the images that failed."""
    skipped = []
    with progress("Segmenting", len(dataset.items)) as advance:
        for item in dataset.items:
            try:
                image = item.load()
                found = segmentation.before_rules(image, item.image_id)
            except ImageError as error:
                skipped.append(f"{item.image_id}: {error}")
            else:
                yield item, image, found
            advance()
    if len(skipped) == len(dataset.items):
        raise CofError(f"Every image failed. The first was {skipped[0]}.")
    if skipped:
        logger.warning(f"Skipped {format_names(skipped, 5)}.")


class Coverage(NamedTuple):
    area_segmented: float  # The share of the image that lies in a named segment that gets edited.
    whole_picture_labels: set[str]


def measure_coverage(rows: Sequence[dict[str, Any]], is_edited: Callable[[str], object]) -> Coverage:
    """A label that covers nearly all of the picture probably holds the subject, so its effect says nothing.

    That is not so where another named segment fills the gap, as a small animal does in a wide field.
    `rows` are one image's rows of the segment table.
    """
    masks: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        masks.setdefault(row["label"], []).append(row["mask"])
    if not masks:
        return Coverage(0.0, set())
    pixels = math.prod(rows[0]["mask"]["size"])

    def area(labels: Iterable[str]) -> float:
        chosen = [mask for label in labels for mask in masks[label]]
        return rle.area(rle.union(chosen)) / pixels if chosen else 0.0

    named = [label for label in masks if label != UNRECOGNISED]
    whole = set()
    for label in masks:
        gap = 1 - area([label])
        if gap < 1 - WHOLE_PICTURE and (gap == 0 or 1 - area({label, *named}) > gap / 2):
            whole.add(label)
    return Coverage(area(filter(is_edited, named)), whole)
