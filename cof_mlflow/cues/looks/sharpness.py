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
    """A negative strength is the sigma of a blur, and a positive one the amount of an unsharp mask."""
    if strength < 0:
        return cv2.GaussianBlur(image, (0, 0), -strength * detail_scale(image))
    return cv2.addWeighted(image, 1 + strength, cv2.GaussianBlur(image, (0, 0), detail_scale(image)), -strength, 0)


SHARPNESS = Look("sharpness", "blur or sharpness", "softer", "sharper", _measure, _change, (-4, 3), one_way=-1)
