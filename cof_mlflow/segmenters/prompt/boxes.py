"""Picks distinct objects from a detector's hundreds of overlapping boxes."""

from typing import NamedTuple

import cv2
import numpy as np

from cof_mlflow.segmenters.prompt.detector import Detections, Floats

_SAME_OBJECT = 0.3  # The IoU from which two boxes of one word show one object.
_MOST = 40


class Box(NamedTuple):
    word: int
    score: float
    corners: Floats

    @property
    def area(self) -> float:
        return float(np.prod(self.corners[2:] - self.corners[:2]))

    def window(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Every pixel that the box touches."""
        left, top, right, bottom = self.corners * np.tile(shape[1::-1], 2)
        return slice(int(top), int(np.ceil(bottom))), slice(int(left), int(np.ceil(right)))


def distinct_boxes(found: Detections, threshold: float) -> list[Box]:
    """Each box under its best word, the highest score first."""
    words, sizes = found.scores.argmax(axis=1), found.boxes[:, 2:] - found.boxes[:, :2]
    scores = found.scores.max(axis=1) * (sizes > 0).all(axis=1)
    rectangles = np.hstack([found.boxes[:, :2], sizes]).tolist()
    kept = cv2.dnn.NMSBoxesBatched(rectangles, scores.tolist(), words.tolist(), threshold, _SAME_OBJECT)
    return [Box(int(words[index]), float(scores[index]), found.boxes[index]) for index in kept[:_MOST]]
