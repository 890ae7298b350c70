"""How much fine detail there is, which a soft lens or an enlargement loses and a sharpening filter adds."""

import cv2
import numpy as np

from cof_mlflow.cues.looks.look import Look, detail_scale, grey
from cof_mlflow.imaging.region import RGBImage


def _measure(image: RGBImage) -> float:
    """The energy of a fine band of detail over that of a coarse one."""
    plane = grey(image)
    soft, softer, softest = (cv2.GaussianBlur(plane, (0, 0), sigma) for sigma in (0.8, 2, 4))
    return float(np.log((cv2.norm(plane, soft) + 1) / (cv2.norm(softer, softest) + 1)))


def _change(image: RGBImage, strength: float) -> RGBImage:
    """A negative strength shrinks the picture and enlarges it again. A positive one is the amount of an unsharp mask.

    On the scoreboard, a Gaussian blur of the same measure sways models less than their real enlargements do.
    """
    if strength < 0:
        factor = max(2, 1 - 2 * strength) * detail_scale(image)
        size = [max(1, round(side / factor)) for side in image.shape[1::-1]]
        small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        enlarged = cv2.resize(small, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        share = min(1, -2 * strength)  # A slight loss is a part of that by halving.
        return cv2.addWeighted(enlarged, share, image, 1 - share, 0)
    return cv2.addWeighted(image, 1 + strength, cv2.GaussianBlur(image, (0, 0), detail_scale(image)), -strength, 0)


SHARPNESS = Look("sharpness", "blur or sharpness", "softer", "sharper", _measure, _change, (-4, 3), one_way=-1)
