"""The resize and crop between an image and a model's input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from cof_mlflow.imaging.region import Patch, RGBImage
from cof_mlflow.imaging.resizing import Interpolation, Resizer

Size: TypeAlias = tuple[int, int]  # (height, width)
# A function that prepares one image for the model, given the patch of an edit or None for the original.
Preparer: TypeAlias = Callable[[Patch | None], NDArray[Any]]


def as_size(size: int | Size) -> Size:
    return (size, size) if isinstance(size, int) else size


@dataclass(frozen=True)
class ResizeAndCrop:
    """Stretches an image to `resize`, then cuts `crop` out of its centre.

    If `crop` is set and `resize` is one number, that number is the shorter side and the aspect ratio is kept.
    """

    resize: int | Size | None
    crop: int | Size | None
    interpolation: Interpolation = "antialias"

    @property
    def size(self) -> Size | None:
        """The (height, width) of the result, or None if each image keeps its own size."""
        final = self.crop or self.resize
        return None if final is None else as_size(final)

    def preparer(self, image: RGBImage, *, grey: bool = False) -> Preparer:
        height, width = self.resized_shape(*image.shape[:2])
        resize = Resizer(image, height, width, grey=grey, interpolation=self.interpolation)
        if self.crop is None:
            return resize
        crop_height, crop_width = as_size(self.crop)
        top, left = round((height - crop_height) / 2), round((width - crop_width) / 2)
        return lambda patch: resize(patch)[top : top + crop_height, left : left + crop_width]

    def resized_shape(self, height: int, width: int) -> Size:
        if self.crop is None or isinstance(self.resize, tuple):
            return (height, width) if self.resize is None else as_size(self.resize)
        target, shorter = self.resize or max(as_size(self.crop)), min(height, width)
        return target * height // shorter, target * width // shorter

    def __str__(self) -> str:
        if self.size is None:
            return "each image at its own size"
        final = "{}x{}".format(*self.size) + f" ({self.interpolation})" * (self.interpolation != "antialias")
        if self.crop is None:
            return f"stretch to {final}"
        if isinstance(self.resize, tuple):
            return "stretch to {}x{}, ".format(*self.resize) + f"centre crop {final}"
        return f"shorter side to {self.resize or max(self.size)}, centre crop {final}"
