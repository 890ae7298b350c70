"""Balances one look, by moving each picture to a value that says nothing about its class."""

import numpy as np

from cof_mlflow.balancing.sources import ImagesByClass, TrainingImage
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.imaging.region import RGBImage

_RANKS = 256
# As in a camera: light and colour first, then the lens, the sensor and the file.
ORDER = [
    f"look-{name}"
    for name in ("warmth", "brightness", "contrast", "saturation", "vignette", "sharpness", "noise", "compression")
]


class LookCue:
    """One of an image's pictures gets a random value from the upper half of all images, and one from the lower half.

    Grain cannot be removed, nor detail or colour restored once it is gone. For such a look, every class is moved toward
    the class that has most of it: an image gets the value of the image that ranks there as it does in its own class.
    """

    def __init__(self, label: str, classes: ImagesByClass) -> None:
        self.label, self._look = label, LOOKS[label]
        ranked = [sorted(members, key=self._value) for members in classes.values()]
        can_return = min(self._value(members[len(members) // 2]) for members in ranked) >= self._look.returns_from
        self._one_way = 0 if can_return else self._look.one_way
        self._donors = sorted((source for members in ranked for source in members), key=self._value)
        self.median = float(np.median(list(map(self._value, self._donors))))
        self._quartiles = [self._donors[len(self._donors) * quarter // 4] for quarter in (3, 1)]
        self._ranks = {
            source.image_id: (place, len(members)) for members in ranked for place, source in enumerate(members)
        }
        if self._one_way:
            furthest = max if self._one_way > 0 else min
            self._donors = [
                furthest((members[int((rank + 0.5) / _RANKS * len(members))] for members in ranked), key=self._value)
                for rank in range(_RANKS)
            ]

    @property
    def is_one_way(self) -> bool:
        return self._one_way != 0

    def moved(self, picture: RGBImage, source: TrainingImage, upper: bool, rng: np.random.Generator) -> RGBImage:
        place, count = self._ranks[source.image_id] if self._one_way else (int(upper), 2)
        donor = self._donors[int((place + rng.random()) / count * len(self._donors))]
        is_own_class = donor.item.true_class == source.item.true_class
        if self._one_way and (is_own_class or self._one_way * (self._value(donor) - self._value(source)) <= 0):
            return picture
        return self._look.moved(picture, self._value(donor), donor.item.load, int(rng.integers(2**31)))

    def extremes(self, picture: RGBImage) -> list[RGBImage]:
        """The picture at the upper quartile of all images, and at the lower."""
        return [self._look.moved(picture, self._value(donor), donor.item.load) for donor in self._quartiles]

    def _value(self, source: TrainingImage) -> float:
        return source.looks[self.label]
