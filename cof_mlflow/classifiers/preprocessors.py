"""Chooses how a picture becomes a model's input. Preprocessing follows the edit, so a black fill arrives as black."""

from typing import Any, Protocol

from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.picture_preprocessors import FilePreprocessor, PicturePreprocessor
from cof_mlflow.classifiers.pixel_scaling import PixelScaling
from cof_mlflow.classifiers.resize_and_crop import Preparer, ResizeAndCrop, as_size
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.classifiers.tensor_preprocessor import TensorPreprocessor
from cof_mlflow.classifiers.transformers_preprocessor import TransformersPreprocessor
from cof_mlflow.imaging.region import RGBImage


class Preprocessor(Protocol):
    """Turns pictures into a model's input. Its `str()` describes the steps to users."""

    def preparer(self, image: RGBImage) -> Preparer:
        """A function that prepares this image or an edit of it. It resizes at once, so no batch holds large photos."""

    def collate(self, prepared: list[NDArray[Any]]) -> Any:
        """Builds one batch from prepared pictures of the same shape."""


def choose_preprocessor(model: LoadedModel, settings: ClassifierSettings, form: str = "tensor") -> Preprocessor:
    resizing = ResizeAndCrop(settings.resize, settings.crop, settings.interpolation or model.interpolation)
    if settings.resize and settings.crop:
        resized, crop = as_size(settings.resize), as_size(settings.crop)
        if crop[0] > resized[0] or crop[1] > resized[1]:
            raise CofError(f"`crop` {crop} is larger than `resize` {resized}. Resize first, then crop a part of that.")
    if model.processor is not None:
        return TransformersPreprocessor(model, resizing, settings)
    if form == "tensor" or (form == "pictures" and PixelScaling.is_specified(settings)):
        return TensorPreprocessor(model, resizing, settings)
    if PixelScaling.is_specified(settings):
        raise CofError("The model takes image files and scales them itself. Leave out --preprocess, `mean` and `std`.")
    return PicturePreprocessor(resizing) if form == "pictures" else FilePreprocessor(resizing, form)
