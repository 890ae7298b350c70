"""The pictures and masks behind the page of `cof subject`. Each call is given all the clicks."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, Field
from scipy.optimize import linear_sum_assignment

from cof_mlflow.datasets.dataset import DatasetImage
from cof_mlflow.imaging.region import Mask, RGBImage
from cof_mlflow.report.pictures import fit
from cof_mlflow.segmenters.discover.backbone import LAST, Features
from cof_mlflow.segmenters.discover.concept import Concept, decode_detectors
from cof_mlflow.segmenters.discover.masks import concept_masks
from cof_mlflow.segmenters.pretrained import Floats
from cof_mlflow.segmenters.subject import Subject
from cof_mlflow.segmenters.subject.learning import Click, ClickLearner
from cof_mlflow.segmenters.subject.mask_files import joined_mask
from cof_mlflow.segmenters.subject.masking import GivenMasks, Outliner

_SHOWN, _UNSURE = 8, 0.2
PAGE_SIDE = 448


class PageClick(BaseModel):
    """`x` and `y` are shares of the picture's width and height."""

    image: int = Field(ge=0)
    x: float = Field(ge=0, lt=1)
    y: float = Field(ge=0, lt=1)
    is_subject: bool


class _Opened(NamedTuple):
    picture: RGBImage
    outliner: Outliner
    marks: Mask
    given: Mask | None  # The user's own mask.


class SubjectEditor:
    """An image is known by its place in `items`."""

    def __init__(self, items: list[DatasetImage], features: Features, start: Subject, concepts: list[Concept]) -> None:
        assert start.detector is not None
        self._items, self._features, self._given = items, features, GivenMasks(start)
        self._learner = ClickLearner(features, decode_detectors([start.detector])[:, 0])
        self._marks = [concept for concept in concepts if concept.layer == "mark"]
        self._opened = lru_cache(8 * _SHOWN)(self._open)

    def detector(self, clicks: Sequence[PageClick]) -> Floats:
        side = math.isqrt(self._features.shape[2])
        patches = (Click(one.image, int(one.y * side) * side + int(one.x * side), one.is_subject) for one in clicks)
        return self._learner.detector(list(patches))

    def varied(self) -> list[int]:
        """A typical picture of each of some clusters, so that they differ from each other."""
        from sklearn.cluster import KMeans

        means = self._features[:, LAST].mean(axis=1, dtype=np.float32)
        clusters = KMeans(min(_SHOWN, len(np.unique(means, axis=0))), n_init=3, random_state=0)
        return sorted(linear_sum_assignment(clusters.fit_transform(means))[0].tolist())

    def least_certain(self, clicks: Sequence[PageClick], seen: Sequence[int]) -> list[int]:
        """Those that were `seen` come again only once all others have."""
        scores = self._learner.scores(self.detector(clicks))
        doubt = (np.abs(scores - 0.5) < _UNSURE).mean(axis=1) + (scores.max(axis=1) < 0.5)
        return np.lexsort((-doubt, np.bincount(seen, minlength=len(doubt))))[:_SHOWN].tolist()

    def picture(self, image: int) -> RGBImage:
        return self._opened(image).picture

    def has_given_mask(self, image: int) -> bool:
        return self._opened(image).given is not None

    def mask(self, image: int, detector: Floats) -> Mask:
        _, outliner, marks, given = self._opened(image)
        return outliner(self._features[image], detector) & ~marks if given is None else given

    def _open(self, image: int) -> _Opened:
        picture = self._items[image].load()
        given = self._given(picture, self._items[image].image_id)
        picture = fit(picture, PAGE_SIDE) if max(picture.shape) > PAGE_SIDE else picture
        if given is not None:
            given = cv2.resize(given * np.uint8(255), picture.shape[1::-1], interpolation=cv2.INTER_AREA) > 127
        marks = concept_masks(picture, self._features[image], self._marks)
        covered = joined_mask(marks, [one.label for one in marks], picture.shape[:2])
        return _Opened(picture, Outliner(picture), covered, given)
