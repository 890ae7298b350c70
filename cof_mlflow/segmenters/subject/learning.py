"""Learns where the subject is, as a linear score of each patch's features: from no help, from masks, or from clicks."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.discover.backbone import LAST, Features
from cof_mlflow.segmenters.discover.grid import border_patches
from cof_mlflow.segmenters.discover.whitening import unit
from cof_mlflow.segmenters.pretrained import Floats

_LAST_BLOCK_WEIGHT = 0.6  # The middle block follows an outline better, and the last one knows better what a thing is.
GUESSED_IMAGES, _NEAREST_ON_BORDER = 100, 12
_SURELY_SUBJECT, _SURELY_NOT = 0.12, 0.55  # The shares of a picture's patches that the first guess labels.
_GROWTH_STEPS, _SURE_SCORES = 5, (0.25, 0.6)
_TIGHTENING = 0.12  # A halo of scenery around the subject would hide a shortcut, so a guess errs on the small side.
_GUESS_PENALTY, _MASK_PENALTY = 30, 1
_CLICK_NOISE, _SHARED_BY_CLICKS = 0.2, 0.1


class Click(NamedTuple):
    image: int  # Its place among the features.
    patch: int
    is_subject: bool


def subject_scores(features: Features, detector: Floats) -> Floats:
    """The score of each patch. `features` are one image's, or those of several along a first axis."""
    if len(detector) != 2 * features.shape[-1] + 1:
        raise CofError("The subject was learned with another `backbone`. Show it again.")
    return _rows(features) @ detector[:-1] + detector[-1]


def guess_subject(features: Features, marks: Mask, classes: NDArray[np.intp]) -> Floats:
    """The detector of whatever is least like the pictures' borders. The patches of `marks` never count.

    In a close-up the subject is the border too. So the guess starts from the half of each class's pictures in which
    something stands out most, and then grows over all that resembles what it has.
    """
    features, marks, classes = features[:GUESSED_IMAGES], marks[:GUESSED_IMAGES], classes[:GUESSED_IMAGES]
    last, border = unit(features[:, LAST].astype(np.float32)), border_patches(features.shape[2])
    likeness = np.sort(last @ last[:, border].transpose(0, 2, 1))[..., -_NEAREST_ON_BORDER:].mean(axis=2)
    ranks = np.where(marks, np.inf, likeness).argsort(axis=1).argsort(axis=1) / features.shape[2]
    inside = (ranks < _SURELY_SUBJECT) & ~border
    contrast = likeness[:, border].mean(axis=1) - (likeness * inside).sum(axis=1) / inside.sum(axis=1).clip(1)
    is_clear = contrast >= [np.median(contrast[classes == own]) for own in classes]
    is_known = (inside | border | (ranks > 1 - _SURELY_NOT)) & is_clear[:, None]
    rows = _rows(features)
    for _ in range(1 + _GROWTH_STEPS):
        is_known &= ~marks
        detector = _ridge(rows[is_known], inside[is_known], _GUESS_PENALTY)
        scores = rows @ detector[:-1] + detector[-1]
        inside, is_known = scores > 0.5, (scores < _SURE_SCORES[0]) | (scores > _SURE_SCORES[1])
        if not (inside & is_known & ~marks).any():
            break
    detector[-1] -= _TIGHTENING
    return detector


def learn_subject(features: Features, masks: Iterable[Mask], guess: Floats | None = None) -> Floats:
    """The detector that best gives the share of each patch that lies in its image's mask.

    A `guess` stands in for what the masks do not show. It counts only as far as it agrees with them.
    """
    grid = (math.isqrt(features.shape[2]),) * 2
    shares = [cv2.resize(mask.astype(np.float32), grid, interpolation=cv2.INTER_AREA).ravel() for mask in masks]
    rows, targets = np.concatenate(_rows(features)), np.concatenate(shares)
    if guess is None:
        return _ridge(rows, targets, _MASK_PENALTY)
    guessed = rows @ guess[:-1] + guess[-1]
    agreement = _ridge(guessed[:, None], targets, _MASK_PENALTY)[0].clip(0, 1)
    return agreement * guess + _ridge(rows, targets - agreement * guessed, _MASK_PENALTY)


class ClickLearner:
    """Corrects a detector by clicks, as a Gaussian process would: each click moves the patches that resemble it."""

    def __init__(self, features: Features, start: Floats) -> None:
        self._rows, self._start = _rows(features), start
        self._mean = self._rows.mean(axis=(0, 1))
        self._variance = float(self._rows.var(axis=(0, 1)).sum()) + 1e-9

    def scores(self, detector: Floats) -> Floats:
        return self._rows @ detector[:-1] + detector[-1]

    def detector(self, clicks: Sequence[Click]) -> Floats:
        if not clicks:
            return self._start
        images, patches, wanted = map(np.array, zip(*clicks, strict=True))
        errors = wanted - (self._rows[images, patches] @ self._start[:-1] + self._start[-1])
        centred = self._rows[images, patches] - self._mean
        kernel = centred @ centred.T / self._variance + _SHARED_BY_CLICKS
        parts = np.linalg.solve(kernel + _CLICK_NOISE * np.eye(len(clicks)), errors)
        weights = centred.T @ parts / self._variance
        bias = _SHARED_BY_CLICKS * parts.sum() - self._mean @ weights
        return self._start + np.append(weights, bias).astype(np.float32)


def _rows(features: Features) -> Floats:
    """Both blocks' features side by side, with a length near 1."""
    middle, last = np.moveaxis(features.astype(np.float32), -3, 0)
    return np.concatenate([middle, _LAST_BLOCK_WEIGHT * last], axis=-1) / np.float32(math.sqrt(features.shape[-1]))


def _ridge(rows: Floats, targets: NDArray[Any], penalty: float) -> Floats:
    from sklearn.linear_model import Ridge  # Importing scikit-learn takes a second.

    model = Ridge(penalty).fit(rows, targets.astype(np.float32))
    return np.append(model.coef_, model.intercept_).astype(np.float32)
