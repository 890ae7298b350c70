"""Lifts a mark off the photo that it lies on, so that it can be put on another one without that photo.

Even a close mask holds some of the photo: between letters, inside a ring, and behind a translucent part. Where that is
the donor's subject, pasting it sways a sound model.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cof_mlflow.edits.inpaint import painted_over
from cof_mlflow.imaging.region import Mask, Patch, Region, RGBImage
from cof_mlflow.segmenters.discover.colours import levels

# A pixel that differs this little from the photo behind it is clear, and one that differs this much is opaque.
_CLEAR, _OPAQUE = 30, 70
_SMOOTHING = 1 / 320  # As a share of the picture's shorter side.
_LEAST_FOUND = 0.75
_HIDES = 0.3  # The opacity from which the mark hides the photo.
_LEAST_ROOM = 40  # In grey levels. Nearer to white or black, the photo's own grain would be taken for a thick veil.
_TEXTURE = 1 / 100  # The size of the finest detail that inpainting loses, as a share of the picture's shorter side.


class LiftedMark(NamedTuple):
    """Each array has the size of the mark's window."""

    opacity: NDArray[np.float32]
    added: NDArray[np.float32]  # To what is left of the photo.

    def onto(self, image: RGBImage, region: Region) -> Patch:
        """`region` is the mark's, at the size of the image."""
        opacity, added = (_resized(plane, region) for plane in self)
        return region.patch(image, _as_pixels((1 - opacity) * image[region.window] + added))

    def hidden_in(self, image: RGBImage, region: Region) -> Patch:
        """The control: all that the mark would hide is painted over, and the mark is not shown."""
        opacity, hole = _resized(self.opacity, region), np.zeros(region.shape, bool)
        hole[region.window] = opacity[..., 0] > _HIDES
        painted = _painted_with_texture(image, hole) if hole.any() else image
        return region.patch(image, _as_pixels((1 - opacity) * image[region.window] + opacity * painted[region.window]))


def lift(image: RGBImage, region: Region, opaque_colours: Mask) -> LiftedMark:
    """The photo behind the mark is guessed by inpainting. A faint part is kept too, as a white or black veil.

    So pale lettering from a pale photo stands out on a dark one, as it would if it had been put there.
    A pixel in one of the mark's `opaque_colours` is kept as it is, however like the guess it may be.
    """
    own = image[region.window].astype(np.float32)
    difference = own - (behind := painted_over(image, region.mask)[region.window])
    is_marks = opaque_colours[levels(image[region.window])] & region.inside
    contrast = np.maximum(np.abs(difference).max(axis=2), is_marks * np.float32(_CLEAR + _OPAQUE))
    contrast = cv2.GaussianBlur(contrast, (0, 0), _SMOOTHING * min(region.shape))
    lighter, grey = difference.mean(axis=2), behind.mean(axis=2)
    veil = np.abs(lighter) / np.maximum(np.where(lighter > 0, 255 - grey, grey), _LEAST_ROOM)
    opacity = np.maximum(np.interp(contrast, [_CLEAR, _OPAQUE], [0, 1]), veil).astype(np.float32)[..., None]
    return LiftedMark(opacity, own - (1 - opacity) * behind)


def can_be_lifted(
    copies: Iterable[tuple[RGBImage, Mask]],
    opaque_colours: Mask,
    unmarked: Iterable[RGBImage],
    has_mark: Callable[[RGBImage], bool],
) -> bool:
    """Whether lifted copies are recognised nearly as often as pasted ones, while their controls are not.

    They are not if the mark is a lack of detail, such as a blurred patch. All the pictures have one size.
    """
    found = np.zeros(3)
    for (picture, mask), recipient in zip(copies, unmarked, strict=False):
        mark = lift(picture, region := Region.of(mask), opaque_colours)
        pasted = region.patch(recipient, picture[region.window])
        patches = pasted, mark.onto(recipient, region), mark.hidden_in(recipient, region)
        found += [has_mark(patch.onto(recipient)) for patch in patches]
    when_pasted, when_lifted, in_controls = found
    return bool(when_lifted - in_controls > _LEAST_FOUND * when_pasted > 0)


def _painted_with_texture(image: RGBImage, hole: Mask) -> NDArray[np.float32]:
    """An inpainted hole is smooth, and so is like a flat sticker. The texture around it is mirrored into it."""
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)[:, hole]
    painted = painted_over(image, hole).astype(np.float32)
    texture = painted - cv2.GaussianBlur(painted, (0, 0), _TEXTURE * min(hole.shape))
    mirrored = (2 * nearest.T - np.argwhere(hole)).clip(0, np.subtract(hole.shape, 1))
    painted[hole] += texture[*mirrored.T]
    return painted


def _resized(plane: NDArray[np.float32], region: Region) -> NDArray[np.float32]:
    return np.atleast_3d(cv2.resize(plane, region.inside.shape[::-1], interpolation=cv2.INTER_AREA))


def _as_pixels(values: NDArray[np.floating]) -> RGBImage:
    return values.round().clip(0, 255).astype(np.uint8)
