"""The blocks that strong JPEG compression leaves. They can be added, but not removed."""

import cv2
import numpy as np

from cof_mlflow.cues.looks.look import Look, grey
from cof_mlflow.imaging.region import RGBImage

_BLOCK, _EXCERPT_SIDE = 8, 320
_EDGE = 24  # A larger step in grey levels is an edge in the scene.
_MAX_JPEG_SIDE = 65_500


def _excerpt(image: RGBImage) -> RGBImage:
    """The middle of the picture at its own size and on its own grid, because resizing would destroy the blocks."""
    top, left = (max(0, side - _EXCERPT_SIDE) // (4 * _BLOCK) * 2 * _BLOCK for side in image.shape[:2])
    return np.ascontiguousarray(image[top : top + _EXCERPT_SIDE, left : left + _EXCERPT_SIDE])


def _measure(image: RGBImage) -> float:
    """The steps between neighbouring pixels across the borders of the blocks, over all such steps."""
    plane, ratios = grey(image), [0.0]
    for lines in (plane, plane.T):
        if len(lines) > 2 * _BLOCK:
            steps = np.abs(np.diff(lines, axis=0)).clip(max=_EDGE).mean(axis=1) + 0.1
            ratios.append(np.log(steps[_BLOCK - 1 :: _BLOCK].mean() / steps.mean()))
    return float(sum(ratios) / 2)


def _change(image: RGBImage, strength: float) -> RGBImage:
    """The JPEG quality falls from 100 at strength 0 to 2 at strength 4."""
    if max(image.shape) > _MAX_JPEG_SIDE:
        return image
    quality = [cv2.IMWRITE_JPEG_QUALITY, round(100 * np.exp(-strength))]
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


COMPRESSION = Look(
    "compression", "JPEG blocks", "less compressed", "more compressed", _measure, _change, (0, 4), _excerpt, one_way=1
)
