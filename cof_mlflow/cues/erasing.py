"""Takes all of a cue out of an image at once.

The test's own edits can miss a cue that the model needs: each covers one segment only, and a blur leaves snow white.
"""

import cv2
import numpy as np

from cof_mlflow.cues.pasting import fill_holes
from cof_mlflow.edits.inpaint import painted_over
from cof_mlflow.imaging.region import Patch, Region, RGBImage

_COARSE_SIDE, _SOFTNESS = 32, 0.7  # Colours are read from a copy with so many pixels a side, blurred by so many.
_LEAST_FROM_GREY = 40  # The opposite of mid-grey would be mid-grey.
_FROM_GREY = np.arange(256) - 127.5
_OPPOSITE = (127.5 - np.sign(_FROM_GREY) * np.maximum(np.abs(_FROM_GREY), _LEAST_FROM_GREY)).astype(np.uint8)


def inpainted(image: RGBImage, region: Region) -> Patch:
    """For a small cue. Over a large one, inpainting would smear the subject."""
    return region.patch(image, painted_over(image, region.mask)[region.window])


def on_backdrop(image: RGBImage, region: Region) -> Patch:
    """Fills the region with its negative, which has the opposite colour and brightness.

    It keeps some texture, because a smooth backdrop made sound models lose up to 30% of a class.
    """
    own, size = fill_holes(image[region.window], region.inside), region.inside.shape[::-1]
    coarse = _softened(cv2.resize(own, (_COARSE_SIDE, _COARSE_SIDE), interpolation=cv2.INTER_AREA))
    detail = cv2.subtract(own, cv2.resize(coarse, size), dtype=cv2.CV_16S)
    opposite = cv2.resize(_softened(cv2.LUT(coarse, _OPPOSITE)), size)
    return region.patch(image, cv2.subtract(opposite, detail, dtype=cv2.CV_8U))


def _softened(image: RGBImage) -> RGBImage:
    return cv2.GaussianBlur(image, (0, 0), _SOFTNESS)
