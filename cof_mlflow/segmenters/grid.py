"""Equal cells named by their place, for shortcuts that always sit in one spot."""

import itertools

import numpy as np

from cof_mlflow.core.region import POSITIONS
from cof_mlflow.core.segment import Context, RGBImage, Segment, Segmenter
from cof_mlflow.core.segmenter_kinds import Grid

_NAMES = {1: ("whole image",), 2: ("top left", "top right", "bottom left", "bottom right"), 3: POSITIONS}


def grid(kind: Grid) -> Segmenter:
    cells = list(itertools.product(range(kind.cells), repeat=2))
    labels = _NAMES.get(kind.cells) or [f"row {row + 1} column {column + 1}" for row, column in cells]

    def segment(image: RGBImage, *, context: Context) -> list[Segment]:
        ys, xs = (np.arange(kind.cells + 1) * side // kind.cells for side in image.shape[:2])
        segments = []
        for label, (row, column) in zip(labels, cells, strict=True):
            mask = np.zeros(image.shape[:2], bool)
            mask[ys[row] : ys[row + 1], xs[column] : xs[column + 1]] = True
            segments.append(Segment(label, mask))
        return segments

    return segment
