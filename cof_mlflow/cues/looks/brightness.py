"""The exposure."""

import cv2
import numpy as np

from cof_mlflow.cues.looks.look import Look, percentiles, with_levels
from cof_mlflow.imaging.region import RGBImage

_LIFT = 90  # Grey levels, for black at a strength of 1.


def _measure(image: RGBImage) -> float:
    """The middle and the upper grey levels. The shadows say more about the scene than about the exposure."""
    return float(np.log(percentiles(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 25, 50, 75, 90, 98).mean()))


def _change(image: RGBImage, strength: float) -> RGBImage:
    """A gain. When it brightens, it also lifts the shadows, as a gamma curve or an offset would."""
    return with_levels(image, np.arange(256) * np.exp(strength) + max(0, strength) * np.linspace(_LIFT, 0, 256))


BRIGHTNESS = Look("brightness", "the exposure", "darker", "brighter", _measure, _change, (-1.2, 1.2))
