"""Parses a model's output: logits, probabilities, a single score or labels, bare or in a container."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, softmax

from cof_mlflow._util.errors import CofError, format_names, suggest_name

OutputKind = Literal["logits", "probabilities", "labels"]

_SCORE_KEYS = ("probabilities", "probability", "probs", "proba", "logits", "scores", "output_probability")
_LABEL_KEYS = (
    *("label", "labels", "class", "classes", "prediction", "predictions", "pred", "preds", "predicted", "output_label"),
    *("predicted_class", "predicted_label", "class_id", "class_ids", "label_id", "class_name", "class_index"),
)


_TOP_K_MESSAGE = "The model gives its top classes with their scores. It must give one label, or a score for each class."


class CallFailed(CofError):
    """The model raised, or gave no usable scores. That may be due to one picture of the batch."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class ModelOutput(NamedTuple):
    scores: NDArray[np.float64] | None  # (images, classes), or (images, 1) for a binary model.
    labels: NDArray[Any] | None  # Class ids or names.
    names: list[str] | None = None  # The names of the score columns, if the output has any.


def choose_output(raw: Any, wanted: str) -> Any:
    """One head of a model with several, by its key or its index."""
    if isinstance(raw, list) and raw and isinstance(raw[0], Mapping):
        raw = pd.DataFrame(raw)
    if isinstance(raw, pd.DataFrame):
        heads = {str(name): np.array(column.tolist()) for name, column in raw.items()}
    elif isinstance(raw, Mapping) or hasattr(raw, "_asdict"):
        heads = {str(key): value for key, value in (raw if isinstance(raw, Mapping) else raw._asdict()).items()}
    elif isinstance(raw, tuple) or (isinstance(raw, list) and all(hasattr(head, "shape") for head in raw)):
        heads = {str(index): head for index, head in enumerate(raw)}
    else:
        raise CofError(f"`output: {wanted}` chooses among several outputs, and the model has one. Remove it.")
    if wanted not in heads and not (wanted.isdecimal() and int(wanted) < len(heads)):
        raise CofError(f"The model has no output '{wanted}'. {suggest_name(wanted, heads)}")
    return heads[wanted] if wanted in heads else list(heads.values())[int(wanted)]


def parse_output(raw: Any, count: int, kind: OutputKind | None) -> ModelOutput:
    """Extracts the scores and labels from what the model returned for `count` images."""
    if isinstance(raw, list) and raw and isinstance(raw[0], Mapping):
        raw = pd.DataFrame(raw)
    if isinstance(raw, pd.DataFrame):
        raw = {name: np.array(column.tolist()) for name, column in raw.items()}
    if isinstance(raw, Mapping):
        return _parse_named_outputs({str(key): value for key, value in raw.items() if value is not None}, count, kind)
    if isinstance(raw, tuple) and raw and np.ndim(raw[0]) == 2:
        if any(np.shape(other) == np.shape(raw[0]) and _is_integer(other) for other in raw[1:]):
            raise CofError(_TOP_K_MESSAGE)
        raw = raw[0]  # (logits, features)
    elif isinstance(raw, list) and len(raw) not in (1, count) and all(np.shape(head)[:-1] == (count,) for head in raw):
        raise CofError(
            f"The model gives {len(raw)} outputs. Choose one with `classifier: {{output: 0}}` in the test file."
        )
    values = _one_row_per_image(raw, count)
    if values.dtype.kind == "f" and (
        np.isnan(values).any() or np.isposinf(values).any() or np.isneginf(values).all(axis=1).any()
    ):
        reason = "its scores hold NaN or infinity"
        raise CallFailed(f"The model cannot be used: {reason}. Check its weights, and --preprocess.", reason)
    if values.shape[1] == 1 and (values.dtype.kind != "f" or kind == "labels"):
        return ModelOutput(None, values[:, 0].astype(int) if values.dtype.kind in "fb" else values[:, 0])
    if values.dtype.kind not in "fiub":
        raise CofError(f"The model gives {values.shape[1]} texts for each image; it must give one label, or scores.")
    return ModelOutput(values.astype(np.float64), None)


def _parse_named_outputs(outputs: dict[str, Any], count: int, kind: OutputKind | None) -> ModelOutput:
    if len(outputs) == 1:
        return parse_output(next(iter(outputs.values())), count, kind)
    by_key = {key.lower(): value for key, value in outputs.items()}
    scores = next((parse_output(by_key[key], count, None) for key in _SCORE_KEYS if key in by_key), None)
    raw_labels = next((by_key[key] for key in _LABEL_KEYS if key in by_key), None)
    if scores and scores.scores is not None and _are_names_of(raw_labels, scores.scores):
        return _by_name(np.asarray(raw_labels).astype(str), scores.scores)
    labels = None if raw_labels is None else parse_output(raw_labels, count, None)
    if scores and labels and labels.scores is not None and _is_whole(labels.scores):
        if labels.scores.shape[1] > 1:
            raise CofError(_TOP_K_MESSAGE)
        labels = ModelOutput(None, labels.scores[:, 0].astype(int))  # A frame may hold ids as floats.
    if labels is not None and labels.labels is not None:
        # One number beside a label is the confidence in that label, not the probability of class 1.
        if scores is None or scores.scores is None or scores.scores.shape[1] == 1:
            return labels
        if labels.labels.dtype.kind in "iu" and not np.isin(labels.labels, range(scores.scores.shape[1])).all():
            raise CofError(
                f"The model gives the class ids {format_names(np.unique(labels.labels))} with "
                f"{scores.scores.shape[1]} scores. "
                "Ids must count the scores' columns from 0."
            )
        return scores._replace(labels=labels.labels)
    if output := scores or labels:
        others = [key for key, value in by_key.items() if key not in _SCORE_KEYS and np.size(value) == count]
        if output.scores is not None and output.scores.shape[1] == 1 and scores and others:
            raise CofError(
                f"The model gives one score beside `{others[0]}`, so it may be that of class 1 or of the predicted "
                "class. Call the class `label`, or give a score for each class."
            )
        return output
    columns = [_one_row_per_image(value, count) for value in outputs.values()]
    if all(column.shape[1] == 1 and column.dtype.kind == "f" for column in columns):
        numbered = list(outputs) == [str(index) for index in range(len(outputs))]
        return parse_output(np.hstack(columns), count, kind)._replace(names=None if numbered else list(outputs))
    raise CofError(
        f"The model gives several outputs ({format_names(outputs)}). Choose one with `classifier: {{output: KEY}}` in "
        "the test file, or call it `probabilities`, `logits` or `label`."
    )


def _are_names_of(labels: Any, scores: NDArray[np.float64]) -> bool:
    return np.shape(labels) == scores.shape and scores.shape[1] > 1 and isinstance(labels[0][0], str)


def _by_name(names: NDArray[np.str_], scores: NDArray[np.float64]) -> ModelOutput:
    """Each row names its own scores, as in Azure's AutoML. They are sorted, as a row may list its best first."""
    order = names.argsort(axis=1)
    check_same_columns(columns := np.take_along_axis(names, order, axis=1).tolist())
    return ModelOutput(np.take_along_axis(scores, order, axis=1), None, columns[0])


def check_same_columns(names: Sequence[list[str] | None]) -> None:
    if any(one != names[0] for one in names):
        raise CofError(_TOP_K_MESSAGE)


def _is_whole(values: NDArray[Any]) -> bool:
    return bool((values == values.round()).all())


def _is_integer(values: Any) -> bool:
    return "int" in str(getattr(values, "dtype", ""))


def _one_row_per_image(raw: Any, count: int) -> NDArray[Any]:
    """Converts a raw output to an array with one row for each of the `count` images."""
    if hasattr(raw, "detach"):  # A torch tensor. NumPy has no bfloat16.
        raw = (raw.float() if raw.is_floating_point() else raw).detach().cpu()
    if raw is None or (np.iterable(raw) and any(row is None for row in raw)):
        raise CallFailed("The model gave None in place of an answer.", "it gave None")
    values = np.asarray(raw)
    if values.dtype == object:
        values = np.array(values.tolist())
    if count == 1 and values.ndim < 2:  # `squeeze()` in a model also drops a batch of one.
        values = values.reshape(1, -1)
    if values.shape[:1] != (count,) or values.dtype == object:
        raise CofError(f"The model gave a {type(raw).__name__} of shape {values.shape} for {count} images.")
    if sum(side > 1 for side in values.shape[1:]) > 1:
        raise CofError(
            f"The model gives shape {values.shape[1:]} for each image, as a per-pixel or detection model does. "
            "It must be a classifier, with one score for each class."
        )
    return values.reshape(count, -1)


def infer_output_kind(output: ModelOutput) -> OutputKind:
    """Infers whether the model gives logits, probabilities or labels.

    This is decided once, on varied pictures, so that every batch is interpreted in the same way.
    """
    if output.scores is None:
        return "labels"
    scores = output.scores
    if _may_be_ids(scores):
        raise CofError(
            "The model gives whole numbers, which may be class ids or scores. Give ids as one column of integers, "
            "or set `classifier: {outputs: labels}`, `logits` or `probabilities` in the test file."
        )
    return "probabilities" if scores.min() >= 0 and scores.max() <= 1 + 1e-6 else "logits"


def _may_be_ids(scores: NDArray[np.float64]) -> bool:
    """Whether the scores could be class ids stored as floats, alone or each beside its confidence.

    A decision tree's probabilities are whole numbers too, but they sum to 1.
    """
    first, rest = scores[:, 0], scores[:, 1:]
    if not _is_whole(first) or first.min() < 0 or rest.shape[1] > 1:
        return False
    if not rest.size:
        return bool(first.max() > 1)
    return bool(np.ptp(first) and rest.min() > 0 and rest.max() <= 1 and np.abs(scores.sum(axis=1) - 1).max() > 0.01)


def probabilities(scores: NDArray[np.float64], kind: OutputKind, *, independent: bool = False) -> NDArray[np.float64]:
    """Converts scores to (images, classes) probabilities. A single score is taken to be that of class 1.

    `independent` scores, as a multi-label model gives them, each stand for their own class.
    """
    if kind == "logits":
        scores = expit(scores) if scores.shape[1] == 1 or independent else softmax(scores, axis=1)
    elif scores.min() < 0 or scores.max() > 1 + 1e-6:
        raise CofError(
            f"The model's scores were read as probabilities, but some are outside 0-1 ({scores.min():.3g} to "
            f"{scores.max():.3g}). Set `classifier: {{outputs: logits}}` in the test file."
        )
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 and not independent else scores


def refuse_independent_scores(probabilities: NDArray[np.float64]) -> None:
    """If only the best of independent scores counted, another could fall from 0.95 to 0.02 and be no flip."""
    if np.abs(probabilities.sum(axis=1) - 1).max() > 0.02:
        raise CofError(
            "The model's scores are independent sigmoids, as in a multi-label model: they do not add up to 1. Set "
            "`classifier: {outputs: multilabel}` in the test file. To read the highest as the one class, set "
            "`outputs: probabilities`, or `outputs: logits` if they are logits."
        )
