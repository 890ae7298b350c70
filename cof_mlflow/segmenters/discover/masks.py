"""Turns the concepts' scores on the coarse grid of patches into masks that follow the picture's edges."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from cof_mlflow.core.segment import Segment
from cof_mlflow.imaging.guided_filter import GuidedFilter
from cof_mlflow.imaging.region import Mask, RGBImage
from cof_mlflow.segmenters.discover.backbone import Features
from cof_mlflow.segmenters.discover.colours import SIDE, Copy, as_square, trimmed
from cof_mlflow.segmenters.discover.concept import Concept, decode_colours
from cof_mlflow.segmenters.discover.grid import spread, widened
from cof_mlflow.segmenters.pretrained import Floats

_SIDE = 128  # Masks are drawn on a square copy of the image with this side.
_EDGE_RADIUS, _EDGE_SOFTNESS = 5, 0.002
MARK_FRINGE = -3.0  # A mark that is surely there takes in the adjoining patches down to this score.
_MARK_LEVEL, _MARK_MARGIN = 0.35, 2  # A mark's mask errs on the large side, so that a transplant carries all of it.
_SMOOTHING = 0.7  # In patches.
_MIN_ISLAND = 0.015
_MIN_SCENERY = 0.04  # A concept with a smaller share of an image gives it up to the runner-up.


def concept_masks(image: RGBImage, features: Features, concepts: Sequence[Concept]) -> list[Segment]:
    """One segment for each concept that is in the image. They do not overlap, and leave no pixel out."""
    side, features = math.isqrt(features.shape[1]), features.astype(np.float32)
    scores = [concept.scores(features).reshape(side, side) for concept in concepts]
    small = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    guided, owners = GuidedFilter(small, _EDGE_RADIUS, _EDGE_SOFTNESS), np.full((_SIDE, _SIDE), -1, np.int16)

    if scenery := [index for index, concept in enumerate(concepts) if concept.layer == "scenery"]:
        owners[:] = np.take(scenery, _share_out(np.stack([scores[index] for index in scenery]), guided))
    for index, concept in enumerate(concepts):
        if concept.layer == "added scenery" and np.mean(scores[index] > 0) >= _MIN_SCENERY:
            owners[guided(_enlarged(ndimage.gaussian_filter(scores[index], _SMOOTHING))) > 0] = index
    # The earliest mark is painted last, so that one from a later fit never takes its pixels.
    owners = _resized(owners, (SIDE, SIDE))
    for index, concept in reversed(list(enumerate(concepts))):
        if concept.layer == "mark" and scores[index].max() > 0:
            mask = _resized(_mark_mask(scores[index], guided).view(np.uint8), (SIDE, SIDE)) > 0
            if concept.colours:
                mask = trimmed(Copy(as_square(image), mask), decode_colours(concept.colours))
            owners[mask] = index

    full_size = _resized(owners, image.shape[1::-1])
    segments = (Segment(concepts[index].label, full_size == index) for index in np.unique(owners[owners >= 0]))
    return [segment for segment in segments if segment.area]


def mark_patches(scores: Floats) -> Mask:
    """The patches of a mark, from its scores. Both are (images, patches)."""
    core = spread(scores > 0, scores > MARK_FRINGE / 2)
    return core | (widened(core) & (scores > MARK_FRINGE))


def _mark_mask(scores: Floats, guided: GuidedFilter) -> Mask:
    plane = _enlarged(mark_patches(scores.reshape(1, -1)).reshape(scores.shape).astype(np.float32))
    # The filter would lose a faint or a thin mark, which has hardly any edges. So the middle of each patch stays.
    mask = (guided(plane) > _MARK_LEVEL) | (plane > 0.5)
    return ndimage.binary_dilation(mask, iterations=_MARK_MARGIN)


def _share_out(scores: Floats, guided: GuidedFilter) -> NDArray[np.intp]:
    """Each pixel's index into `scores`."""
    beliefs = ndimage.gaussian_filter(special.softmax(scores, axis=0), (0, _SMOOTHING, _SMOOTHING))
    shares = np.bincount(beliefs.argmax(axis=0).ravel(), minlength=len(scores)) / scores[0].size
    present = np.flatnonzero(shares >= min(_MIN_SCENERY, shares.max()))
    beliefs = ndimage.gaussian_filter(special.softmax(scores[present], axis=0), (0, _SMOOTHING / 2, _SMOOTHING / 2))
    return present[_without_specks(np.argmax([guided(_enlarged(belief)) for belief in beliefs], axis=0))]


def _without_specks(owners: NDArray[np.intp]) -> NDArray[np.intp]:
    """Gives each small island to the nearest large region."""
    specks = np.zeros(owners.shape, bool)
    for owner in np.unique(owners):
        islands, _ = ndimage.label(owners == owner)
        specks |= (islands > 0) & (np.bincount(islands.ravel()) < _MIN_ISLAND * owners.size)[islands]
    if specks.all():
        return owners
    return owners[*ndimage.distance_transform_edt(specks, return_distances=False, return_indices=True)]


def _enlarged(plane: Floats) -> Floats:
    return cv2.resize(plane, (_SIDE, _SIDE))


def _resized(plane: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST_EXACT)
