"""Measures a model on the training images that were set aside: each cue's sway, and the accuracy."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError, EditError, ImageError
from cof_mlflow._util.progress import progress
from cof_mlflow.balancing.sources import TrainingImage
from cof_mlflow.repairing.pictures import Pictures
from cof_mlflow.repairing.trainer import Floats, Link, Trainer

Classes = NDArray[np.bool_]
_BATCH_SIZE = 32


class _Pair(NamedTuple):
    """Two pictures of one image, by their numbers. For a look, the one with the cue has the higher value."""

    with_cue: int
    without_cue: int
    truth: Classes
    of_donor: Classes  # The classes of the image that gave the cue. A look has none.


class SetAsideCheck:
    def __init__(self, pictures: Pictures, link: Link, threshold: float | None) -> None:
        """`threshold` is that of a multi-label model."""
        self._pictures, self._link, self._threshold = pictures, link, threshold
        self._prepared: list[NDArray[Any]] = []
        self._pairs: dict[str, list[_Pair]] = defaultdict(list)
        self._unedited: dict[int, Classes] = {}  # The true classes, by the number of the picture.
        by_id = {source.image_id: source for source in pictures.balancer.sources}
        with progress("Preparing the check", len(pictures.aside)) as advance:
            for source in pictures.aside:
                try:
                    self._add_pairs(source, by_id)
                except (EditError, ImageError):
                    continue
                finally:
                    advance()
        for label in (*(cue.label for cue in pictures.balancer.regions), *pictures.balancer.conditions):
            if label not in self._pairs:
                raise CofError(
                    f"'{label}' could be placed in none of the {len(pictures.aside)} images that were set aside. "
                    "Give more training images, and the subject tight masks."
                )

    @property
    def example(self) -> NDArray[Any]:
        return self._pictures.collate(self._prepared[:1] * 2)

    def measure(self, trainer: Trainer) -> pd.DataFrame:
        """By cue: its `sway`, and the accuracy `with_cue`, `without_cue` and in the `worst_class` under either.

        `sure_sway` is the sway less its standard error, and `unedited` the accuracy on the photos as they are.
        """
        scores, rows = self._scores(trainer), {}
        given = scores >= (scores.max(1, keepdims=True) if self._threshold is None else self._threshold)
        is_right = given[list(self._unedited)] == np.array(list(self._unedited.values()))
        unedited = (is_right.all(axis=1) if self._threshold is None else is_right).mean()
        for label, pairs in self._pairs.items():
            with_cue, without_cue, truth, of_donor = map(np.array, zip(*pairs, strict=True))
            change = given[with_cue].astype(int) - given[without_cue]
            # The net share of the images that the cue turns to one class, or that it turns to its own donor's.
            turnable = np.where(change.sum(0) > 0, (~given[without_cue]).sum(0), (~given[with_cue]).sum(0))
            pulls = change[of_donor & ~truth]
            sizes = np.maximum(np.append(turnable, len(pulls)), len(pairs) / 4)
            sways = np.append(np.abs(change.sum(0)), pulls.sum()) / sizes
            errors = np.sqrt(np.append(np.abs(change).sum(0), np.abs(pulls).sum())) / sizes
            is_right = np.stack([given[with_cue] == truth, given[without_cue] == truth])
            if self._threshold is None:
                is_right[:] = is_right.all(axis=2, keepdims=True)
            by_class = (is_right & truth).sum(1)[:, truth.any(0)] / truth.sum(0)[truth.any(0)]
            rows[label] = {
                "sway": sways.max(),
                "sure_sway": (sways - errors).max(),
                **dict(zip(("with_cue", "without_cue"), is_right.mean((1, 2)), strict=True)),
                "worst_class": by_class.min(),
                "unedited": unedited,
            }
        return pd.DataFrame(rows).T

    def _add_pairs(self, source: TrainingImage, by_id: dict[str, TrainingImage]) -> None:
        balancer, image, truth = self._pictures.balancer, source.item.load(), self._pictures.classes_of(source)
        self._unedited[self._add(image)] = truth
        if balancer.regions or balancer.probes or balancer.conditions:
            both = [balancer.picture(source, image, side) for side in (0, 1)]
            numbers = [self._add(picture.pixels) for picture in both]
            for label in sorted(both[0].donors.keys() ^ both[1].donors.keys()):
                shown = int(label in both[1].donors)
                of_donor = self._pictures.classes_of(by_id[both[shown].donors[label]])
                self._pairs[label].append(_Pair(numbers[shown], numbers[1 - shown], truth, of_donor))
        plain = balancer.picture(source, image, 0, with_looks=False).pixels if balancer.looks else image
        for look in balancer.looks:
            higher, lower = (self._add(picture) for picture in look.extremes(plain))
            self._pairs[look.label].append(_Pair(higher, lower, truth, np.zeros_like(truth)))

    def _add(self, picture: NDArray[np.uint8]) -> int:
        self._prepared.append(self._pictures.prepared(picture))
        return len(self._prepared) - 1

    def _scores(self, trainer: Trainer) -> Floats:
        by_shape, outputs = defaultdict(list), dict[int, Floats]()
        for number, picture in enumerate(self._prepared):
            by_shape[picture.shape].append(number)
        for numbers in by_shape.values():
            for part in (numbers[start : start + _BATCH_SIZE] for start in range(0, len(numbers), _BATCH_SIZE)):
                inputs = self._pictures.collate([self._prepared[number] for number in part])
                outputs.update(zip(part, trainer.outputs(inputs), strict=True))
        scores = self._link.of_outputs(np.stack([outputs[number] for number in sorted(outputs)]))
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 and self._threshold is None else scores
