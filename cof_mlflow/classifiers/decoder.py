"""Turns a model's scores or labels into predictions, with the names of their classes."""

from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.errors import CofError, check_name_lengths, format_names
from cof_mlflow.classifiers.classes import choose_names
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.outputs import (
    ModelOutput,
    OutputKind,
    check_same_columns,
    probabilities,
    refuse_independent_scores,
)
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.core.prediction import Prediction, name_of_classes

_MAX_MULTILABEL_CLASSES = 200  # The analysis goes through the results once for each.


class Decoder:
    """`output` is the model's answer to the trial pictures, and `folders` are the data's classes."""

    def __init__(
        self,
        model: LoadedModel,
        settings: ClassifierSettings,
        kind: OutputKind,
        output: ModelOutput,
        folders: list[str],
    ) -> None:
        self.kind, self.threshold = kind, _threshold(settings, model)  # It is None unless multi-label.
        self.names = choose_names(settings, model.classes or output.names, folders)
        check_name_lengths(self.names or (), "class")
        self._columns = output.names
        width = len(model.classes or ()) if output.scores is None else max(2, output.scores.shape[1])
        if self.threshold is not None:
            width = _multilabel_width(output, self.names)
            self.names = self.names or [str(index) for index in range(width)]
        if self.names and width and len(self.names) != width:
            raise CofError(
                f"The model has {width} classes, but there are {len(self.names)} names: {format_names(self.names)}."
            )
        self._ids = {name: index for index, name in enumerate(self.names or ())}
        self.gives_names = output.labels is not None and output.labels.dtype.kind in "US"
        self.class_count = width or len(self.names or ())  # It is 0 if the number is unknown.
        self.must_add_up = False  # It is set after the stability check, whose message says more about a random model.

    def __call__(self, output: ModelOutput) -> list[Prediction]:
        if output.scores is None:
            assert output.labels is not None
            return [self._prediction(label, None) for label in output.labels.tolist()]
        check_same_columns([self._columns, output.names] if self._columns and output.names else [])
        scores = probabilities(output.scores, self.kind, independent=self.threshold is not None)
        if self.threshold is not None:
            given = (tuple(compress(self.names or (), row >= self.threshold)) for row in scores)
            return [Prediction(None, name_of_classes(one), row, one) for one, row in zip(given, scores, strict=True)]
        if output.labels is None and self.must_add_up:
            refuse_independent_scores(scores)
        labels = scores.argmax(axis=1) if output.labels is None else output.labels
        return [self._prediction(label, row) for label, row in zip(labels.tolist(), scores, strict=True)]

    def _prediction(self, label: Any, scores: NDArray[np.float64] | None) -> Prediction:
        if not self.names:
            if isinstance(label, int):
                return Prediction(label, str(label), scores)
            check_name_lengths([str(label)], "class")
            return Prediction(None, str(label), None)
        class_id = label if isinstance(label, int) else self._ids.get(str(label), -1)
        if not 0 <= class_id < len(self.names):
            raise CofError(
                f"The model gave the class {label!r}, which is not among its names: {format_names(self.names)}."
            )
        return Prediction(class_id, self.names[class_id], scores)


def _threshold(settings: ClassifierSettings, model: LoadedModel) -> float | None:
    if settings.outputs == "multilabel" or (model.multi_label and settings.outputs is None):
        return settings.threshold or 0.5
    if settings.threshold is not None:
        raise CofError("`threshold` is for a multi-label model. Add `outputs: multilabel`, or remove it.")
    return None


def _multilabel_width(output: ModelOutput, names: list[str] | None) -> int:
    if output.scores is None:
        raise CofError("`outputs: multilabel` needs a score for each class, and the model gives one label.")
    if (width := output.scores.shape[1]) > _MAX_MULTILABEL_CLASSES:
        raise CofError(f"The model has {width} classes, and the limit for multi-label is {_MAX_MULTILABEL_CLASSES}.")
    if names and len(set(names)) < len(names):
        raise CofError(f"Each class of a multi-label model needs its own name: {format_names(names)}.")
    return width
