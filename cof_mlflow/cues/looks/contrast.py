"""The range between shadows and highlights, which haze and faded prints lose."""

import cv2
import numpy as np

from cof_mlflow.cues.looks.look import Look, grey, percentiles, with_levels
from cof_mlflow.imaging.region import RGBImage


def _measure(image: RGBImage) -> float:
    """Michelson's contrast, which the exposure does not change, between the extremes and between milder tones."""
    dark, light = percentiles(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 1, 15, 99, 85).reshape(2, 2)
    return float(((light - dark) / (light + dark)).mean())


def _change(image: RGBImage, strength: float) -> RGBImage:
    mean = grey(image).mean()
    return with_levels(image, mean + (np.arange(256) - mean) * np.exp(strength))


CONTRAST = Look("contrast", "haze or contrast", "flatter", "higher in contrast", _measure, _change, (-1.2, 1.0))
