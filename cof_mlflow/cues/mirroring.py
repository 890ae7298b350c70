"""Fills the holes in a region with its own texture, which hides the shape of what stood there."""

import numpy as np

from cof_mlflow.imaging.region import Mask, RGBImage


def with_holes_filled(image: RGBImage, mask: Mask) -> RGBImage:
    """Mirrors the masked pixels into the holes, along each pixel's row or its column, whichever has them nearer.

    So level things such as a horizon continue into a hole, and so do upright ones such as a post. No texture is
    stretched, since a model recognises less of stretched scenery.
    """
    if mask.all():
        return image
    columns, sideways = _mirrored(mask)
    rows, upright = (values.T for values in _mirrored(mask.T))
    own_rows, own_columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
    rows, columns = np.where(sideways <= upright, own_rows, rows), np.where(sideways <= upright, columns, own_columns)
    filled = image.reshape(-1, 3).take(rows * mask.shape[1] + columns, axis=0)
    # A pixel with none in its row or its column is filled from those that have just been filled.
    return with_holes_filled(filled, np.logical_or.outer(mask.any(axis=1), mask.any(axis=0)))


def _mirrored(mask: Mask) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the column of its row to copy, and its distance from the run of masked pixels that has that.

    Two runs share the hole between them in proportion to their lengths, and each is mirrored back and forth. In a row
    without masked pixels, the distance is larger than any other.
    """
    width, has_runs = mask.shape[1], mask.any(axis=1)
    rows, edges = np.nonzero(np.diff(mask[has_runs], axis=1, prepend=False, append=False))
    rows, starts, ends = rows[::2], edges[::2], edges[1::2]
    lengths = ends - starts
    meetings = ends[:-1] + (starts[1:] - ends[:-1]) * lengths[:-1] // (lengths[:-1] + lengths[1:])
    reaches = rows * width + np.append(np.where(np.diff(rows) == 0, meetings, width), width)
    start, length = (
        np.repeat(values.astype(np.int32), np.diff(reaches, prepend=0)).reshape(-1, width)
        for values in (starts, lengths)
    )
    offsets = np.arange(width, dtype=np.int32) - start
    steps = offsets % (2 * length)
    columns, distances = np.zeros(mask.shape, np.int32), np.full(mask.shape, max(mask.shape), np.int32)
    columns[has_runs] = start + np.minimum(steps, 2 * length - 1 - steps)
    distances[has_runs] = np.maximum(-offsets, offsets - length + 1).clip(0)
    return columns, distances
