"""Class names that are not in the model's order stop a run."""

import json
import re
from itertools import permutations

import numpy as np
import pytest
from rule_models import scenes, species_of

from cof_mlflow import CofError, explain
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.class_order import check_class_order

SPECIES, NAMES = np.arange(140) % 7, list("abcdefg")
IMAGES, TRUE = scenes(SPECIES), np.array(NAMES)[SPECIES]


def model(batch):
    """It is wrong for about a sixth of the images."""
    return (species_of(batch).clip(0, 6) + (batch[:, 0, 0, 0] < 70) * batch[:, 0, 0, 1]) % 7


def check(model, names, **settings):
    loaded = LoadedModel(model, "function", input_forms=("pictures",))
    classifier = Classifier(loaded, ClassifierSettings(classes=list(names), **settings), IMAGES[:4], [])
    check_class_order(classifier, open_dataset(IMAGES, TRUE))


@pytest.mark.parametrize("names", ["abcfedg", "bcdefga", "bacdegf"])
def test_the_order_that_fits_is_given(names):
    with pytest.raises(CofError, match="wrong order") as refusal:
        check(model, names)
    assert json.loads(re.search(r"\[.*\]", str(refusal.value))[0]) == NAMES


def test_a_run_stops_before_its_work():
    seen = []
    with pytest.raises(CofError, match="'d' as 'f'"):
        explain(model, IMAGES, true_classes=TRUE, classes=list("abcfedg"), segmenter=seen.append)
    assert not seen


@pytest.mark.parametrize(
    "poor",
    [
        model,
        lambda batch: batch[:, 0, 0, 0].astype(int) % 7,
        lambda batch: species_of(batch).clip(0, 5),
        lambda batch: np.zeros(len(batch), int),
    ],
)
def test_a_poor_model_is_not_blamed_on_the_order(poor):
    assert check(poor, NAMES) is None


def test_the_check_can_be_turned_off():
    assert check(model, "abcfedg", check_class_order=False) is None


@pytest.mark.parametrize("names", list(permutations(["husky", "wolf", "cat", "lynx"])))
def test_absent_look_alikes_show_no_order(names):
    ids, species = np.array([names.index("wolf"), names.index("lynx")]), np.arange(40) % 2
    loaded = LoadedModel(lambda batch: ids[species_of(batch).clip(0, 1)], "function", input_forms=("pictures",))
    classifier = Classifier(loaded, ClassifierSettings(classes=list(names)), IMAGES[:4], [])
    assert check_class_order(classifier, open_dataset(scenes(species), np.array(["husky", "cat"])[species])) is None


def test_ids_in_another_order_are_not_blamed_on_the_names():
    with pytest.raises(CofError, match="number them as the model does"):
        explain(model, IMAGES, true_classes=6 - SPECIES, classes=NAMES, segmenter="grid")
