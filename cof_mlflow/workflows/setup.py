"""Builds the parts of a run, and refuses bad input before any long work."""

from pathlib import Path

from cof_mlflow.classifiers.classes import match_classes
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.core.errors import CofError, ImageError, some, suggest
from cof_mlflow.core.hashing import digest
from cof_mlflow.core.shortcut_test import EVERY_CLASS, ShortcutTest
from cof_mlflow.datasets.dataset import Dataset, Item

_EXAMPLES = 4


def example_images(dataset: Dataset) -> list[Item]:
    """A few readable images from all over the data, to try the model on."""
    images, first_error = [], None
    for item in sorted(dataset.items, key=lambda item: digest(item.image_id)):
        try:
            item.load()
            images.append(item)
        except ImageError as error:
            first_error = first_error or f"{item.image_id}: {error}"
        if len(images) == _EXAMPLES:
            break
    if not images:
        raise CofError(f"None of the images in {dataset.name} can be read. One of them is {first_error}.")
    return images


def true_class_ids(classifier: Classifier, dataset: Dataset) -> dict[str, int]:
    names = classifier.names or []
    # A manifest may hold class ids. Folders called 1 and 2 may well count from 1, so they are never read as ids.
    if not Path(dataset.location).is_dir() and all(
        name.isdecimal() and str(int(name)) == name for name in dataset.classes
    ):
        ids = {name: int(name) for name in dataset.classes}
        if not any(name.isdecimal() for name in names) and max(ids.values(), default=0) < len(names):
            return ids
    return match_classes(dataset.classes, names)


def class_caveats(classifier: Classifier, dataset: Dataset, test: ShortcutTest) -> list[str]:
    """Where the class names of the data, the test and the model do not line up."""
    names = classifier.names
    if not names:
        if dataset.classes and not classifier.gives_names:
            return ["The model has no class names, so classes are ids and there is no accuracy. Give --classes."]
        return []
    caveats = [
        f"`expect` names the class '{name}', which the model does not have. {suggest(name, names)}"
        for name in test.expect
        if name != EVERY_CLASS and name not in names
    ]
    known = true_class_ids(classifier, dataset)
    if unknown := [name for name in dataset.classes if name not in known]:
        effect = "Their images are left out of the accuracy" if known else "There is no accuracy"
        caveats.append(
            f"The data's classes {some(unknown)} do not match the model's class names ({some(names)}). "
            f"{effect}. Rename them, or give --classes."
        )
    return caveats
