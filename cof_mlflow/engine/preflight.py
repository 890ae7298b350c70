"""Checks that the model, the data and the test fit together, before any long work."""

import math

from cof_mlflow._util.errors import CofError, ImageError, format_names, suggest_name
from cof_mlflow._util.hashing import digest
from cof_mlflow.classifiers.classes import match_classes
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.config.shortcut_test import EVERY_CLASS, ShortcutTest
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.datasets.dataset import Dataset, DatasetImage

_EXAMPLE_COUNT, _MOST_TRIED = 4, 500


def example_images(dataset: Dataset, count: int = _EXAMPLE_COUNT) -> list[DatasetImage]:
    """A few readable images from all over the data, to try the model on."""
    images, first_error = [], None
    for item in sorted(dataset.items, key=lambda item: digest(item.image_id))[:_MOST_TRIED]:
        try:
            item.load()
            images.append(item)
        except ImageError as error:
            first_error = first_error or f"{item.image_id}: {error}"
        if len(images) == count:
            break
    if not images:
        raise CofError(f"None of the images in {dataset.name} can be read. One of them is {first_error}.")
    return images


def true_class_ids(classifier: Classifier, dataset: Dataset) -> dict[str, int]:
    """The model's class id for each of the data's classes that the model knows."""
    names = classifier.names or []
    # A manifest may hold class ids. Folder names are never read as ids, because their numbers may start at 1.
    if not dataset.is_folder and all(name.isdecimal() and str(int(name)) == name for name in dataset.classes):
        ids = {name: int(name) for name in dataset.classes}
        if not any(name.isdecimal() for name in names) and max(ids.values(), default=0) < len(names):
            return ids
    return match_classes(dataset.classes, names)


def class_warnings(classifier: Classifier, dataset: Dataset, test: ShortcutTest) -> list[str]:
    """A warning for each mismatch between the class names of the data, the test and the model."""
    names = classifier.names
    if not names:
        if dataset.classes and not classifier.gives_names:
            return [
                f"The data has the classes {format_names(dataset.classes, 4)}, but the model has no class names. So "
                "its classes are numbers, and there is no accuracy. If it numbers the folders in sorted order, as "
                "torchvision and Keras do, give --classes folders. Otherwise give --classes the names."
            ]
        return []
    warnings = [
        f"`expect` names the class '{name}', which the model does not have. {suggest_name(name, names)}"
        for name in test.expect
        if name != EVERY_CLASS and name not in names
    ]
    if classifier.threshold is None and (several := sum(len(item.true_classes or ()) > 1 for item in dataset.items)):
        warnings.append(
            f"{several} images have several true classes, and the model gives one, so they are left out of the "
            "accuracy. For a multi-label model, set `classifier: {outputs: multilabel}` in the test file."
        )
    known = true_class_ids(classifier, dataset)
    if unknown := [name for name in dataset.classes if name not in known]:
        effect = "Their images are left out of the accuracy" if known else "There is no accuracy"
        warnings.append(
            f"The data's classes {format_names(unknown)} do not match the model's class names ({format_names(names)}). "
            f"{effect}. Rename them, or give --classes."
        )
    return warnings


def target_class(classifier: Classifier, test: ShortcutTest) -> Prediction | None:
    """The class that sets must flip to, if the test names one. Raises `CofError` if the model lacks it."""
    name, names = test.sets.target, classifier.names
    if name is None:
        return None
    if classifier.threshold is not None:
        raise CofError("`target` names the one class that an image must get, so a multi-label model takes none.")
    if not names and classifier.gives_names:
        return Prediction(None, name, None)
    if not names and name.isdecimal() and int(name) < (classifier.class_count or math.inf):
        return Prediction(int(name), name, None)
    if names and (class_id := match_classes([name], names).get(name)) is not None:
        return Prediction(class_id, names[class_id], None)
    hint = suggest_name(name, names) if names else "The model has no class names: give an id, or --classes."
    raise CofError(f"The `target` '{name}' is not exactly one of the model's classes. {hint}")
