"""Takes all of a cue out of an image at once.

The test's own edits can miss a cue that the model needs: each covers one segment only, and a blur leaves snow white.
"""

import cv2
import numpy as np

from cof_mlflow.cues.looks.look import with_levels
from cof_mlflow.edits.inpaint import painted_over
from cof_mlflow.imaging.region import Patch, Region, RGBImage

_LEAST_CHANGE = 80  # Of each channel's mean. The negative of mid-grey would be mid-grey.
_CLOUDS = {4: 20, 8: 14, 16: 10, 32: 7}  # For each number of clouds along a side, their spread in grey levels.


def inpainted(image: RGBImage, region: Region) -> Patch:
    """For a small cue. Over a large one, inpainting would smear the subject."""
    return region.patch(image, painted_over(image, region.mask)[region.window])


def as_negative(image: RGBImage, region: Region) -> Patch:
    """Fills the region with its negative, which has the opposite colour and brightness, and the same texture."""
    means, change = _means_and_change(image, region)
    return region.patch(image, with_levels(image[region.window], 2 * means + change - np.arange(256.0)[:, None]))


def as_clouds(image: RGBImage, region: Region, rng: np.random.Generator) -> Patch:
    """Fills the region with soft clouds, which have none of its texture. A flat colour upsets sound models more.

    Each channel's mean moves in the other direction than in the negative, where it has room to.
    """
    means, change = _means_and_change(image, region)
    change = np.where(np.minimum(means, 255 - means) >= _LEAST_CHANGE, -change, change)
    side = 2 * max(_CLOUDS)
    clouds = sum(_smooth(rng.normal(0, levels, (count, count)), (side, side)) for count, levels in _CLOUDS.items())
    colours = (np.asarray(clouds)[..., None] + means + change).clip(0, 255).astype(np.uint8)
    return region.patch(image, _smooth(colours, image.shape[1::-1])[region.window])


def _means_and_change(image: RGBImage, region: Region) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean in the region, and how far the negative's lies from it."""
    means = np.array(cv2.mean(image[region.window], region.inside.view(np.uint8))[:3])
    return means, np.copysign(np.maximum(np.abs(255 - 2 * means), _LEAST_CHANGE), 127.5 - means)


def _smooth(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(values, size, interpolation=cv2.INTER_CUBIC)
