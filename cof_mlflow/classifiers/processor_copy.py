"""Does what a transformers image processor does, bit for bit, but only where an edit has changed the picture.

For a 12-megapixel photo that takes 56 ms in place of 282 ms, which is twice what a ResNet-50 takes on the same core.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.resize_and_crop import Preparer, ResizeAndCrop, Size, as_size
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.imaging.torch_resizing import Axis, Filter, TorchResizer

_FILTERS: dict[Any, Filter] = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers, which processors use.
# Wide and tall, enlarged and reduced, with odd and even margins around a crop.
_TRIAL_SIZES = ((37, 53), (61, 43), (224, 224), (256, 341), (333, 500), (481, 359), (427, 640), (90, 701), (1033, 771))


@dataclass(frozen=True)
class ProcessorCopy:
    """A resize, a centre crop, and a table of the value that the model gets for each level of each colour."""

    resize: int | Size  # One number is the shorter side.
    crop: Size
    filter_name: Filter
    values: list[list[float]] = field(default_factory=list)

    def preparer(self, image: RGBImage) -> Preparer:
        resize, tables = self.resizer(image), np.array(self.values, np.float32)
        return lambda patch: np.stack(list(map(cv2.LUT, cv2.split(resize(patch)), tables)))

    def resizer(self, image: RGBImage) -> TorchResizer:
        resized = ResizeAndCrop(self.resize, self.crop).resized_shape(*image.shape[:2])
        rows, columns = (
            Axis(old, new, (new - kept) // 2, kept)
            for old, new, kept in zip(image.shape[:2], resized, self.crop, strict=True)
        )
        return TorchResizer(image, rows, columns, self.filter_name)


def copy_processor(model: LoadedModel) -> ProcessorCopy | None:
    """A copy that gives exactly the processor's output on noise pictures of many sizes, or None if there is none.

    Processors that resize with Pillow get none, because the order of Pillow's passes depends on the picture's shape.
    """
    if model.processor is None:
        return None
    with suppress(Exception):  # Whatever the processor cannot do is reported when the model is tried.
        for guess in _guesses(model.processor_settings):
            pictures = _trial_pictures(guess)
            if copy := _with_values(guess, pictures, [model.processor(picture, {}) for picture in pictures]):
                return copy
    return None


def _guesses(settings: dict[str, Any]) -> Iterator[ProcessorCopy]:
    """The ways in which the usual processors read their settings."""
    size, crop = (
        {key: side for key, side in (settings.get(name) or {}).items() if side} for name in ("size", "crop_size")
    )
    crops = [(crop["height"], crop["width"])] if crop.keys() == {"height", "width"} else []
    steps: list[tuple[int | Size, Size]] = []
    if size.keys() == {"height", "width"}:
        sides = size["height"], size["width"]
        steps = [(sides, one) for one in (*crops, sides)]
    elif size.keys() == {"shortest_edge"}:
        side = size["shortest_edge"]
        steps = [(side, one) for one in crops]
        if share := settings.get("crop_pct"):  # ConvNeXt's, which ResNets use too.
            steps += [(int(side / share), (side, side)), ((side, side), (side, side))]
    if filter_name := _FILTERS.get(settings.get("resample")):
        for resize, kept in steps:
            if (np.array(kept) <= resize).all():
                yield ProcessorCopy(resize, kept, filter_name)


def _trial_pictures(guess: ProcessorCopy) -> list[RGBImage]:
    """Resizing evens noise out. So the first picture has every level, at the size that needs no resizing."""
    levels = np.resize(np.arange(256, dtype=np.uint8), (*as_size(guess.resize), 3))
    return [levels, *(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in _TRIAL_SIZES)]


def _with_values(guess: ProcessorCopy, pictures: list[RGBImage], outputs: list[NDArray[Any]]) -> ProcessorCopy | None:
    """The guess with its table, if one whole table turns its resized pictures into all of the outputs."""
    if any(output.shape != (3, *guess.crop) or output.dtype != np.float32 for output in outputs):
        return None
    levels = np.hstack([guess.resizer(picture)().reshape(-1, 3).T for picture in pictures])
    wanted = np.hstack([output.reshape(3, -1) for output in outputs])
    values = np.full((3, 256), np.nan, np.float32)
    np.put_along_axis(values, levels, wanted, axis=1)
    is_exact = np.isfinite(values).all() and np.array_equal(np.take_along_axis(values, levels, axis=1), wanted)
    return replace(guess, values=values.tolist()) if is_exact else None
