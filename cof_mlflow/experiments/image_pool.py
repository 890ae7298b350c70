"""The images that trials are drawn from, with their classes and cues, in a few bytes for each."""

import sys
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cof_mlflow._util.hashing import digest
from cof_mlflow.evidence.look_matching import LookMatcher
from cof_mlflow.tables.multilabel import class_names, is_absence, is_multilabel, opposite
from cof_mlflow.tables.selection import distinct_images, look_values

_numbers = partial(array, "i")
_CLASSMATES_CONSIDERED = 8


class ImagePool:
    """The distinct images in a seeded order. An image is known by its number in that order.

    Under a multi-label model an image belongs, for each of the model's classes, to that class or to its absence.
    Any training images are numbered after the others. They are only ever donors, so only two methods return them.
    """

    def __init__(self, images: pd.DataFrame, seed: int, class_count: int, training: pd.DataFrame | None = None) -> None:
        distinct = distinct_images(images)
        order, self._size = _seeded_order(distinct, seed), len(distinct)
        if training is not None:
            training = distinct_images(training)
            order = np.append(order, self._size + _seeded_order(training, seed))
            distinct = pd.concat([distinct, training], ignore_index=True)
        self._ids = pd.Index(distinct["image_id"].iloc[order])
        self.is_multilabel = is_multilabel(images)
        self.has_yes_no_answers = self.is_multilabel or class_count == 2
        self.classes_of = _classes_by_image(distinct, order)
        self.members: dict[str, array[int]] = defaultdict(_numbers)
        self.training_members: dict[str, array[int]] = defaultdict(_numbers)
        for image, classes in enumerate(self.classes_of):
            for name in classes:
                (self.members if image < self._size else self.training_members)[name].append(image)
        self.has_units = bool(distinct["unit"].notna().any())
        self._unit_ids = pd.Index(distinct["unit"].fillna(distinct["image_id"]).iloc[order]) if self.has_units else None
        self._units = range(len(order)) if self._unit_ids is None else self._unit_ids.factorize()[0]
        self.has_scores = self.is_multilabel or bool(distinct["original_score"].notna().any())
        self._matchers: dict[str, LookMatcher] = {}
        self._looks = {label: values.to_numpy()[order] for label, values in look_values(distinct).items()}

        self._labels_of: list[tuple[str, ...]] = [()] * len(order)  # A label is repeated for each of its segments.
        self._covered: dict[str, set[int]] = defaultdict(set)
        self._holders: dict[tuple[str, str | None], array[int]] = defaultdict(_numbers)
        self._training_holders: dict[str, list[int]] = {}
        self._is_sorted = True

    def __len__(self) -> int:
        return self._size

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._ids

    def add_holders(self, holders: pd.DataFrame) -> None:
        """Takes in one piece's `cue_holders`."""
        rows = holders.drop_duplicates(["label", "image_id"])
        numbers = self._ids.get_indexer(rows["image_id"]).tolist()
        labels = map(sys.intern, rows["label"])
        for label, image, segments, covers in zip(
            labels, numbers, rows["segments"], rows["covers_picture"], strict=True
        ):
            self._labels_of[image] += (label,) * max(1, segments)
            if covers:
                self._covered[label].add(image)
            else:
                for class_name in (None, *self.classes_of[image]):
                    self._holders[label, class_name].append(image)
        self._is_sorted = False

    def add_training_holders(self, label: str, image_ids: Iterable[str]) -> None:
        numbers = self._ids.get_indexer(list(image_ids))
        self._training_holders[label] = self.one_per_unit(np.sort(numbers[numbers >= 0]).tolist())

    def training_holders(self, label: str, class_name: str | None) -> list[int]:
        holders = self._training_holders.get(label, [])
        return [image for image in holders if class_name is None or class_name in self.classes_of[image]]

    def add_union(self, label: str, parts: Collection[str]) -> None:
        """Adds a cue that every image with one of these cues has."""
        for image in self.one_per_unit(sorted({image for part in parts for image in self.holders(part, None)})):
            self._labels_of[image] += (label,)
            for class_name in (None, *self.classes_of[image]):
                self._holders[label, class_name].append(image)

    def holders(self, label: str, class_name: str | None) -> Sequence[int]:
        """The images whose mask of the label can be tested, one for each unit. None stands for all classes."""
        if not self._is_sorted:
            for key, images in self._holders.items():
                np.asarray(images).sort()  # In place.
                if self.has_units:
                    self._holders[key] = _numbers(self.one_per_unit(images))
            self._is_sorted = True
        return self._holders.get((label, class_name), ())

    def other_holders(self, label: str, class_name: str) -> Iterator[int]:
        """The holders that lack the class."""
        holders = self.holders(label, None)
        start = bisect_left(holders, self._starts[class_name])
        in_turn = (holders[(start + step) % len(holders)] for step in range(len(holders)))
        return (image for image in in_turn if class_name not in self.classes_of[image])

    def next_holder(self, label: str, image: int) -> int:
        """Another holder, of the image's class if there is one."""
        classmates = self.holders(label, self.rarest_class(image))
        holders = classmates if len(classmates) > 1 else self.holders(label, None)
        return holders[(bisect_left(holders, image) + 1) % len(holders)]

    def outsiders(self, label: str, class_name: str, start: int | None = None) -> Iterator[int]:
        """The images that can receive the cue from this class."""
        start = self._starts.get(class_name, 0) if start is None else start
        in_turn = ((start + step) % len(self) for step in range(len(self)))
        able = (image for image in in_turn if self._can_receive(image, label, class_name))
        return iter(self.one_per_unit(able)) if self.has_units else able

    def shared_pairs(self, label: str, class_name: str) -> Iterator[tuple[int, int, int]]:
        """For a multi-label model: donors, recipients and classmates that serve every class in which they differ."""
        for donor in self.holders(label, class_name) if self.is_multilabel else ():
            recipient = (donor + len(self) // 2) % len(self)
            if self._can_receive(recipient, label, class_name):
                classmate = self.classmate(recipient, label, None)
                if classmate != recipient and class_name not in self.classes_of[classmate]:
                    yield donor, recipient, classmate

    def classmate(self, image: int, label: str, lacking: str | None) -> int:
        """The next image that is like this one: in having the cue or not, and then in its classes and its cues.

        It lacks the class `lacking`. Taking the next one means that hardly any image is the classmate of two.
        """
        members = self.members[self.other_class(image, lacking) if lacking else self.rarest_class(image)]
        place, own = bisect_left(members, image), set(self._labels_of[image])

        def likeness(other: int) -> tuple[bool, ...]:
            theirs, has_same_classes = set(self._labels_of[other]), self.classes_of[other] == self.classes_of[image]
            return (
                self.unit(other) != self.unit(image),
                not self._is_covered(label, other),
                (label in theirs) == (label in own),
                has_same_classes,
                theirs == own,
            )

        steps = range(1, min(_CLASSMATES_CONSIDERED + 1, len(members)))
        return max((members[(place + step) % len(members)] for step in steps), key=likeness, default=image)

    def rarest_class(self, image: int) -> str:
        return min(self.classes_of[image], key=lambda name: (is_absence(name), len(self.members.get(name, ())), name))

    def other_class(self, image: int, name: str) -> str:
        """The class that the image has in place of `name`."""
        return opposite(name) if self.is_multilabel else next(iter(self.classes_of[image]))

    def look_matcher(self, label: str) -> LookMatcher:
        if label not in self._matchers:
            self._matchers[label] = LookMatcher(
                self._looks[label][: self._size], {name: images for name, images in self.members.items() if images}
            )
        return self._matchers[label]

    def look_values(self, label: str) -> NDArray[np.float64]:
        return self._looks[label]

    def median(self, label: str) -> float | None:
        """Of a look. A region has none."""
        return float(np.median(self._looks[label][: self._size])) if label in self._looks else None

    def segments(self, label: str, image: int) -> int:
        return self._labels_of[image].count(label)

    def unit(self, image: int) -> int:
        """An image without a unit is one of its own."""
        return int(self._units[image])

    def unit_id(self, image: int) -> str:
        return self.image_id(image) if self._unit_ids is None else str(self._unit_ids[image])

    def one_per_unit(self, images: Iterable[int]) -> list[int]:
        """The first image of each unit."""
        first: dict[int, int] = {}
        for image in images:
            first.setdefault(self.unit(image), image)
        return list(first.values())

    def number(self, image_id: str) -> int:
        return int(self._ids.get_loc(image_id))

    def image_id(self, image: int) -> str:
        return str(self._ids[image])

    @cached_property
    def _starts(self) -> dict[str, int]:
        """Where each class begins to look for partners, so that the classes do not all take the same ones.

        Two classes take each other's images anyway. From one start, their transplants are replacements too.
        """
        names = sorted(self.members)
        return {name: 0 if len(names) == 2 else place * len(self) // len(names) for place, name in enumerate(names)}

    def _is_covered(self, label: str, image: int) -> bool:
        """Whether the cue's mask covers nearly all of the image."""
        return image in self._covered.get(label, ())

    def _can_receive(self, image: int, label: str, class_name: str) -> bool:
        """A control needs a classmate, so an image that is alone in its class receives no transplant."""
        if class_name in self.classes_of[image] or self._is_covered(label, image):
            return False
        return len(self.members[self.other_class(image, class_name)]) > 1


def _seeded_order(images: pd.DataFrame, seed: int) -> NDArray[np.intp]:
    return np.argsort(np.fromiter((digest(seed, image_id) for image_id in images["image_id"]), "S32"))


def _classes_by_image(images: pd.DataFrame, order: np.ndarray) -> list[frozenset[str]]:
    """Images with the same classes share one set."""
    if not is_multilabel(images):
        return list(map(cache(lambda name: frozenset([name])), images["class"].iloc[order]))
    given = images["original_classes"].iloc[order].map(tuple)
    names = class_names(images)
    return list(map(cache(lambda own: frozenset(name if name in own else opposite(name) for name in names)), given))
