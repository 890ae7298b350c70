"""Says where in the pictures a region usually lies, which needs no model."""

from collections.abc import Iterable, Iterator
from itertools import product

import cv2
import numpy as np
from scipy import ndimage

from cof_mlflow.imaging.region import Mask

_GRID, _MOSTLY = 12, 0.6
_EDGE = np.pad(np.zeros((_GRID - 6,) * 2, bool), 3, constant_values=True)


def _places() -> Iterator[tuple[str, Mask]]:
    """The smaller places come first."""
    rows, columns = np.indices((_GRID, _GRID))
    third = _GRID // 3
    sides = {"top": rows < third, "bottom": rows >= 2 * third, "left": columns < third, "right": columns >= 2 * third}
    corners = {
        f"the {one} {other} corner": sides[one] & sides[other]
        for one, other in product(("top", "bottom"), ("left", "right"))
    }
    yield from corners.items()
    yield from ((f"the {name} edge", side) for name, side in sides.items())
    yield "the middle", ~_EDGE
    yield "a corner", np.any(list(corners.values()), axis=0)


def usual_place(masks: Iterable[Mask]) -> str | None:
    """The place that holds most of the masks' pixels, as in `the top edge`, or None if none does."""
    small = [cv2.resize(mask.astype(np.float32), (_GRID, _GRID), interpolation=cv2.INTER_AREA) for mask in masks]
    if not small:
        return None
    heat = np.mean([one / max(one.sum(), 1e-9) for one in small], axis=0)
    # A large place holds much of any region by chance, and so must hold more.
    held = (name for name, place in _places() if heat[place].sum() >= _MOSTLY + (1 - _MOSTLY) * place.mean())
    return next(held, "the border" if heat[ndimage.binary_dilation(~_EDGE)].sum() < 0.15 else None)
