"""Resizes an image and its edited copies, as the loaders of training data do."""

import functools
import math
from collections.abc import Iterator
from typing import Literal, TypeAlias

import cv2
import numpy as np
from PIL import Image

from cof_mlflow.imaging.region import Patch, RGBImage

_LARGE_IMAGE_PIXELS = 1_000_000
_BAND_ROWS = 256

# `antialias`, `bicubic` and `nearest` are Pillow's filters, which torchvision, timm and Keras's `load_img` use.
# `bilinear` reads only the four nearest pixels, as TensorFlow and OpenCV do, and so keeps much of a photo's grain.
Interpolation: TypeAlias = Literal["antialias", "bilinear", "bicubic", "nearest"]
_FILTERS = {
    "antialias": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
}


class Resizer:
    """Resizes one image, with or without a patch, to the very pixels that the whole edited picture would give.

    For most shapes Pillow resizes horizontally, rounds, and then resizes vertically. For a large photo under
    `antialias` the result of the horizontal pass is kept, and only what a patch changes is computed again.
    """

    def __init__(
        self,
        image: RGBImage,
        height: int,
        width: int,
        *,
        grey: bool = False,
        interpolation: Interpolation = "antialias",
    ) -> None:
        self._filter = _FILTERS.get(interpolation)
        self._image, self._height, self._width, self._grey = image, height, width, grey
        is_large = image.shape[0] * image.shape[1] > _LARGE_IMAGE_PIXELS and width < image.shape[1]
        is_large = (
            is_large and interpolation == "antialias" and _resizes_horizontally_first(image.shape, height, width, grey)
        )
        self._narrow = self._resized(image, len(image), width) if is_large else None

    def __call__(self, patch: Patch | None = None) -> RGBImage:
        if self._narrow is None:
            return self._resized(patch.onto(self._image) if patch else self._image, self._height, self._width)
        narrow = self._narrow.copy()
        for window, pixels in map(self._resize_horizontally, self._changed_parts(patch) if patch else ()):
            narrow[window] = pixels
        return self._resized(narrow, self._height, self._width)

    def _changed_parts(self, patch: Patch) -> Iterator[Patch]:
        """The changed columns of the patch, in bands of rows, because scattered segments fill little of their box."""
        rows, columns = patch.window
        for top in range(rows.start, rows.stop, _BAND_ROWS):
            pixels = patch.pixels[top - rows.start :][:_BAND_ROWS]
            band = slice(top, top + len(pixels))
            changed = np.flatnonzero(cv2.absdiff(pixels, self._image[band, columns]).max(axis=0)) // 3
            if len(changed):
                first, end = changed[0], changed[-1] + 1
                yield Patch((band, slice(columns.start + first, columns.start + end)), pixels[:, first:end])

    def _resize_horizontally(self, patch: Patch) -> Patch:
        """The patch after the horizontal pass, with its window in the coordinates of the narrowed image."""
        # The width divides into cells that each map a whole number of old pixels to a whole number of new ones. The
        # filter's weights repeat in every cell, so a strip of whole cells is resized exactly as in the full image.
        cells = math.gcd(self._image.shape[1], self._width)
        wide, narrow = self._image.shape[1] // cells, self._width // cells
        rows, columns = patch.window
        # The filter reaches half a new pixel beyond its cell. So the patch affects the cells from `first` to `end`,
        # which read the pixels from `left` to `right`.
        reach = wide // (2 * narrow) + 2
        first, end = max(0, (columns.start - reach) // wide), min(cells, (columns.stop + reach) // wide + 1)
        left, right = max(0, first * wide - reach), end * wide + reach
        strip = self._image[rows, left:right].copy()
        strip[:, columns.start - left : columns.stop - left] = patch.pixels
        box = first * wide - left, 0, end * wide - left, len(strip)
        resized = self._resized(strip, len(strip), (end - first) * narrow, box)
        return Patch((rows, slice(first * narrow, end * narrow)), resized)

    def _resized(
        self, pixels: RGBImage, height: int, width: int, box: tuple[int, int, int, int] | None = None
    ) -> RGBImage:
        if pixels.shape[:2] == (height, width) and not self._grey and box is None:
            return pixels
        if self._filter is None:
            plane = np.asarray(Image.fromarray(pixels).convert("L")) if self._grey else pixels
            return cv2.resize(plane, (width, height), interpolation=cv2.INTER_LINEAR)
        picture = Image.fromarray(pixels).convert("L") if self._grey else Image.fromarray(pixels)
        return np.asarray(picture.resize((width, height), self._filter, box))


@functools.lru_cache(maxsize=1024)
def _resizes_horizontally_first(shape: tuple[int, ...], height: int, width: int, grey: bool) -> bool:
    """Whether Pillow does the horizontal pass first for this shape.

    It is tested on a noise image, because the order that Pillow picks differs between its releases.
    """
    size, mode = (shape[1], shape[0]), "L" if grey else "RGB"
    noise = Image.frombytes(mode, size, np.random.default_rng(0).bytes(math.prod(size) * len(mode)))
    bilinear = Image.Resampling.BILINEAR
    in_two_passes = noise.resize((width, size[1]), bilinear).resize((width, height), bilinear)
    return in_two_passes.tobytes() == noise.resize((width, height), bilinear).tobytes()
