"""The preprocessor for a model that takes one tensor."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError
from cof_mlflow.classifiers.loaded_model import LoadedModel, ways_to_feed
from cof_mlflow.classifiers.pixel_scaling import PixelScaling
from cof_mlflow.classifiers.resize_and_crop import Preparer, ResizeAndCrop
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.imaging.region import RGBImage


class ScalingNotStated(CofError):
    def __init__(self, model: LoadedModel, settings: ClassifierSettings) -> None:
        self.model, self.settings = model, settings
        super().__init__(
            f"Nothing says which pixel values this {model.flavour} model expects, and a guess could give a wrong "
            f"table. {ways_to_feed(model)}"
        )


class TensorPreprocessor:
    def __init__(self, model: LoadedModel, resizing: ResizeAndCrop, settings: ClassifierSettings) -> None:
        self._dtype = model.dtype
        if self._dtype == "uint8" and not PixelScaling.is_specified(settings):
            settings = settings.model_copy(update={"preprocess": "raw"})
        if not PixelScaling.is_specified(settings):
            raise ScalingNotStated(model, settings)
        self._scaling = PixelScaling(settings)
        if np.dtype(self._dtype).kind in "iu" and (self._scaling.name != "raw" or self._scaling.normalises):
            raise CofError(f"The model takes {self._dtype}, which cannot hold {self._scaling}. Use --preprocess raw.")

        shape = model.shape
        self._rank = len(shape) if shape is not None else 1 if settings.layout == "flat" else 3
        self._channels_first = _channels_first(model, settings)
        if shape is None:
            channels = None
        elif self._rank == 1:
            channels = _flat_channels(shape[0], resizing)
        else:
            channels, resizing = self._match_input_shape(shape, resizing)
        wanted = 3 if settings.channels == "bgr" else settings.channels
        self._channels = channels or wanted or 3
        if wanted not in (None, self._channels):
            raise CofError(f"The model's input {shape} has {channels} channels, but `channels` is {settings.channels}.")
        if max(len(self._scaling.mean), len(self._scaling.std)) > self._channels:
            raise CofError(
                f"The model takes one channel, but {self._scaling} are for three. Give one `mean` and `std`."
            )
        self._bgr = settings.channels == "bgr"
        self._resizing, self.size = resizing, resizing.size

    def _match_input_shape(
        self, shape: tuple[int | None, ...], resizing: ResizeAndCrop
    ) -> tuple[int | None, ResizeAndCrop]:
        """Checks the resizing against the model's input shape. Returns the channel count and the resizing to use."""
        if self._rank not in (2, 3):
            raise CofError(f"The model's input has shape {shape} per item, which is not an image.")
        channels, height, width = (
            (1, *shape) if self._rank == 2 else shape if self._channels_first else shape[2:] + shape[:2]
        )
        if channels not in (1, 3, None):
            raise CofError(f"The model's input {shape} has {channels} channels; it must have 1 or 3. Check `layout`.")
        if height is None or width is None:
            return channels, resizing
        if resizing.size not in (None, (height, width)):
            raise CofError(f"The model takes {height}x{width} images, but the options say: {resizing}.")
        return channels, resizing if resizing.size else replace(resizing, resize=(height, width))

    def preparer(self, image: RGBImage) -> Preparer:
        resize = self._resizing.preparer(image, grey=self._channels == 1)
        channels = None if self._channels == 1 else slice(None, None, -1 if self._bgr else 1)
        return lambda patch: resize(patch)[..., channels]

    def collate(self, prepared: list[NDArray[Any]]) -> Any:
        batch = self._scaling(np.stack(prepared), self._dtype)
        if self._rank == 2:
            return batch[..., 0]
        if self._channels_first:
            batch = np.ascontiguousarray(batch.transpose(0, 3, 1, 2))
        return batch.reshape(len(batch), -1) if self._rank == 1 else batch

    def __str__(self) -> str:
        colours = "grey" if self._channels == 1 else "BGR" if self._bgr else "RGB"
        order = "no channel axis" if self._rank == 2 else f"channels {'first' if self._channels_first else 'last'}"
        return (
            f"{self._resizing}; {self._scaling}; {colours}, {order}{', flattened' * (self._rank == 1)}, {self._dtype}"
        )


def _channels_first(model: LoadedModel, settings: ClassifierSettings) -> bool:
    if settings.layout:
        return settings.layout == "nchw"
    shape = model.shape
    if shape is not None and len(shape) == 3 and (shape[0] in (1, 3)) != (shape[2] in (1, 3)):
        return shape[0] in (1, 3)
    return model.layout == "nchw"


def _flat_channels(features: int | None, resizing: ResizeAndCrop) -> int | None:
    """The number of channels in a flattened input of `features` numbers, or None if that length is unknown."""
    if resizing.size is None:
        raise CofError(f"The model takes {features} numbers in a row, which hides the image size. Give --size HxW.")
    pixels = math.prod(resizing.size)
    if features not in (None, pixels, 3 * pixels):
        raise CofError(
            f"The model takes {features} numbers, but '{resizing}' gives {pixels} in grey or {3 * pixels} in colour."
        )
    return features and features // pixels
