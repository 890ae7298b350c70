"""Fills the holes in a region with its own texture, which hides the shape of what stood there."""

import numpy as np

from cof_mlflow.imaging.region import Mask, RGBImage

_SHORTEST_RUN = 0.04  # As a share of the width. Mirrored back and forth, a shorter run would become a stripe.


def with_holes_filled(image: RGBImage, mask: Mask) -> RGBImage:
    """Mirrors the masked pixels of each row into its holes. Rows that have too few are mirrored from other rows.

    Scenery mostly lies in level bands, such as sky, horizon and ground, and this continues them. Mirroring toward the
    middle of a hole would draw rays, in which a model recognises less of the scenery.
    """
    if mask.all():
        return image
    height, width = mask.shape
    usable, columns = _mirrored_columns(mask, _SHORTEST_RUN * width)
    (rows,) = _mirrored_columns(np.isin(np.arange(height), usable)[None], 1)[1]
    mirrored = rows[:, None] * width + columns[np.searchsorted(usable, rows)]
    return image.reshape(-1, 3).take(np.where(mask, np.arange(mask.size).reshape(mask.shape), mirrored), axis=0)


def _mirrored_columns(mask: Mask, shortest: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows with a long enough run of masked pixels, and for each pixel in them the column that it is copied from.

    Two runs share the hole between them in proportion to their lengths, and each is mirrored back and forth.
    """
    width = mask.shape[1]
    rows, edges = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    is_long = lengths >= min(shortest, lengths.max())
    rows, starts, lengths = rows[::2][is_long], edges[::2][is_long], lengths[is_long]
    ends = (starts + lengths)[:-1]
    meetings = ends + (starts[1:] - ends) * lengths[:-1] // (lengths[:-1] + lengths[1:])
    usable, places = np.unique(rows, return_inverse=True)
    reaches = places * width + np.append(np.where(np.diff(rows) == 0, meetings, width), width)
    start, length = (
        np.repeat(values.astype(np.int32), np.diff(reaches, prepend=0)).reshape(-1, width)
        for values in (starts, lengths)
    )
    steps = (np.arange(width, dtype=np.int32) - start) % (2 * length)
    return usable, start + np.minimum(steps, 2 * length - 1 - steps)
