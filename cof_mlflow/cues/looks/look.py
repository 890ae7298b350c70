"""What a look is, and how a picture is moved to another picture's value of it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from cof_mlflow.core.segment import LOOK_PREFIX
from cof_mlflow.imaging.region import RGBImage

Plane: TypeAlias = NDArray[np.float32]
Change: TypeAlias = Callable[[RGBImage, float], RGBImage]

THUMBNAIL_SIDE = 320  # About what a classifier sees. Finer detail is lost before it reaches the model.
_PRECISION = 0.01  # Of the strength, as a share of its range.


def detail_scale(image: RGBImage) -> float:
    """How many of the image's pixels make one pixel of its thumbnail, along a side."""
    return max(1.0, max(image.shape[:2]) / THUMBNAIL_SIDE)


def thumbnail_shape(image: RGBImage) -> tuple[int, ...]:
    return tuple(max(1, round(side / detail_scale(image))) for side in image.shape[:2])


def thumbnail(image: RGBImage) -> RGBImage:
    if detail_scale(image) == 1:
        return image
    return cv2.resize(image, thumbnail_shape(image)[::-1], interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class Look:
    """A statistic of the whole picture, with the change that moves it.

    Attributes:
        name: The label without its prefix.
        in_words: What reports call it.
        low, high: What a picture with a low and a high value is like, as in "these pictures are …".
        measure: The statistic of an excerpt.
        change: Changes a picture of any size. The statistic rises with the strength, and 0 changes nothing.
        strengths: The least and the greatest strength. A look that cannot be removed starts at 0.
        excerpt: The small part or copy of a picture on which the look is measured.
        imitate: For a look that comes in several kinds, gives the change to the kind that a thumbnail has. It also
            takes the seed of any randomness in the change.
        one_way: 1 or -1 if only a rise or only a fall can be made in any picture. Lost detail does not come back.
        returns_from: The least value from which a one-way look can still be raised, as faded colours can.
    """

    name: str
    in_words: str
    low: str
    high: str
    measure: Callable[[RGBImage], float]
    change: Change
    strengths: tuple[float, float]
    excerpt: Callable[[RGBImage], RGBImage] = thumbnail
    imitate: Callable[[RGBImage, int], Change] | None = None
    one_way: int = 0
    returns_from: float = np.inf

    @property
    def label(self) -> str:
        return LOOK_PREFIX + self.name

    def moved(
        self, image: RGBImage, target: float, source: Callable[[], RGBImage] | None = None, seed: int = 0
    ) -> RGBImage:
        """The image with the value `target`, or with the nearest value that the change can reach.

        `source` loads the picture that the value comes from. Only a look that imitates it calls that.
        """
        excerpt = self.excerpt(image)
        change = self.imitate(thumbnail(source()), seed) if self.imitate and source else self.change

        @functools.cache
        def excess(strength: float) -> float:
            return self.measure(change(excerpt, strength) if strength else excerpt) - target

        strength = self.strengths[1 if excess(0) < 0 else 0]
        if excess(0) == 0 or excess(strength) == excess(0):
            return image
        if excess(strength) * excess(0) < 0:
            strength = brentq(excess, 0, strength, xtol=_PRECISION * abs(strength))
        return change(image, strength) if strength else image


def grey(image: RGBImage) -> Plane:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)


def percentiles(channel: NDArray[np.uint8], *ranks: float) -> NDArray[np.float64]:
    """Percentiles of 8-bit values, from their histogram. They run from 1 to 257, so their ratios are finite."""
    counts = cv2.calcHist([channel], [0], None, [256], [0, 256]).ravel()
    return np.interp(ranks, np.append(0, counts.cumsum()) * 100 / channel.size, np.arange(1, 258))


def with_levels(image: RGBImage, levels: NDArray[np.floating]) -> RGBImage:
    """Replaces each value by its entry in `levels`, which has 256 rows and a column for all or for each channel."""
    return cv2.LUT(image, levels.round().clip(0, 255).astype(np.uint8).reshape(1, 256, -1))
