"""Removes a segment by continuing its surroundings inwards.

This uses OpenCV's Navier-Stokes method, because its Telea method drifts by 50 grey levels across a large hole in a
flat picture.
"""

import cv2
import numpy as np
from pydantic import Field

from cof_mlflow._util.errors import EditError
from cof_mlflow._util.hashing import rng_for
from cof_mlflow.core.segment import Context, Edit, Segment
from cof_mlflow.edits import EDITS, EditKind
from cof_mlflow.imaging.region import Mask, RGBImage

# A larger hole is inpainted on a smaller copy. The method takes microseconds per pixel and fills a large hole with
# smooth colour, so the copy loses nothing.
_MAX_HOLE_PIXELS = 100_000


@EDITS.register
class Inpaint(EditKind):
    argument = "radius"
    effect = "paints over a region from its surroundings"
    kind: str = "inpaint"
    radius: float = Field(default=3, gt=0, le=100)  # How far around each point the method looks, in pixels.

    def build(self) -> Edit:
        def edit(image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
            height, width = segment.mask.shape
            hole = segment.mask.astype(np.uint8)
            scale = (_MAX_HOLE_PIXELS / np.count_nonzero(hole)) ** 0.5
            if scale < 1:
                size = (max(1, round(width * scale)), max(1, round(height * scale)))
                image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
                hole = cv2.resize(hole * 255, size, interpolation=cv2.INTER_AREA)
            if hole.all():
                raise EditError("the segment covers the whole image, so there is nothing to inpaint from")
            # OpenCV reads hole pixels that lie on the image's border, which would leak the segment back in.
            around = image.copy()
            around[hole > 0] = cv2.mean(image, (hole == 0).view(np.uint8))[:3]
            return cv2.resize(cv2.inpaint(around, hole, self.radius, cv2.INPAINT_NS), (width, height))

        return edit


def painted_over(image: RGBImage, mask: Mask) -> RGBImage:
    """The image with the mask inpainted. One that is all mask stays as it is."""
    if mask.all():
        return image
    painted = Inpaint(name="inpaint").build()(image, Segment("hole", mask), context=Context("", rng_for()))
    return np.where(mask[..., None], painted, image)
