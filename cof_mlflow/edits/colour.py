"""Edits of a segment's colour: fill it, turn its hue, or take the colour away."""

import cv2
import numpy as np
from PIL import ImageColor

from cof_mlflow.core.edit_kinds import Fill, Grey, Hue
from cof_mlflow.core.segment import Context, Edit, RGBImage, Segment
from cof_mlflow.edits.frame import FrameEdit


def fill(kind: Fill) -> Edit:
    def with_mean(image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
        return np.full_like(image, image[segment.mask].mean(axis=0).round())

    if kind.colour == "mean":
        return with_mean
    colour = ImageColor.getrgb(kind.colour)[:3]
    return FrameEdit(lambda image: np.full_like(image, colour))


def hue(kind: Hue) -> Edit:
    def render(image: RGBImage) -> RGBImage:
        # In 8 bits OpenCV has only 180 hues, and a turn of 0 would already change pixels.
        hsv = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + kind.degrees) % 360
        return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), alpha=255)

    return FrameEdit(render)


def grey(kind: Grey) -> Edit:
    return FrameEdit(lambda image: cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))
