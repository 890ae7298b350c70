"""How strong the colours are, down to black and white."""

import cv2

from cof_mlflow.cues.looks.look import Look
from cof_mlflow.imaging.region import RGBImage


def _without_colour(image: RGBImage) -> RGBImage:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _measure(image: RGBImage) -> float:
    """The mean distance from grey, relative to the brightness."""
    return cv2.norm(image, _without_colour(image), cv2.NORM_L1) / (cv2.norm(image, cv2.NORM_L1) + image.size)


def _change(image: RGBImage, strength: float) -> RGBImage:
    return cv2.addWeighted(image, 1 + strength, _without_colour(image), -strength, 0)


SATURATION = Look(
    "saturation",
    "the strength of the colours",
    "greyer",
    "more colourful",
    _measure,
    _change,
    (-1, 2.5),
    one_way=-1,
    returns_from=0.02,
)
