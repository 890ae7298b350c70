"""Reads the run of a multi-label model as one run of a yes-or-no model for each class.

In the view of `cat`, an image's class is `cat` or its absence, and a
counterfactual is that score crossing the threshold in either direction.
"""

from functools import cached_property

import numpy as np
import pandas as pd


def is_multilabel(images: pd.DataFrame) -> bool:
    return bool(images["threshold"].notna().any())


def class_names(images: pd.DataFrame) -> list[str]:
    """A multi-label model's classes. For any other model the list is empty."""
    return list(next(iter(images["class_names"].dropna()), []))


def images_for_class(images: pd.DataFrame, name: str) -> pd.DataFrame:
    images = images[images["error"].isna()]
    score = pd.Series(np.stack(images["original_scores"])[:, class_names(images).index(name)], images.index)
    has_it = score >= images["threshold"]
    truly = [
        (True if own == name else None) if stated is None else name in stated
        for own, stated in zip(images["true_class"], images["true_classes"], strict=True)
    ]
    truth = pd.Series(truly, images.index, "boolean")
    columns = _class_columns("original_class", has_it, name) | _class_columns("true_class", truth, name)
    if "shown_class" in images:
        columns |= {"shown_class": columns["original_class"], "shown_true_class": columns["true_class"]}
    return images.assign(
        **columns, original_score=score.where(has_it, 1 - score), correct=truth == has_it, threshold=None
    )


def _class_columns(column: str, has_it: pd.Series, name: str) -> dict[str, pd.Series]:
    ids = has_it.astype("Int64")
    return {column: ids.map({0: f"not {name}", 1: name}).astype(object), f"{column}_id": ids}


class ClassViews:
    def __init__(self, results: pd.DataFrame, images: pd.DataFrame) -> None:
        self._results, self._images = results, images
        self._names, self._threshold = class_names(images), images["threshold"].max()

    @cached_property
    def _scores(self) -> np.ndarray:
        """A row for each result, which is NaN for a failed edit."""
        missing = np.full(len(self._names), np.nan)
        rows = [missing if scores is None else scores for scores in self._results["edited_scores"]]
        return np.array(rows).reshape(len(rows), len(self._names))

    @property
    def names(self) -> list[str]:
        """The classes that the model gives to some of these pictures."""
        given = set(self._images["original_classes"].explode())
        reached = (self._scores >= self._threshold).any(axis=0)
        return [name for name, one in zip(self._names, reached, strict=True) if one or name in given]

    def view(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The results and the images."""
        images, results = images_for_class(self._images, name), self._results
        own = images.set_index("image_id").reindex(results["image_id"]).set_axis(results.index)
        had_it = own["original_class_id"].astype("Int64") == 1
        score = pd.Series(self._scores[:, self._names.index(name)], results.index)
        has_it = (score >= self._threshold).astype("boolean").mask(score.isna())
        results = results.assign(
            **own[["original_class", "original_class_id", "original_score", "true_class", "true_class_id"]],
            **_class_columns("edited_class", has_it, name),
            edited_score=score.where(had_it.astype(bool), 1 - score),
            counterfactual=has_it != had_it,
        )
        return results, images
