"""Reads the training images once, and keeps what balancing needs to know of each: its masks and its looks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError, suggest_name
from cof_mlflow._util.hashing import array_digest
from cof_mlflow._util.log import logger
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.cues.looks import LOOKS, measure_looks
from cof_mlflow.cues.looks.look import percentiles, thumbnail
from cof_mlflow.cues.pasting import MaskedImage, with_surroundings
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.engine.segmentation import Segmentation, segment_dataset
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Mask, RGBImage

_FLAT_RANGE = 16  # A region whose values lie within this many levels in each channel is one plain colour.
_TONE_RANKS = (1, 5, 15, 30, 50, 70, 85, 95, 99)


class TrainingImage(NamedTuple):
    item: DatasetImage
    shape: tuple[int, ...]  # Its height and width.
    pixels_digest: str
    masks: rle.MasksByLabel
    flat: frozenset[str]  # The cues that are one plain colour in it, and so cannot hide its subject.
    looks: dict[str, float]
    tones: NDArray[np.float64]  # Some percentiles of each channel.

    @property
    def image_id(self) -> str:
        return self.item.image_id

    def area(self, labels: Iterable[str]) -> float:
        """The share of the image that lies in these labels."""
        masks = [mask for label in labels for mask in self.masks.get(label, {}).values()]
        return rle.area(rle.union(masks)) / (self.shape[0] * self.shape[1]) if masks else 0.0

    def mask(self, labels: Iterable[str]) -> Mask:
        masks = [mask for label in labels for mask in self.masks.get(label, {}).values()]
        return rle.region(rle.union(masks)).mask if masks else np.zeros(self.shape, bool)

    def without_pixels(self) -> MaskedImage:
        """For work on the masks alone, which need not read the file."""
        return MaskedImage(np.broadcast_to(np.uint8(0), (*self.shape, 3)), self.masks)


ImagesByClass: TypeAlias = Mapping[str | None, list[TrainingImage]]


def by_class(sources: Iterable[TrainingImage]) -> ImagesByClass:
    members = defaultdict(list)
    for source in sources:
        members[source.item.true_class].append(source)
    return members


def read_sources(
    dataset: Dataset, segmentation: Segmentation, cues: list[str], expected: set[str]
) -> list[TrainingImage]:
    segmentation.check([item.image_id for item in dataset.items])
    regions, looks = [cue for cue in cues if cue not in LOOKS], [cue for cue in cues if cue in LOOKS]
    sources, without_mask = [], 0
    for item, image, (found, annotated, _) in segment_dataset(dataset, segmentation):
        kept = segmentation.apply_rules(found, protected=expected)
        masks = rle.by_image(numbered.row(item.image_id) for numbered in kept)[item.image_id]
        if SURROUNDINGS in regions and SURROUNDINGS not in masks:
            masks = with_surroundings(masks, expected)
        flat = frozenset(cue for cue in regions if cue in masks and _is_flat(image, MaskedImage(image, masks), cue))
        tones = np.array([percentiles(channel, *_TONE_RANKS) - 1 for channel in thumbnail(image).transpose(2, 0, 1)])
        values = measure_looks(image, looks)
        sources.append(TrainingImage(item, image.shape[:2], array_digest(image), masks, flat, values, tones))
        without_mask += not annotated
    if without_mask:
        logger.warning(
            f"{without_mask} images have no stored mask. They count as having no cue and nothing to protect."
        )
    if regions:
        _check_labels(sources, regions, expected)
    return sources


def _is_flat(image: RGBImage, masked: MaskedImage, label: str) -> bool:
    region = masked.region(label)
    return bool(np.ptp(image[region.window][region.inside], axis=0).max() <= _FLAT_RANGE)


def _check_labels(sources: list[TrainingImage], cues: list[str], expected: set[str]) -> None:
    found = sorted({label for source in sources for label in source.masks})
    for cue in set(cues).difference(found):
        raise CofError(f"'{cue}' is in none of the training images. {suggest_name(cue, found)}")
    for label in sorted(expected.difference(found)):
        logger.warning(
            f"The expected label '{label}' was never found, so it protects nothing. {suggest_name(label, found)}"
        )
    if not expected:
        logger.warning("The run's test expects no label, so the subject's place is unknown. Check the contact sheet.")
