"""Scales pixels to the values that a model expects."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError
from cof_mlflow.classifiers.settings import ClassifierSettings

# Each has the mean and the std that follow it. All but `raw` first scale to 0-1.
SCALINGS = {
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "unit": ([0.0], [1.0]),
    "symmetric": ([0.5], [0.5]),
    "raw": ([0.0], [1.0]),
}


class PixelScaling:
    """Scales 0-255 pixels as `preprocess` says, and then normalises them with `mean` and `std`."""

    def __init__(self, settings: ClassifierSettings) -> None:
        self.name = settings.preprocess or "unit"
        self.divisor = 1 if self.name == "raw" else 255
        self.mean, self.std = settings.mean or SCALINGS[self.name][0], settings.std or SCALINGS[self.name][1]
        self.normalises = (self.mean, self.std) != ([0.0], [1.0])
        if settings.preprocess is None and max(self.mean + self.std) > 1:
            raise CofError(f"mean {self.mean} and std {self.std} are not on the 0-1 scale. Add `preprocess: raw`.")

    @staticmethod
    def is_specified(settings: ClassifierSettings) -> bool:
        return bool(settings.preprocess or settings.mean or settings.std)

    def __call__(self, pixels: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
        float_type: Any = np.float64 if dtype == "float64" else np.float32
        values = pixels.astype(float_type) / float_type(self.divisor)
        if self.normalises:
            values = (values - np.array(self.mean, float_type)) / np.array(self.std, float_type)
        return values.astype(dtype, copy=False)

    def __str__(self) -> str:
        scale = f"{self.name} values (0-{255 // self.divisor}"
        return f"{scale}, then mean {self.mean} and std {self.std})" if self.normalises else f"{scale})"
