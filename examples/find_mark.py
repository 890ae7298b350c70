"""A plug-in segmenter for the planted watermark. Unlike stored masks, it serves held-out and training photos alike."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cof_mlflow import Segment


def segments(image: NDArray[np.uint8]) -> list[Segment]:
    """The magenta plate, if there is one, and the middle of the photo, where the animal usually stands."""
    height, width = image.shape[:2]
    centre, mark = np.zeros((2, height, width), bool)
    centre[height // 5 : -(height // 5), width // 5 : -(width // 5)] = True
    magenta = cv2.inRange(image, (205, 0, 205), (255, 50, 255))
    _, _, boxes, _ = cv2.connectedComponentsWithStats(magenta)
    for left, top, across, down, area in boxes[1:]:
        if area > 0.02 * height * width:
            mark[top : top + down, left : left + across] = True
    return [Segment("centre", centre), Segment("watermark", mark)]
