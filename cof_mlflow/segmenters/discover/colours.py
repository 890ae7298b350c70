"""Learns a mark's colours, by which its coarse mask is trimmed to the mark itself.

A mask that is drawn from patches is several times as large as its mark. Pasting it would bring a piece of the donor's
subject along, and that sways a sound model.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from cof_mlflow.imaging.region import Mask, RGBImage
from cof_mlflow.segmenters.discover.concept import COLOUR_LEVELS
from cof_mlflow.segmenters.pretrained import Floats

SIDE = 256  # The pictures and masks here are squares with this side.
_RING, _GAP, _MARGIN = 16, 2, 2  # In pixels.
_HALF_PATCH, _LEAST_PIECE = 8, 0.1  # A smaller share of what has the mark's colours is a speck of the photo.
_SMOOTHING = 0.4  # In levels of a channel.
_TIMES_AS_COMMON = 2
_LEAST_KEPT = 0.2  # Of a coarse mask. A copy with fewer of the usual colours has others, and keeps its whole mask.
_LEAST_FOUND = 0.9
_LEAST_OPAQUE = 0.01  # Of a mask.


class Copy(NamedTuple):
    picture: RGBImage
    mask: Mask  # The coarse one.


def learn_colours(copies: Iterable[Copy]) -> Mask:
    """For each colour, whether the mark may have it: it is commoner in the masks than around them, or was not seen."""
    within, around = _shares(copies)
    return np.asarray(within.sum(axis=0) >= _TIMES_AS_COMMON * around.sum(axis=0))


def learn_opaque_colours(copies: Iterable[Copy]) -> Mask:
    """The colours that are common in most masks, and rarer around them. What lies behind a mark varies more."""
    within, around = (np.median(shares, axis=0) for shares in _shares(copies))
    return np.asarray(within >= np.maximum(_TIMES_AS_COMMON * around, _LEAST_OPAQUE))


def trimmed(copy: Copy, colours: Mask) -> Mask:
    mask = _in_colours(copy, colours)
    return mask if mask.sum() >= _LEAST_KEPT * copy.mask.sum() else copy.mask


def carries_mark(
    colours: Mask, copies: Iterable[Copy], unmarked: Iterable[RGBImage], score: Callable[[RGBImage], Floats]
) -> bool:
    """Whether the detector finds the mark in about as many patches after pasting trimmed masks as after coarse ones.

    It does not if the mark is translucent, or has a faint part. `score` gives the score of each of a picture's patches.
    Their height is no guide: that of a thin mark also depends on what lies beside it, which trimming should remove.
    """
    found = np.zeros(2)
    for copy, recipient in zip(copies, unmarked, strict=False):
        masks = copy.mask, _in_colours(copy, colours)
        found += [np.sum(score(np.where(mask[..., None], copy.picture, recipient)) > 0) for mask in masks]
    return bool(found[1] > _LEAST_FOUND * found[0])


def as_square(image: RGBImage) -> RGBImage:
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _shares(copies: Iterable[Copy]) -> Floats:
    """For each copy, the share of each colour within its mask, and then the same around its mask."""
    shares = np.zeros((2, len(copies := list(copies)), *[COLOUR_LEVELS] * 3), np.float32)
    for number, (picture, mask) in enumerate(copies):
        for own, pixels in zip(shares[:, number], (mask, _widened(mask, _RING) & ~mask), strict=True):
            np.add.at(own, levels(picture[pixels]), 1 / max(1, pixels.sum()))
    return np.asarray(ndimage.gaussian_filter(shares, _SMOOTHING, mode="nearest", axes=(2, 3, 4)))


def _in_colours(copy: Copy, colours: Mask) -> Mask:
    """Holes and gaps stay in the mask. The detector would not miss them, and what they show may be the very cue."""
    own = _closed(colours[levels(copy.picture)] & copy.mask, _GAP)
    pieces, _ = ndimage.label(own)
    large = own & (np.bincount(pieces.ravel()) >= _LEAST_PIECE * own.sum())[pieces]
    return _widened(ndimage.binary_fill_holes(own | _closed(large, _HALF_PATCH)), _MARGIN) & copy.mask


def _closed(mask: Mask, radius: int) -> Mask:
    return ~_widened(~_widened(mask, radius), radius)


def levels(pixels: RGBImage) -> tuple[np.ndarray, ...]:
    """Each pixel's place in a table of colours."""
    return tuple(np.moveaxis(pixels // (256 // COLOUR_LEVELS), -1, 0))


def _widened(mask: Mask, radius: int) -> Mask:
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0)
