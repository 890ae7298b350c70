"""Gaussian blur, the paper's way to remove a segment."""

import cv2

from cof_mlflow.core.edit_kinds import Blur
from cof_mlflow.core.segment import Edit, RGBImage
from cof_mlflow.edits.frame import FrameEdit

# Models see every image at about the same size, so the blur that they see is the same only if it follows the image.
_SIGMA_PER_SHORTER_SIDE = 0.03
_LARGEST_DIRECT_SIGMA = 24


def blur(kind: Blur) -> Edit:
    def render(image: RGBImage) -> RGBImage:
        height, width = image.shape[:2]
        sigma = kind.sigma or max(1.0, _SIGMA_PER_SHORTER_SIDE * min(height, width))
        if sigma <= _LARGEST_DIRECT_SIGMA:
            return cv2.GaussianBlur(image, (0, 0), sigma)
        # A wide kernel costs seconds on a large photo, and leaves no detail that a smaller copy would lose.
        step = int(sigma / 6)
        small = cv2.resize(image, (max(1, width // step), max(1, height // step)), interpolation=cv2.INTER_AREA)
        return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma / step), (width, height))

    return FrameEdit(render)
