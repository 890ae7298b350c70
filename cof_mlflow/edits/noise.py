"""Random pixels in place of a segment, or Gaussian noise on top of it."""

import numpy as np

from cof_mlflow.core.edit_kinds import Noise
from cof_mlflow.core.segment import Context, Edit, RGBImage, Segment


def noise(kind: Noise) -> Edit:
    def edit(image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
        pixels = image[segment.mask]
        noisy = image.copy()
        if kind.sigma is None:
            noisy[segment.mask] = context.rng.integers(0, 256, pixels.shape, np.uint8)
        else:
            added = kind.sigma * context.rng.standard_normal(pixels.shape, np.float32)
            noisy[segment.mask] = np.clip(pixels + added, 0, 255).round()
        return noisy

    return edit
