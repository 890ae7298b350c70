"""Takes all of a cue out of an image at once.

The test's own edits can miss a cue that the model needs: each covers one segment only, and a blur leaves snow white.
"""

import cv2
import numpy as np

from cof_mlflow.cues.looks.look import with_levels
from cof_mlflow.edits.inpaint import painted_over
from cof_mlflow.imaging.region import Patch, Region, RGBImage

_LEAST_CHANGE = 80  # Of each channel's mean. The negative of mid-grey would be mid-grey.


def inpainted(image: RGBImage, region: Region) -> Patch:
    """For a small cue. Over a large one, inpainting would smear the subject."""
    return region.patch(image, painted_over(image, region.mask)[region.window])


def on_backdrop(image: RGBImage, region: Region, *, the_other_way: bool = False) -> Patch:
    """Fills the region with its negative, which has the opposite colour and brightness.

    It keeps the texture, because a smooth backdrop made sound models lose up to 30% of a class. With `the_other_way`,
    each channel's mean moves in the other direction, where it has room to.
    """
    own = image[region.window]
    means = np.array(cv2.mean(own, region.inside.view(np.uint8))[:3])
    change = np.copysign(np.maximum(np.abs(255 - 2 * means), _LEAST_CHANGE), 127.5 - means)
    if the_other_way:
        change = np.where(np.minimum(means, 255 - means) >= _LEAST_CHANGE, -change, change)
    return region.patch(image, with_levels(own, 2 * means + change - np.arange(256.0)[:, None]))
