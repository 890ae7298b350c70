"""Moves a mask elsewhere in its image, to test whether an edit of that size would flip the class anywhere."""

import numpy as np

from cof_mlflow.imaging.region import Region

_TRIES = 8
_COARSE_SIDE = 128  # Overlaps are measured on a copy of the mask with about this many pixels a side.


def moved(region: Region, rng: np.random.Generator) -> Region:
    """The region after whichever of a few random shifts overlaps it least.

    The result wraps around the image's border only if that gives less overlap.
    """
    mask = region.mask
    first, last = np.array([(part.start, part.stop - 1) for part in region.window]).T
    shifts = [*rng.integers(-first, mask.shape - last, (_TRIES, 2)), *rng.integers(0, mask.shape, (_TRIES, 2))]
    step = max(1, min(mask.shape) // _COARSE_SIDE)
    coarse = np.ascontiguousarray(mask[::step, ::step])
    best = min(shifts, key=lambda shift: np.count_nonzero(coarse & np.roll(coarse, shift // step, (0, 1))))
    if (first + best >= 0).all() and (last + best < mask.shape).all():
        rows, columns = (slice(int(start), int(end) + 1) for start, end in zip(first + best, last + best, strict=True))
        return region._replace(window=(rows, columns))
    return Region.of(np.roll(mask, best, (0, 1)))
