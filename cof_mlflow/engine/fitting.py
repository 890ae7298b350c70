"""Fits a test's subject and its `discover` segmenter on a sample of the data."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.errors import CofError, ImageError
from cof_mlflow._util.hashing import digest, rng_for
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.config.shortcut_test import (
    ShortcutTest,
    discover_of,
    has_own_subject,
    with_subject,
)
from cof_mlflow.core.segment import CueKind
from cof_mlflow.cues.lifting import can_be_lifted
from cof_mlflow.cues.pasting import LARGE_AREA
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.edits.inpaint import Inpaint
from cof_mlflow.imaging.region import Mask, RGBImage
from cof_mlflow.segmenters.discover import Discover, colours
from cof_mlflow.segmenters.discover.backbone import Backbone, Features
from cof_mlflow.segmenters.discover.concept import (
    Concept,
    check_backbone,
    decode_detectors,
    encode_colours,
    encode_detector,
)
from cof_mlflow.segmenters.discover.masks import concept_masks
from cof_mlflow.segmenters.pretrained import Floats
from cof_mlflow.segmenters.subject import Subject
from cof_mlflow.segmenters.subject.learning import guess_subject, subject_scores

_LEARNING_VERSION = 14  # Raise it when the same images would give other concepts.
_COPIES_FOR_COLOURS, _COPIES_TRIED = 40, 8


class _Learned(BaseModel):
    concepts: list[Concept]
    guess: str | None = None  # The subject's detector.


def fit_test(test: ShortcutTest, dataset: Dataset, *, add_new: bool = False) -> ShortcutTest:
    """The test with all that it has yet to learn. With `add_new`, data that is new to it is searched for more marks."""
    if (kind := discover_of(test)) and (not kind.is_fitted or (add_new and dataset.digest not in kind.fitted_on)):
        guesses = not (test.subject or kind.is_fitted or has_own_subject(test))
        found = _learned(kind, test.subject, guesses, dataset, test.seed)
        logger.info(f"{'New concepts' if kind.is_fitted else 'Concepts'} in {dataset.name}: {len(found.concepts)}.")
        update = {"concepts": [*kind.concepts, *found.concepts], "fitted_on": [*kind.fitted_on, dataset.digest]}
        test = with_concepts(test, kind, kind.model_copy(update=update))
        if found.guess:
            test = with_subject(test, Subject(source="guess", detector=found.guess, **backbone_of(test)))
    return fit_test(test, dataset.training, add_new=True) if dataset.training else test


def backbone_of(test: ShortcutTest) -> dict[str, Any]:
    """The settings of the backbone from whose features the test's subject is learned."""
    kind = discover_of(test) or Discover(name="discover").pinned()
    return {"backbone": kind.backbone, "revision": kind.revision}


def with_training_sample(held_out: Dataset, training: Dataset, test: ShortcutTest) -> Dataset:
    """The held-out images with a sample of the training images, none of which is one of them or of their units."""
    kind, units = discover_of(test), {item.unit for item in held_out.items} - {None}
    unrelated = replace(training, items=[item for item in training.items if item.unit not in units])
    sample = unrelated.sample(kind.sample if kind else None, test.seed)
    hashes = {item.content_hash for item in held_out.items}
    items = [item for item in sample.items if item.content_hash not in hashes or item.content_hash is None]
    if not items:
        raise CofError(f"Every image in {training.name} is held out too, or of a held-out unit. Check --train.")
    if shared := len(training.items) - len(unrelated.items) + len(sample.items) - len(items):
        logger.warning(f"{shared} training images are held out too, or share a unit with those. They are left out.")
    return held_out.with_training(replace(sample, items=items))


def with_concepts(test: ShortcutTest, old: Discover, new: Discover) -> ShortcutTest:
    """The test with another `discover`. Under the default edit its new marks are inpainted, as a blur leaves them."""
    marks = [concept.label for concept in new.concepts if concept.layer == "mark" and concept not in old.concepts]
    inpainted = {label: [Inpaint(name="inpaint")] for label in marks if test.edits == ShortcutTest().edits}
    segmenters = [new if kind is old else kind for kind in test.segmenters]
    return test.model_copy(update={"segmenters": segmenters, "edits_by_label": inpainted | test.edits_by_label})


def with_marks(test: ShortcutTest, marks: Iterable[tuple[str, Concept]]) -> ShortcutTest:
    """The test with those of these marks that it lacks, under new numbers. Each comes with its backbone.

    They go first, so that they keep their pixels from a new concept for the same mark.
    """
    kind = discover_of(test)
    assert kind is not None
    concepts = list(kind.concepts)
    for backbone, mark in marks:
        if backbone == str(kind.backbone) and all(mark.digest != one.digest for one in concepts):
            name = None if any(mark.name == one.name for one in concepts) else mark.name
            number = 1 + max((one.number for one in concepts), default=0)
            concepts.insert(0, mark.model_copy(update={"number": number, "name": name}))
    return with_concepts(test, kind, kind.model_copy(update={"concepts": concepts}))


def _learned(kind: Discover, subject: Subject | None, guesses: bool, dataset: Dataset, seed: int) -> _Learned:
    """The result is cached, so that every model that is scanned on this data gets the very same concepts."""
    backbone, items = Backbone(kind.backbone, kind.revision), distinct_sample(dataset, kind.sample, seed)
    sample = [(item.content_hash, item.true_class, item.window) for item in items]
    known = [one.model_dump() for one in kind.concepts], subject and subject.identity(), guesses
    if stored := read_entry("concepts", key := digest(backbone.identity, _LEARNING_VERSION, known, sample, seed)):
        return _Learned.model_validate_json(stored)
    items, features = read_features(backbone, items, "Learning concepts")
    learned = _learn(items, features, kind, subject, guesses, seed)
    learned.concepts = [
        _refined(one, items, features, backbone) if one.layer == "mark" else one for one in learned.concepts
    ]
    write_entry("concepts", key, learned.model_dump_json().encode())
    return learned


def _refined(mark: Concept, items: list[DatasetImage], features: Features, backbone: Backbone) -> Concept:
    """The mark is trimmed to its colours, and lifted off its photos, as far as its detector still finds it then."""

    def square(index: int) -> RGBImage:
        return colours.as_square(items[index].load(colours.SIDE))

    def score(picture: RGBImage) -> Floats:
        return mark.scores(backbone.features(picture))

    has_mark, copies = np.array([mark.scores(one).max() > 0 for one in features]), []
    for index in np.flatnonzero(has_mark)[:_COPIES_FOR_COLOURS]:
        picture = square(index)
        copies += [colours.Copy(picture, one.mask) for one in concept_masks(picture, features[index], [mark])]
    if not copies:
        return mark
    learned, tried = colours.learn_colours(copies), list(islice(cycle(copies), _COPIES_TRIED))
    unmarked = list(map(square, np.flatnonzero(~has_mark)[:_COPIES_TRIED]))
    if colours.carries_mark(learned, tried, unmarked, score):
        mark = mark.model_copy(update={"colours": encode_colours(learned)})
        tried = [copy._replace(mask=colours.trimmed(copy, learned)) for copy in tried]
    opaque = colours.learn_opaque_colours(copies)
    is_small = np.mean([copy.mask.mean() for copy in tried]) < LARGE_AREA
    if is_small and can_be_lifted(tried, opaque, unmarked, lambda picture: bool(score(picture).max() > 0)):
        mark = mark.model_copy(update={"opaque": encode_colours(opaque)})
    return mark


def distinct_sample(dataset: Dataset, size: int, seed: int) -> list[DatasetImage]:
    """In a seeded order, so that any first part of it is a sample too."""
    items = {item.content_hash: item for item in dataset.sample(size, seed).items}.values()
    return sorted(items, key=lambda item: digest(seed, item.image_id))


def read_features(backbone: Backbone, items: list[DatasetImage], activity: str) -> tuple[list[DatasetImage], Features]:
    """The images that can be read, and their features. The run reports the others."""
    features = {}
    with progress(activity, len(items)) as advance:
        for item in items:
            with suppress(ImageError):
                features[item] = backbone.features(item.load(), keep=True)
            advance()
    if not features:
        raise CofError("None of the sampled images can be read, so nothing can be learned from them.")
    return list(features), np.stack(list(features.values()))


def class_numbers(items: list[DatasetImage]) -> NDArray[np.intp]:
    """Each image's true class as a number from 0, or -1 if it has none."""
    numbers = {name: number for number, name in enumerate(sorted({item.true_class or "" for item in items} - {""}))}
    return np.array([numbers.get(item.true_class or "", -1) for item in items])


def _learn(
    items: list[DatasetImage], features: Features, kind: Discover, subject: Subject | None, guesses: bool, seed: int
) -> _Learned:
    from cof_mlflow.segmenters.discover.learning import learn_concepts  # It imports scikit-learn, which takes a second.

    learned = _Learned(concepts=[])

    def find_subject(marks: Mask) -> Mask:
        if guesses:
            learned.guess = encode_detector(guess_subject(features, marks, classes))
        if subject and subject.source == "all":
            return ~marks
        is_at_hand = subject is not None and subject.backbone == kind.backbone
        if detector := learned.guess or (subject.detector if subject and is_at_hand else None):
            return np.stack([subject_scores(one, decode_detectors([detector])[:, 0]) > 0.5 for one in features])
        if not any(is_subject := [one.kind == CueKind.SUBJECT for one in kind.concepts]):  # A stored review's may be.
            return np.zeros_like(marks)
        return np.take(is_subject, np.argmax([one.scores(features) for one in kind.concepts], axis=0))

    check_backbone(kind.concepts, features[0])
    classes = class_numbers(items)
    learned.concepts = learn_concepts(features, classes, kind.concepts, find_subject, rng_for(seed, "concepts"))
    return learned
