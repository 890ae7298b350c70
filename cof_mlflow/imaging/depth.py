"""Scales pixels of over 8 bits down to 8, where Pillow would clip them."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import ImageError

Window: TypeAlias = tuple[float, float]  # The stored values that become 0 and 255.
_MOST_BITS_IN_SIXTEEN = 14


def to_eight_bits(values: np.ndarray, window: Window | None) -> NDArray[np.uint8]:
    """Without a window, the scale is the format's range and not this image's, so that images stay comparable."""
    if not np.isfinite(values).all():
        raise ImageError("some of its pixels are NaN or infinite")
    low, high = window or (0, 1 if values.dtype.kind == "f" else 65_535)
    if window is None and not (values.min() >= low and values.max() <= high):
        raise ImageError(
            f"its values run from {values.min():g} to {values.max():g}. Give the values that should become black and "
            "white, as --window=LOW,HIGH or `window: [low, high]` in the test file"
        )
    if window is None and values.dtype.kind != "f":
        check_depth(values)
    return ((values - np.float32(low)) * np.float32(255 / (high - low))).clip(0, 255).round().astype(np.uint8)


def check_depth(values: np.ndarray) -> None:
    """Cameras and scanners store 8 to 14 bits in 16 or 32. Read as 16 bits, such pictures are nearly black."""
    highest = int(np.percentile(values, 99.9, method="lower"))  # A few pixels may be hot.
    if highest and (bits := max(8, highest.bit_length())) <= _MOST_BITS_IN_SIXTEEN:
        top = 2 ** (bits := bits + bits % 2) - 1
        raise ImageError(
            f"nearly all its values are within {highest:,}, so it seems to hold {bits} bits. Read as 16 bits, it is "
            f"nearly black. Give the values that should become black and white: --window 0,{top}, or "
            f"`window: [0, {top}]` in the test file. For dark 16-bit pictures, give 0,65535"
        )
