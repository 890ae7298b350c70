"""Converts masks to and from COCO's compressed run-length encoding (RLE).

pycocotools visits every pixel of the photo, column by column. So the runs are found here, within the bounding box, and
pycocotools only compresses them. For a 12-megapixel photo that takes 1 ms a mask in place of over 100 ms, which is more
than a ResNet-18 takes for the edited picture.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from cof_mlflow.imaging.region import Mask, Region

# One image's encoded masks, by label and then by segment number.
MasksByLabel: TypeAlias = dict[str, dict[int, dict[str, Any]]]


def encode(mask: Mask | Region) -> dict[str, Any]:
    """Encodes a mask as `{"size": [height, width], "counts": text}`."""
    (height, width), (rows, columns), inside = mask if isinstance(mask, Region) else Region.of(mask)
    edges = np.zeros(0, np.int64)
    if inside.size:
        lines = cv2.copyMakeBorder(cv2.transpose(inside.view(np.uint8)), 0, 0, 1, 1, cv2.BORDER_CONSTANT)
        column, row = np.divmod(np.flatnonzero(lines[:, 1:] != lines[:, :-1]), len(inside) + 1)
        edges, times = np.unique((columns.start + column) * height + rows.start + row, return_counts=True)
        edges = edges[(times == 1) & (edges < height * width)]  # A run may go on into the next column.
    counts = np.diff(edges, prepend=0, append=height * width).tolist()
    compressed = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": compressed["counts"].decode()}


def region(rle: dict[str, Any]) -> Region:
    """Decodes an RLE mask. Raises `ValueError` if the runs do not describe a mask of the stated size."""
    height, width = (int(side) for side in rle["size"])
    runs = _decode_runs(rle["counts"])
    if runs.sum() != height * width or runs.min() < 0:
        raise ValueError("the run lengths do not add up to the image")
    if not runs[1::2].any():
        return Region((height, width), (slice(0, 0), slice(0, 0)), np.zeros((0, 0), bool))
    left, blank = runs[0] // height, runs[-1] // height * (len(runs) % 2)  # Empty columns on either side.
    runs[0] -= left * height
    runs[-1] -= blank * height
    _, (columns, rows), lines = Region.of(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height))
    window = rows, slice(left + columns.start, left + columns.stop)
    return Region((height, width), window, cv2.transpose(lines.view(np.uint8)).view(bool))


def _decode_runs(counts: str | bytes) -> NDArray[np.int64]:
    """Decompresses COCO's `counts` string into run lengths.

    Each character carries five bits of a signed number. From the fourth run on, that number is the difference from the
    run two places earlier.
    """
    bits = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8).astype(np.int64) - 48
    if not len(bits) or bits[-1] & 32:  # The string is empty or truncated.
        return np.zeros(1, np.int64)
    ends = np.flatnonzero(bits & 32 == 0)
    starts = np.append(0, ends[:-1] + 1)
    shifts = 5 * (np.arange(len(bits)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((bits & 31) << shifts, starts) - ((bits[ends] & 16) << (shifts[ends] + 1))
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def area(rle: dict[str, Any]) -> int:
    return int(coco_mask.area(rle))


def union(rles: list[dict[str, Any]]) -> dict[str, Any]:
    return rles[0] if len(rles) == 1 else coco_mask.merge(rles)


def by_image(rows: Iterable[dict[str, Any]]) -> dict[str, MasksByLabel]:
    """Groups rows of the segment table by image. Looking up an image without segments gives an empty entry."""
    masks: dict[str, MasksByLabel] = defaultdict(dict)
    for row in rows:
        masks[row["image_id"]].setdefault(row["label"], {})[row["segment"]] = row["mask"]
    return masks
