"""Dark corners, as a lens or an eyepiece leaves them."""

import cv2
import numpy as np

from cof_mlflow.cues.looks.look import Look, Plane, grey
from cof_mlflow.imaging.region import RGBImage

_GRID = 32


def _squared_radius(height: int, width: int) -> Plane:
    """0 in the centre of the picture, and 1 in its corners."""
    rows, columns = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in (height, width))
    return (rows[:, None] + columns) / 2


def _measure(image: RGBImage) -> float:
    """The centre's brightness over that of the corners."""
    plane, radius = cv2.resize(grey(image), (_GRID, _GRID), interpolation=cv2.INTER_AREA), _squared_radius(_GRID, _GRID)
    return float(np.log((plane[radius < 0.35].mean() + 1) / (plane[radius > 0.7].mean() + 1)))


def _change(image: RGBImage, strength: float) -> RGBImage:
    radius = _squared_radius(*image.shape[:2])
    gain = (1 - strength * radius).clip(0) if strength > 0 else 1 / (1 + strength * radius)
    return cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


VIGNETTE = Look(
    "vignette", "dark corners", "brighter in the corners", "darker in the corners", _measure, _change, (-0.8, 1.5)
)
