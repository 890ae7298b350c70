"""Fits a test's `discover` segmenter on a sample of the data."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter

from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.errors import CofError, ImageError
from cof_mlflow._util.hashing import digest, rng_for
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.edits.inpaint import Inpaint
from cof_mlflow.segmenters.discover import Discover
from cof_mlflow.segmenters.discover.backbone import Backbone
from cof_mlflow.segmenters.discover.concept import Concept, check_backbone

_CONCEPTS = TypeAdapter(list[Concept])
_LEARNING_VERSION = 3  # Raise it when the same images would give other concepts.


def fit_concepts(test: ShortcutTest, dataset: Dataset, *, add_new: bool = False) -> ShortcutTest:
    """The test with concepts, if its `discover` has none. With `add_new`, data that is new to it is searched too."""
    for kind in test.segmenters:
        if isinstance(kind, Discover) and (not kind.concepts or (add_new and dataset.digest not in kind.fitted_on)):
            found = _new_concepts(kind, dataset, test.seed)
            logger.info(f"{'New concepts' if kind.concepts else 'Concepts'} in {dataset.name}: {len(found)}.")
            update = {"concepts": [*kind.concepts, *found], "fitted_on": [*kind.fitted_on, dataset.digest]}
            test = with_concepts(test, kind, kind.model_copy(update=update))
    return fit_concepts(test, dataset.training, add_new=True) if dataset.training else test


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


def _new_concepts(kind: Discover, dataset: Dataset, seed: int) -> list[Concept]:
    """The result is cached, so that every model that is scanned on this data gets the very same concepts."""
    backbone = Backbone(kind.backbone, kind.revision)
    items = list({item.content_hash: item for item in dataset.sample(kind.sample, seed).items}.values())
    sample = [(item.content_hash, item.true_class, item.window) for item in items]
    key = digest(backbone.identity, _LEARNING_VERSION, [one.model_dump() for one in kind.concepts], sample, seed)
    if stored := read_entry("concepts", key):
        return _CONCEPTS.validate_json(stored)
    concepts = _learn(backbone, items, kind.concepts, seed)
    write_entry("concepts", key, _CONCEPTS.dump_json(concepts))
    return concepts


def _learn(backbone: Backbone, items: list[DatasetImage], known: list[Concept], seed: int) -> list[Concept]:
    from cof_mlflow.segmenters.discover.learning import learn_concepts  # It imports scikit-learn, which takes a second.

    features, classes = [], []
    with progress("Learning concepts", len(items)) as advance:
        for item in items:
            with suppress(ImageError):  # The run reports such images.
                features.append(backbone.features(item.load(), keep=True))
                classes.append(item.true_class)
            advance()
    if not features:
        raise CofError("None of the sampled images can be read, so no concepts can be learned.")
    check_backbone(known, features[0])
    numbers = {name: number for number, name in enumerate(sorted(set(filter(None, classes))))}
    class_numbers = np.array([numbers.get(name or "", -1) for name in classes])
    concepts = learn_concepts(np.stack(features), class_numbers, known, rng_for(seed, "concepts"))
    if not concepts and not known:
        raise CofError("The images are too few or too alike to learn concepts from.")
    return concepts
