"""Operations on masks of patches, which have the shape (images, patches)."""

import math

import numpy as np
from scipy import ndimage

from cof_mlflow.imaging.region import Mask

_ADJOINING = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))  # Within one image.


def on_grid(patches: Mask) -> Mask:
    side = math.isqrt(patches.shape[1])
    return patches.reshape(-1, side, side)


def widened(patches: Mask) -> Mask:
    return ndimage.maximum_filter(on_grid(patches), (1, 3, 3)).reshape(patches.shape)


def spread(core: Mask, within: Mask) -> Mask:
    """The core, with the patches of `within` that are connected to it."""
    return ndimage.binary_propagation(on_grid(core), _ADJOINING, on_grid(core | within)).reshape(core.shape)


def count_pieces(patches: Mask) -> int:
    return ndimage.label(on_grid(patches), _ADJOINING)[1]


def coherence(patches: Mask) -> float:
    """The share of the patches' neighbours that are among them. It is low for scattered ones."""
    return float(ndimage.uniform_filter(on_grid(patches).astype(np.float32), (1, 3, 3))[on_grid(patches)].mean())


def steadiness(patches: Mask) -> float:
    """The overlap, as IoU, of the patches with their usual place. It is near 1 for a frame or a banner."""
    held = patches[patches.any(axis=1)]
    usual = held.mean(axis=0) > 0.5
    return float((held & usual).sum() / (held | usual).sum())


def border_patches(patches: int) -> Mask:
    """Which of one image's patches lie on its border."""
    return np.pad(np.zeros((math.isqrt(patches) - 2,) * 2, bool), 1, constant_values=True).ravel()
