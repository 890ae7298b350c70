"""Gives a region's pixels from one image (the donor) to another (the recipient)."""

import math
from collections.abc import Collection, Sequence

import cv2
import numpy as np

from cof_mlflow.core.segment import SUBJECT, SURROUNDINGS, UNRECOGNISED
from cof_mlflow.cues.lifting import LiftedMark, lift
from cof_mlflow.cues.looks.look import THUMBNAIL_SIDE, detail_scale, thumbnail_shape
from cof_mlflow.cues.mirroring import with_holes_filled
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Mask, Patch, Region, RGBImage

# A mask that covers this share of the image or more follows the subject's outline, and pasting it can hide the subject.
LARGE_AREA = 0.2
# From this IoU on, a recipient's label is a counterpart: it plays the same part, like grass where the donor has water.
_MIN_COUNTERPART_IOU = 0.3
_MIN_SOURCE_SIDE, _OVERSAMPLING = 2 * THUMBNAIL_SIDE, 4
_RIM, _CLEARANCE = 0.07, 0.1  # The widths trimmed from a large mask, as shares of the image's shorter side.
# A cue in the rim is lost with it. So less is trimmed around the subject, whose mask is drawn or fitted to the edges.
_RIM_AROUND_SUBJECT = 0.03


class MaskedImage:
    """An image with its stored masks, which are decoded only when they are asked for."""

    def __init__(self, image: RGBImage, masks: rle.MasksByLabel) -> None:
        self.image, self.labels, self.masks = image, masks.keys(), masks
        self._regions: dict[str, Region] = {}
        self._filled: dict[str, RGBImage] = {}
        self._lifted: dict[str, LiftedMark] = {}
        self._around: dict[tuple[str, ...], MaskedImage] = {}

    def segment(self, label: str, number: int) -> Region:
        return rle.region(self.masks[label][number])

    def region(self, label: str) -> Region:
        """The union of all the label's segments."""
        if label not in self._regions:
            region = rle.region(rle.union(list(self.masks[label].values())))
            self._regions[label] = resize_region(region, self.image.shape[:2])
        return self._regions[label]

    def filled(self, label: str) -> RGBImage:
        """The window of the label's region with its holes filled. A large region is cut generously."""
        if label not in self._filled:
            region = self.region(label)
            rim = _RIM_AROUND_SUBJECT if label == SURROUNDINGS and SUBJECT in self.labels else _RIM
            core = _without_rim(region.mask, rim)[region.window]
            self._filled[label] = with_holes_filled(self.image[region.window], core)
        return self._filled[label]

    def lifted(self, label: str, opaque_colours: Mask) -> LiftedMark:
        if label not in self._lifted:
            self._lifted[label] = lift(self.image, self.region(label), opaque_colours)
        return self._lifted[label]

    def around(self, kept: tuple[str, ...]) -> "MaskedImage":
        """This image, with all that lies outside the `kept` regions as its surroundings. It may have none."""
        if kept and kept not in self._around:
            self._around[kept] = MaskedImage(self.image, with_surroundings(self.masks, kept))
        return self._around.get(kept, self)

    def shrunk(self, input_side: int) -> "MaskedImage":
        """This image, made smaller if it has far more detail than the model can see.

        `input_side` is the longer side of the model's input, in pixels. The new size is a multiple of a thumbnail's, so
        that looks measure as they do in the original.
        """
        multiple = math.ceil(enough_side(input_side) / THUMBNAIL_SIDE)
        if multiple >= detail_scale(self.image):
            return self
        return MaskedImage(_resize(self.image, [multiple * side for side in thumbnail_shape(self.image)]), self.masks)


def enough_side(input_side: int) -> int:
    """The side, in pixels, from which a picture has more detail than a model with this input can see."""
    return max(_MIN_SOURCE_SIDE, _OVERSAMPLING * input_side)


def with_surroundings(masks: rle.MasksByLabel, kept: Collection[str]) -> rle.MasksByLabel:
    inside = [mask for label in kept for mask in masks.get(label, {}).values()]
    others = {label: own for label, own in masks.items() if label != SURROUNDINGS}
    if not inside or not (outside := ~rle.region(rle.union(inside)).mask).any():
        return others
    return others | {SURROUNDINGS: {0: rle.encode(outside)}}


def give(
    label: str, recipient: MaskedImage, donor: MaskedImage, source: MaskedImage, subjects: Collection[str] = ()
) -> tuple[Region, Patch]:
    """Fill the place that the donor's `label` takes in the recipient with the pixels of `source`.

    That is the donor itself, or for a control another image of the recipient's class. The place is the recipient's own
    mask of the label, or else that of its counterpart. If the recipient has neither, it is where the label is in the
    donor. A large paste leaves out the recipient's `subjects`, so as not to bury them.
    """
    host_label, region = destination(label, recipient, donor, donor.region(label), subjects)
    own_label = label if source is donor else host_label
    if host_label is not None and own_label in source.labels:
        content = _resize(source.filled(str(own_label)), region.inside.shape)
    else:
        content = _resize(source.image, recipient.image.shape[:2])[region.window]
    return region, region.patch(recipient.image, content)


def swap(label: str, recipient: MaskedImage, source: MaskedImage) -> tuple[Region, Patch]:
    """Fill the recipient's mask of `label` with the source's pixels of it. Both must have the label."""
    region = recipient.region(label)
    return region, region.patch(recipient.image, _resize(source.filled(label), region.inside.shape))


def destination(
    label: str, recipient: MaskedImage, donor: MaskedImage, donor_region: Region, subjects: Collection[str]
) -> tuple[str | None, Region]:
    """The recipient's label whose mask a transplant fills, if any, and the region. This needs only the masks."""
    spared = [] if label in subjects else [name for name in recipient.labels if name in subjects]
    host_label = label if label in recipient.labels else _counterpart(donor_region, recipient, donor, spared)
    if host_label is not None:
        return host_label, recipient.region(host_label)
    region = resize_region(Region.of(_without_rim(donor_region.mask, _CLEARANCE)), recipient.image.shape[:2])
    if donor_region.area >= LARGE_AREA and spared:
        free = region.mask & ~np.any([recipient.region(name).mask for name in spared], axis=0)
        region = Region.of(free) if free.any() else region
    return None, region


def _counterpart(donor_region: Region, recipient: MaskedImage, donor: MaskedImage, spared: list[str]) -> str | None:
    """The recipient's label that best overlaps a large donor region, among the labels that the donor lacks."""
    if donor_region.area < LARGE_AREA:
        return None
    mask = donor_region.mask
    candidates = [
        label for label in recipient.labels if label not in (*donor.labels, *spared, UNRECOGNISED, SURROUNDINGS)
    ]
    candidate_masks = {label: resize_region(recipient.region(label), donor_region.shape).mask for label in candidates}
    overlap = {
        label: np.count_nonzero(other & mask) / np.count_nonzero(other | mask)
        for label, other in candidate_masks.items()
    }
    return max(
        (label for label in overlap if overlap[label] >= _MIN_COUNTERPART_IOU), key=overlap.__getitem__, default=None
    )


def _without_rim(mask: Mask, rim_width: float) -> Mask:
    """A large mask without its rim, where an inexact mask holds parts of the subject. A thin mask stays whole."""
    area = np.count_nonzero(mask)
    if area < LARGE_AREA * mask.size or area == mask.size:
        return mask
    core = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_C, 3) > max(1, rim_width * min(mask.shape))
    return core if np.count_nonzero(core) >= area / 4 else mask


def _resize(image: RGBImage, shape: Sequence[int]) -> RGBImage:
    shrinks = shape[0] * shape[1] < image.shape[0] * image.shape[1]
    return cv2.resize(image, shape[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def resize_region(region: Region, shape: tuple[int, ...]) -> Region:
    if region.shape == shape:
        return region
    mask = region.mask
    resized = cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
    if not resized.any():  # The region was smaller than one of the new pixels.
        resized[tuple(np.argwhere(mask)[0] * shape // mask.shape)] = True
    return Region.of(resized)
