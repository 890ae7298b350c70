"""Streams the balanced pictures as batches for the model. None of them is kept."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import EditError, ImageError
from cof_mlflow._util.hashing import digest, rng_for
from cof_mlflow.balancing.balance import Balancer
from cof_mlflow.balancing.sources import TrainingImage, by_class
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.repairing.trainer import Batch, Floats

_ASIDE_SHARE, _MOST_ASIDE = 0.2, 200
_IMAGES_PER_BATCH = 16
_MOST_SHIFT = 0.08  # Of each side.
_LIGHT = {
    "look-warmth": (-0.15, 0.15),
    "look-brightness": (-0.5, 0.2),
    "look-contrast": (-0.4, 0.2),
    "look-saturation": (-0.6, 0.5),
}


class _Pairing(NamedTuple):
    """What an image's two pictures are, and how the training treats them."""

    second_is_photo: bool  # A model that sees only edited pictures forgets real photos.
    weights: tuple[float, float] = (1, 1)
    pair_weight: float = 1
    zooms: tuple[float, float] | None = None  # The least and the most, where the pictures are varied.
    steps_factor: int = 1  # How many times as many steps a stage with varied pictures takes.


_BOTH_BALANCED = _Pairing(False)  # With a mark or a look that can be undone, one of the two is nearly the photo anyway.
_BESIDE_PHOTO = _Pairing(True)
# A cut-out subject says less than its photo. A model that must answer both quite alike gets worse on real photos.
# Its size would tell its class too, and it takes longer to learn without any of its surroundings.
_CUT_OUT = _Pairing(True, pair_weight=0.2, zooms=(0.7, 1.3), steps_factor=2)
# Photos without grain or blur are mostly of one class, and would teach the shortcut again. So the model learns the
# class from the other picture alone, and must answer the photo in the same way.
_DEGRADED = _Pairing(True, weights=(2, 0))


def _pairing(balancer: Balancer) -> _Pairing:
    if any(look.is_one_way for look in balancer.looks):
        return _DEGRADED
    if all(cue.label != SURROUNDINGS for cue in balancer.regions):
        return _BOTH_BALANCED
    has_other_cues = len(balancer.regions) > 1 or balancer.looks or balancer.probes or balancer.conditions
    return _BESIDE_PHOTO if has_other_cues else _CUT_OUT


class Pictures:
    """Some training images are set aside, so that every choice is made on images that were not trained on.

    Attributes:
        training: The images to train on.
        aside: The others. Each class with several images has its share of them.
    """

    def __init__(self, balancer: Balancer, classifier: Classifier, class_ids: Mapping[str, int], seed: int) -> None:
        self.balancer, self._classifier, self._class_ids, self._seed = balancer, classifier, class_ids, seed
        share = min(_ASIDE_SHARE, _MOST_ASIDE / len(balancer.sources))
        self.training: list[TrainingImage] = []
        self.aside: list[TrainingImage] = []
        for members in by_class(sorted(balancer.sources, key=lambda one: digest(seed, one.image_id))).values():
            count = min(math.ceil(share * len(members)), len(members) - 1)
            self.aside += members[:count]
            self.training += members[count:]
        self._pairing = _pairing(balancer)
        self._class_sizes = Counter(source.item.true_class for source in self.training)

    @property
    def steps_factor(self) -> int:
        return self._pairing.steps_factor

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(len(self.training) / _IMAGES_PER_BATCH)

    def epoch(self, number: int, width: int, *, is_varied: bool = False) -> Iterator[list[Batch]]:
        """The pairs of some images at a time, as a batch for each shape. Each epoch has new donors."""
        order = rng_for(self._seed, "epoch", number).permutation(len(self.training))
        for indices in np.array_split(order, self.batches_per_epoch):
            pairs = [pair for index in indices if (pair := self._pair(self.training[index], number, is_varied))]
            pairs.sort(key=lambda pair: pair[1][0].shape)
            yield [self._batch(list(alike), width) for _, alike in groupby(pairs, lambda pair: pair[1][0].shape)]

    def prepared(self, picture: RGBImage) -> NDArray[Any]:
        return self._classifier.preparer(picture)(None)

    def collate(self, prepared: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.asarray(self._classifier.collate(list(prepared)))

    def classes_of(self, source: TrainingImage) -> NDArray[np.bool_]:
        """Whether the image has each of the model's classes."""
        names = source.item.classes
        return np.isin(np.arange(self._classifier.class_count), [self._class_ids[name] for name in names])

    def _pair(
        self, source: TrainingImage, variant: int, is_varied: bool
    ) -> tuple[TrainingImage, list[NDArray[Any]]] | None:
        try:
            image, rng = source.item.load(), rng_for(self._seed, source.image_id, "unedited", variant)
            is_beside_photo = self._pairing.second_is_photo
            balanced = partial(self.balancer.picture, source, image, variant=variant, is_beside_photo=is_beside_photo)
            if is_beside_photo:
                pair = balanced(int(rng.integers(2))).pixels, image
            else:
                pair = balanced(0).pixels, balanced(1).pixels
            return source, list(map(self.prepared, self._varied(pair, rng) if is_varied else pair))
        except (EditError, ImageError):
            return None

    def _varied(self, pair: Iterable[RGBImage], rng: np.random.Generator) -> Iterator[RGBImage]:
        """Both pictures are moved alike, and each gets its own slight change of light.

        If some look is expected to tell the classes apart, the light stays.
        """
        shift = rng.uniform(-_MOST_SHIFT, _MOST_SHIFT, 2)
        zoom = np.exp(rng.uniform(*np.log(self._pairing.zooms))) if self._pairing.zooms else 1
        for picture in pair:
            size = picture.shape[1::-1]
            matrix = np.column_stack([zoom * np.eye(2), np.round((shift + (1 - zoom) / 2) * size)])
            picture = cv2.warpAffine(picture, matrix, size, borderMode=cv2.BORDER_REFLECT)
            for label, strengths in _LIGHT.items() if LOOKS.keys().isdisjoint(self.balancer.expected) else ():
                picture = LOOKS[label].change(picture, rng.uniform(*strengths))
            yield picture

    def _batch(self, pairs: list[tuple[TrainingImage, list[NDArray[Any]]]], width: int) -> Batch:
        """A model with one output for two classes has only the second class's column."""
        targets = np.array([self.classes_of(source)[-width:] for source, _ in pairs], np.float32)
        weights: Floats = np.array([self._weight(source) for source, _ in pairs], np.float32)
        inputs = self.collate([picture for _, pair in pairs for picture in pair])
        of_pictures = np.outer(weights, self._pairing.weights).astype(np.float32).ravel()
        return Batch(inputs, targets.repeat(2, axis=0), of_pictures, self._pairing.pair_weight * weights.repeat(2))

    def _weight(self, source: TrainingImage) -> float:
        if self._classifier.threshold is not None:  # Most combinations of a multi-label model's classes are rare.
            return 1
        return len(self.training) / len(self._class_sizes) / self._class_sizes[source.item.true_class]
