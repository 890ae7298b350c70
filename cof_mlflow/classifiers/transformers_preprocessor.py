"""The preprocessor for a transformers model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.pixel_scaling import PixelScaling
from cof_mlflow.classifiers.resize_and_crop import Preparer, ResizeAndCrop
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.imaging.region import RGBImage


class TransformersPreprocessor:
    """Uses the model's own image processor, except for any size or pixel scaling that the user specifies."""

    def __init__(self, model: LoadedModel, resizing: ResizeAndCrop, settings: ClassifierSettings) -> None:
        assert model.processor is not None
        self._processor, self._name = model.processor, model.processor_name
        self._resizing = resizing
        self._scaling = PixelScaling(settings) if PixelScaling.is_specified(settings) else None
        self._overrides: dict[str, Any] = {}
        if resizing.size:
            self._overrides |= {"do_resize": False, "do_center_crop": False}
        elif settings.interpolation:
            raise CofError("The model's own processor resizes its images. To use `interpolation`, give --size too.")
        if self._scaling:
            self._overrides |= {"do_rescale": False, "do_normalize": False}
        if self._overrides and self._name.startswith("TimmWrapper"):
            raise CofError("A timm model's processor cannot be overridden. Leave out --preprocess and --size.")
        self._copy = None if self._overrides else model.processor_copy

    def preparer(self, image: RGBImage) -> Preparer:
        if self._copy:
            return self._copy.preparer(image)
        resize = self._resizing.preparer(image)
        return lambda patch: self._process(resize(patch))

    def _process(self, picture: RGBImage) -> NDArray[Any]:
        pixels = self._processor(picture, self._overrides)
        return self._scaling(pixels.transpose(1, 2, 0), "float32").transpose(2, 0, 1) if self._scaling else pixels

    def collate(self, prepared: list[NDArray[Any]]) -> Any:
        return np.stack(prepared)

    def __str__(self) -> str:
        stated = [str(part) for part in (self._resizing.size and self._resizing, self._scaling) if part]
        return f"its own {self._name}" + (f", except: {'; '.join(stated)}" if stated else "")
