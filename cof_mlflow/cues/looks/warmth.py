"""The colour cast, from blue to orange, as a white balance or a lamp leaves it."""

import numpy as np

from cof_mlflow.cues.looks.look import Look, percentiles, with_levels
from cof_mlflow.imaging.region import RGBImage


def _measure(image: RGBImage) -> float:
    """Red over blue in the highlights, which show the colour of the light more than that of the scene."""
    red, blue = (percentiles(image[..., channel], 90, 98).mean() for channel in (0, 2))
    return float(np.log(red / blue))


def _change(image: RGBImage, strength: float) -> RGBImage:
    return with_levels(image, np.arange(256.0)[:, None] * np.exp([strength, 0, -strength]))


WARMTH = Look("warmth", "a colour cast", "cooler", "warmer", _measure, _change, (-0.4, 0.4))
