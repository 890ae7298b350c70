"""Grain, as a small sensor or a dim room leaves it. It can be added, but not removed."""

import functools

import cv2
import numpy as np
from numpy.typing import NDArray

from cof_mlflow.cues.looks.look import Change, Look, grey, thumbnail_shape
from cof_mlflow.imaging.region import RGBImage

_BLOCK, _COLOUR_SCALE = 8, 4
_HIGH_PASS = np.outer([1, -2, 1], [1, -2, 1]) / 6  # It gives white noise back at its own size, and edges hardly at all.
_LUMA, _GREY_GRAIN, _MAX_COLOUR_VARIANCE = np.array([0.299, 0.587, 0.114]), np.full((3, 3), 3**-0.5), 6
_CLIPPED = 8  # Blocks within this many levels of black or white have lost their noise.


def _flat_blocks(image: RGBImage) -> NDArray[np.float32]:
    """The fine residue in the flattest tenth of the picture, where texture adds least to it, as (pixels, 3)."""
    rows, columns = (side // _BLOCK for side in image.shape[:2])
    if not rows * columns:
        return np.zeros((1, 3), np.float32)
    image = image[: rows * _BLOCK, : columns * _BLOCK]
    residue = cv2.filter2D(image, cv2.CV_32F, _HIGH_PASS)
    roughness, level = (
        cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_AREA)
        for plane in (np.abs(cv2.cvtColor(residue, cv2.COLOR_RGB2GRAY)), grey(image))
    )
    usable = (level > _CLIPPED) & (level < 255 - _CLIPPED)
    flattest = np.argsort(np.where(usable, roughness, np.inf), axis=None, kind="stable")[: max(1, usable.sum() // 10)]
    return residue.reshape(rows, _BLOCK, columns, _BLOCK, 3)[flattest // columns, :, flattest % columns].reshape(-1, 3)


def _measure(image: RGBImage) -> float:
    """The noise in brightness, in grey levels."""
    return float(np.abs(_flat_blocks(image) @ _LUMA).mean())


@functools.lru_cache(maxsize=4)
def _grain(shape: tuple[int, ...], seed: int) -> NDArray[np.float32]:
    """A trial and its control get the same grain, so they differ only in its strength."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _change(image: RGBImage, strength: float, colours: NDArray[np.float64] = _GREY_GRAIN, seed: int = 0) -> RGBImage:
    """The grain has the size of a thumbnail's pixels, or shrinking a large photo for the model would remove it."""
    grain = cv2.transform(_grain((*thumbnail_shape(image), 3), seed), colours)
    grain = cv2.resize(grain, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.addWeighted(image, 1, grain, strength, 0, dtype=cv2.CV_8U)


def _imitate(source: RGBImage, seed: int) -> Change:
    """Grain that is as coloured as the source's. A model that has learned grey grain ignores coloured grain.

    JPEG drops fine differences of colour and keeps those of brightness. So the colours are read at a quarter of the
    size, where averaging has left a quarter of the noise.
    """
    size = [max(1, side // _COLOUR_SCALE) for side in source.shape[1::-1]]
    residue = _flat_blocks(cv2.resize(source, size, interpolation=cv2.INTER_AREA)).astype(float)
    colour = _COLOUR_SCALE * (residue - (residue @ _LUMA)[:, None])
    grey_variance = np.mean((_flat_blocks(source) @ _LUMA) ** 2) + 0.01
    variances, axes = np.linalg.eigh(1 + colour.T @ colour / len(colour) / grey_variance)
    return functools.partial(
        _change, colours=(axes * np.sqrt(variances.clip(0, _MAX_COLOUR_VARIANCE))) @ axes.T, seed=seed
    )


NOISE = Look("noise", "grain", "cleaner", "grainier", _measure, _change, (0, 50), imitate=_imitate, one_way=1)
