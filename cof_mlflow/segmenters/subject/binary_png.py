"""Reads a PNG without a legend, in which any value but 0 is the subject."""

from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cof_mlflow._util.errors import ImageError
from cof_mlflow.core.segment import SUBJECT, Segment
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.masks.index import Shape, open_mask, pack_colours
from cof_mlflow.segmenters.masks.label_pngs import VOC_BORDER_COLOUR, VOC_BORDER_INDEX

_Values: TypeAlias = NDArray[np.uint16]

_BLOCK = np.ones((3, 3), np.uint8)
_HIGHEST_CLASS = 63  # Higher values are shades of grey.
_MOST_SHADED = 0.1  # Of the picture. A soft outline takes less, and a photo's half-tones more.


def read_binary_png(png: Path, shape: Shape) -> list[Segment]:
    with open_mask(png, shape) as picture:
        values = _values(picture)
        is_visible = np.asarray(picture.convert("RGBA"))[..., 3] > 0 if picture.has_transparency_data else None
    if is_visible is None:
        return [Segment(SUBJECT, _drawn(values, png.name))]
    if _is_drawn_on_black(values, is_visible):
        return [Segment(SUBJECT, _drawn(values * is_visible, png.name))]
    return [Segment(SUBJECT, is_visible)]


def _values(picture: Image.Image) -> _Values:
    """Each pixel's grey, index or brightest channel. Pascal VOC's border colour is 0."""
    if len(picture.getbands()) == 1 and picture.mode != "P":
        return np.asarray(picture).astype(np.uint16)
    colours = pack_colours(picture.convert("RGBA"), "BGR")
    values = np.maximum.reduce([colours >> 16, colours >> 8 & 255, colours & 255])
    # An editor orders a palette as it likes. So black is the surroundings, wherever it stands there.
    if picture.mode == "P" and (values.all() or not any((picture.getpalette() or [])[:3])):
        values = np.asarray(picture)
    return np.where(colours == VOC_BORDER_COLOUR, 0, values).astype(np.uint16)


def _is_drawn_on_black(values: _Values, is_visible: Mask) -> bool:
    """Whether the transparent part, if there is one, is only a margin such as a crop leaves."""
    shown = values[is_visible]
    return bool(is_visible.all() or (is_visible.mean() > 0.5 and shown.any() and (shown == 0).mean() > 0.1))


def _drawn(values: _Values, name: str) -> Mask:
    counts = np.bincount(values.ravel())
    levels = np.flatnonzero(counts[1:]) + 1
    if len(levels) < 2:
        return values > 0
    # A value that was drawn fills an area. Most of those that JPEG or smoothing leaves along an outline do not.
    filling = np.intersect1d(levels, values[cv2.erode(values, _BLOCK) == cv2.dilate(values, _BLOCK)])
    if levels[-1] == VOC_BORDER_INDEX and levels[-2] <= _HIGHEST_CLASS:
        if filling.tolist() == [VOC_BORDER_INDEX]:
            return np.asarray(values == VOC_BORDER_INDEX)
        if counts[-1] > counts[1:-1].sum():
            raise ImageError(f"{name} has class numbers and much of 255, which may be their border or the subject")
        return (values > 0) & (values != VOC_BORDER_INDEX)
    if levels[-1] <= _HIGHEST_CLASS or 2 * len(filling) >= len(levels):
        return values > 0
    is_shaded = (values > levels[-1] / 8) & (values < levels[-1] * 0.875)
    if cv2.erode(is_shaded.view(np.uint8), _BLOCK).mean() > _MOST_SHADED:
        raise ImageError(f"{name} has the shades of a photo, where a mask has flat values")
    return np.asarray(values > levels[-1] / 2)
