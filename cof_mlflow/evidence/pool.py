"""The images that trials are drawn from, with their classes and cues, in a few bytes for each."""

import sys
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import islice, zip_longest

import numpy as np
import pandas as pd

from cof_mlflow._util.hashing import digest
from cof_mlflow.core.schema import LOOK_COLUMNS
from cof_mlflow.core.segment import SURROUNDINGS

MOST_IMAGES = 2_000  # For one question. So many bound a sway to about two points.
_CLASSMATES_CONSIDERED = 8
_numbers = partial(array, "i")


class ImagePool:
    """The distinct images in a seeded order. An image is known by its number in that order.

    Each image has the set of classes that the model gives it, and the rarest of those is its group. So for a model
    that gives one class, the groups are the classes. Any training images are numbered last, and are only ever donors.
    """

    def __init__(self, images: pd.DataFrame, training: pd.DataFrame, seed: int) -> None:
        """Both tables hold distinct images, with the `class` that tables show."""
        self._size, self.is_multilabel = len(images), bool(images["threshold"].notna().any())
        order = np.append(_seeded_order(images, seed), self._size + _seeded_order(training, seed))
        images = pd.concat([images, training], ignore_index=True) if len(training) else images
        self._ids = pd.Index(images["image_id"].iloc[order])
        given = images["original_classes"].map(tuple) if self.is_multilabel else zip(images["class"], strict=True)
        shared: list[frozenset[str]] = list(map(cache(frozenset), given))
        self.classes_of = [shared[place] for place in order]
        sizes = Counter(name for classes in self.classes_of[: self._size] for name in classes)
        rarest = cache(lambda classes: min(classes, key=lambda name: (sizes[name], name), default=""))
        self.group_of: list[str] = list(map(rarest, self.classes_of))
        self.members: dict[str, array[int]] = defaultdict(_numbers)
        for image in range(self._size):
            self.members[self.group_of[image]].append(image)
        self._truths = images[["true_class", "correct"]].iloc[order].to_numpy(object, na_value=None)
        self._unit_ids = self._ids
        if images["unit"].notna().any():
            self._unit_ids = pd.Index(images["unit"].fillna(images["image_id"]).iloc[order])
        self.unit_of = self._unit_ids.factorize()[0]  # An image without a unit is one of its own.
        measured = (label for label, column in LOOK_COLUMNS.items() if images[column].notna().any())
        self.looks = {label: images[LOOK_COLUMNS[label]].to_numpy()[order] for label in measured}
        self._segments_of: list[tuple[str, ...]] = [()] * len(order)
        self._covered: dict[str, set[int]] = defaultdict(set)
        self._holders: dict[tuple[str, str], array[int]] = defaultdict(_numbers)  # By label and group.
        self._groups_with: dict[str, set[str]] = defaultdict(set)

    def __len__(self) -> int:
        return self._size

    def add_holders(self, holders: pd.DataFrame) -> None:
        """Each row has a `label`, an `image_id`, and whether the label's mask there `covers_picture`."""
        numbers = self._ids.get_indexer(holders["image_id"]).tolist()
        for label, image, covers in zip(holders["label"], numbers, holders["covers_picture"], strict=True):
            if image >= 0:
                self._add(sys.intern(label), image, covers)
        for images in self._holders.values():
            np.asarray(images).sort()  # In place.

    def add_surroundings(self, subjects: Collection[str]) -> None:
        """Only the images that have one of the `subjects` have surroundings. In the others those would hold it."""
        images = sorted({image for label in subjects for image in self._all_holders(label)})
        for group in self._groups_with.pop(SURROUNDINGS, ()):
            del self._holders[SURROUNDINGS, group]
        for image in images:
            self._add(SURROUNDINGS, image, False)

    def holders(self, label: str, *, in_training: bool = False) -> list[int]:
        """The images whose copy of the cue can be tested. Every image has every look."""
        images = range(len(self._ids)) if label in self.looks else self._all_holders(label)
        return [image for image in images if (image >= self._size) == in_training]

    def has(self, image: int, label: str) -> bool:
        return label in self._segments_of[image]

    def share_with(self, label: str, group: str) -> float:
        """The share of the group's images that have the label."""
        holders = self._holders.get((label, group), ())
        return bisect_left(holders, self._size) / max(1, len(self.members.get(group, ())))

    def in_turns(self, images: Iterable[int], most: int = MOST_IMAGES) -> list[int]:
        """One of these images for each unit. The groups take turns, so any first part has the small classes too."""
        by_group, units = defaultdict(list), set[int]()
        for image in images:
            by_group[self.group_of[image]].append(image)

        def of_unused_units(members: list[int]) -> Iterator[int]:
            for image in members:
                if self.unit_of[image] not in units:
                    units.add(self.unit_of[image])
                    yield image

        turns = zip_longest(*map(of_unused_units, by_group.values()))
        return list(islice((image for turn in turns for image in turn if image is not None), most))

    def recipients(self, label: str) -> Iterable[int]:
        """The images that can be given the cue. A control needs a classmate, so one that is alone cannot."""
        if label == SURROUNDINGS:
            sample = sorted(self.in_turns(self.holders(label), 2 * MOST_IMAGES))
            return [image for image in sample if self.group_of[self.like(image, label)] == self.group_of[image]]
        covered = self._covered.get(label)
        return [image for image in self._sample if image not in covered] if covered else self._sample

    def classmate(self, image: int, label: str, turn: int = 0) -> int:
        """The next image of its group that is most like it. Taking the next means that hardly any serves twice."""
        return self._next_like(image, label, self.members[self.group_of[image]], turn)

    def like(self, image: int, label: str, turn: int = 0) -> int:
        """Another image that has the cue: of the same group if there is one, and itself if there is no other."""
        holders = self._holders[label, self.group_of[image]]
        held_out = np.asarray(holders)[: bisect_left(holders, self._size)]
        return self._next_like(image, label, held_out if len(held_out) > 1 else self.holders(label), turn)

    def number(self, image_id: str) -> int:
        return int(self._ids.get_loc(image_id))

    def image_id(self, image: int) -> str:
        return str(self._ids[image])

    def unit_id(self, image: int) -> str:
        return str(self._unit_ids[image])

    def truth(self, image: int) -> tuple[str | None, bool | None]:
        """The image's one true class, if that is known, and whether the model gives it."""
        return (None, None) if self.is_multilabel else tuple(self._truths[image])

    @cached_property
    def _sample(self) -> list[int]:
        images = self.in_turns(range(self._size), 2 * MOST_IMAGES)
        return sorted(image for image in images if len(self.members[self.group_of[image]]) > 1)

    def _add(self, label: str, image: int, covers_picture: bool) -> None:
        self._segments_of[image] += (label,)
        if covers_picture:
            self._covered[label].add(image)
        else:
            self._holders[label, self.group_of[image]].append(image)
            self._groups_with[label].add(self.group_of[image])

    def _all_holders(self, label: str) -> list[int]:
        return sorted(image for group in self._groups_with.get(label, ()) for image in self._holders[label, group])

    def _next_like(self, image: int, label: str, among: Sequence[int] | np.ndarray, turn: int) -> int:
        """Each further `turn` looks further ahead, and so gives another image where there are enough."""
        place, own = bisect_left(among, image), set(self._segments_of[image])

        def likeness(other: int) -> tuple[bool, ...]:
            theirs = set(self._segments_of[other])
            return (
                self.unit_of[other] != self.unit_of[image],
                other not in self._covered.get(label, ()),
                (label in theirs) == (label in own),
                self.classes_of[other] == self.classes_of[image],
                theirs == own,
            )

        others, first = len(among) - 1, turn * _CLASSMATES_CONSIDERED
        steps = (1 + (first + step) % others for step in range(min(_CLASSMATES_CONSIDERED, others)))
        return max((int(among[(place + step) % len(among)]) for step in steps), key=likeness, default=image)


def _seeded_order(images: pd.DataFrame, seed: int) -> np.ndarray:
    return np.argsort(np.fromiter((digest(seed, image_id) for image_id in images["image_id"]), "S32"))
