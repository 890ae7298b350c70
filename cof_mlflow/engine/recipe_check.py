"""Tries the usual ways to prepare a picture on a few dozen images. A wrong one is the commonest mistake."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError, ImageError, format_names
from cof_mlflow._util.log import logger
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.pixel_scaling import SCALINGS, PixelScaling
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.classifiers.tensor_preprocessor import ScalingNotStated, TensorPreprocessor
from cof_mlflow.cues.pasting import enough_side
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.engine.class_order import usual_orders
from cof_mlflow.engine.preflight import true_class_ids
from cof_mlflow.tables.statistics import sign_test

_IMAGES = 48
_FAR_BETTER, _CHANCE = 0.25, 0.01  # A gain in accuracy, and the p-value that it needs.
_CLEARLY_BETTER = 0.05  # The p-value by which one recipe is recommended over another.
_EDGE = "Use the framing of the training code: a crop also helps by cutting off a shortcut at the picture's edge."
_USUAL_SIDE, _CROPPED_SHARE = 224, 0.875


class _Tried(NamedTuple):
    settings: ClassifierSettings
    size: tuple[int, int] | None
    is_right: NDArray[np.bool_]
    likelihood: float  # The mean probability of the true class, which orders recipes of equal accuracy.
    classes: list[str] | None  # For a model without names, the order of the folders that fits best.

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())

    @property
    def flags(self) -> str:
        settings = self.settings
        given = {"preprocess": settings.preprocess, "size": settings.resize, "crop": settings.crop}
        words = (f"--{key} {'x'.join(map(str, np.ravel(value)))}" for key, value in given.items() if value)
        return " ".join(words) + {"bgr": " --channels bgr", 3: " --channels rgb"}.get(settings.channels or 0, "")

    def is_better(self, other: "_Tried", chance: float) -> bool:
        gained, lost = (self.is_right & ~other.is_right).sum(), (other.is_right & ~self.is_right).sum()
        return bool(sign_test(gained, lost) <= chance)


def check_recipe(classifier: Classifier, dataset: Dataset) -> None:
    """Raises `CofError` if another recipe is far more accurate. A model that is mostly right is not tried further."""
    settings = classifier.settings
    is_off = settings.check_preprocessing is False or settings.check_class_order is False
    if is_off or not isinstance(classifier.preprocessor, TensorPreprocessor):
        return
    search = _Search(classifier.model, dataset)
    if (stated := search.measure(classifier)) is None or stated.accuracy > 1 - _FAR_BETTER:
        return
    tried = search.around(settings)
    better = [one for one in tried if one.accuracy >= stated.accuracy + _FAR_BETTER and one.is_better(stated, _CHANCE)]
    better = list(filter(search.fits, better))
    count = len(stated.is_right)
    result = f"With `{classifier.preprocessor}` the model is right on {stated.accuracy:.0%} of {count} images."
    if any(one.settings.crop == settings.crop for one in better):
        raise CofError(
            f"The preprocessing seems to be wrong. {result} {search.advice(tried, settings)}\n"
            "If yours is right, set `classifier: {check_preprocessing: false}` in the test file."
        )
    if better:  # Stopping here would send the user to a crop that hides the very shortcut that the run is to find.
        logger.warning(f"{result} With `{better[0].flags}` it is right on {better[0].accuracy:.0%}. {_EDGE}")


def suggest_recipe(error: ScalingNotStated, dataset: Dataset) -> NoReturn:
    """Raises the error, with the flags that fit the images best if their classes can tell."""
    search, settings = _Search(error.model, dataset), error.settings
    has_size = settings.resize or settings.crop or (error.model.shape and None not in error.model.shape)
    tried = search.around(settings if has_size else settings.model_copy(update={"resize": _USUAL_SIDE}))
    if not tried:
        raise error
    if not search.fits(tried[0]):
        best = f"the best, `{tried[0].flags}`, is right on {tried[0].accuracy:.0%}"
        raise CofError(f"{error} No usual recipe fits the images' classes: {best}.") from None
    size = "" if has_size else f"\nThe model states no size, so {_USUAL_SIDE} was tried. Give the one of its training."
    raise CofError(
        f"Nothing says which pixel values this model expects. {search.advice(tried, settings)}{size}"
    ) from None


class _Search:
    def __init__(self, model: LoadedModel, dataset: Dataset) -> None:
        self._model, self._dataset = model, dataset
        self._items: list[DatasetImage] = [item for item in dataset.sample(_IMAGES, 0).items if len(item.classes) == 1]

    def fits(self, tried: _Tried) -> bool:
        """Whether it gets halfway from one answer for all images to no error. Any bad recipe may give one answer."""
        commonest = np.unique([str(item.true_class) for item in self._items], return_counts=True)[1].max()
        return bool(commonest < len(self._items) and tried.accuracy >= (1 + commonest / len(self._items)) / 2)

    def around(self, settings: ClassifierSettings) -> list[_Tried]:
        """The best comes first. The scalings are tried, and then the best with BGR, and with or without a crop."""
        unscaled = {"mean": None, "std": None}
        tried = self._ranked(settings, [unscaled | {"preprocess": name} for name in SCALINGS], [])
        if tried:
            colours = {"channels": 3 if settings.channels == "bgr" else "bgr"}
            changes = [colours, *([] if self.fits(tried[0]) else (colours | {"preprocess": one} for one in SCALINGS))]
            tried = self._ranked(tried[0].settings, changes, tried)
            tried = self._ranked(tried[0].settings, list(_other_framing(tried[0])), tried)
        return tried

    def advice(self, tried: list[_Tried], stated: ClassifierSettings) -> str:
        """Of the recipes that fit about equally, it names the one that departs least from the `stated` settings."""
        alike = [one for one in tried if not tried[0].is_better(one, _CLEARLY_BETTER)]
        keys = "crop", "channels", "preprocess"
        best = min(alike, key=lambda one: [getattr(one.settings, key) != getattr(stated, key) for key in keys])
        names = ""
        if best.classes:
            order = "folders" if best.classes == self._dataset.classes else f"'{','.join(best.classes)}'"
            names = f" --classes {order}"
        table = "".join(f"\n  {one.accuracy:4.0%}  {one.flags}" for one in tried)
        notes = ["Others fit about as well, so compare it with the training code."] * (len(alike) > 1)
        notes += [f"The model has no class names, and these fit: {format_names(best.classes or (), 4)}."] * bool(names)
        notes += [_EDGE] * (best.settings.crop != stated.crop)
        heading = f"The accuracy of the usual recipes, on {len(best.is_right)} images, is:"
        return "\n".join([heading + table, f"Give: {best.flags}{names}", *notes])

    def _ranked(self, settings: ClassifierSettings, changes: list[dict[str, Any]], known: list[_Tried]) -> list[_Tried]:
        tried = list(known)
        for candidate in (settings.model_copy(update=change) for change in changes):
            with suppress(CofError):  # A model need not take every recipe.
                if self._items and all(candidate != one.settings for one in tried):
                    example = self._items[0].load(enough_side(0))
                    classifier = Classifier(self._model, candidate, [example], self._dataset.classes)
                    tried += filter(None, [self.measure(classifier)])
        return sorted(tried, key=lambda one: (-one.accuracy, -one.likelihood))

    def measure(self, classifier: Classifier) -> _Tried | None:
        """None if the data's classes cannot be matched to the model's."""
        orders = self._orders(classifier)
        if not orders or classifier.threshold or not PixelScaling.is_specified(classifier.settings):
            return None
        assert isinstance(classifier.preprocessor, TensorPreprocessor)
        # Each recipe reads the images again, so large photos are decoded only as finely as the model can see them.
        size, prepared, classes = classifier.preprocessor.size, [], []
        least_side = enough_side(max(size)) if size and not classifier.sees_grain else None
        for item in self._items:
            with suppress(ImageError):  # The run reports such images.
                if item.true_class in orders[0]:
                    prepared.append(classifier.preparer(item.load(least_side))(None))
                    classes.append(item.true_class)
        if len(set(classes)) < 2:
            return None
        answers = classifier.predict(prepared)
        given = np.array([answer.class_id for answer in answers])
        ids = max(orders, key=lambda ids: (given == [ids[name] for name in classes]).sum())
        truth = [ids[name] for name in classes]
        scores = [0 if one.scores is None else one.scores[true] for one, true in zip(answers, truth, strict=True)]
        names = None if classifier.names else list(ids)
        return _Tried(classifier.settings, size, given == truth, float(np.mean(scores)), names)

    def _orders(self, classifier: Classifier) -> list[dict[str, int]]:
        if classifier.names:
            return list(filter(None, [true_class_ids(classifier, self._dataset)]))
        if classifier.class_count != len(self._dataset.classes):
            return []
        return [{name: number for number, name in enumerate(order)} for order in usual_orders(self._dataset.classes)]


def _other_framing(tried: _Tried) -> Iterator[dict[str, Any]]:
    """A stretch in place of a centre crop, or the reverse."""
    if tried.size and tried.size[0] == (side := tried.size[1]):
        is_cropped = tried.settings.crop is not None
        yield {"resize": side, "crop": None} if is_cropped else {"resize": round(side / _CROPPED_SHARE), "crop": side}
