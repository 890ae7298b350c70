"""The paper's hard-coded rule: the background is every pixel of the most common colour."""

import numpy as np

from cof_mlflow.core.segment import Context, RGBImage, Segment, Segmenter
from cof_mlflow.core.segmenter_kinds import Background


def background(kind: Background) -> Segmenter:
    def segment(image: RGBImage, *, context: Context) -> list[Segment]:
        packed = image @ np.array([1 << 16, 1 << 8, 1], np.int32)
        colours, counts = np.unique(packed, return_counts=True)
        colour = np.array([(colours[counts.argmax()] >> shift) & 255 for shift in (16, 8, 0)], np.int16)
        return [Segment("background", (np.abs(image - colour) <= kind.tolerance).all(axis=2))]

    return segment
