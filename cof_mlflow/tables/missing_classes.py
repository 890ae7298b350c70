"""The classes that a run cannot speak for, because it has none of their images, or lost most of them."""

from collections.abc import Sequence

import pandas as pd

from cof_mlflow.tables.multilabel import is_multilabel
from cof_mlflow.tables.selection import explained_images


def classes_without_images(images: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """`names` are the model's classes, by id. Without true classes, an image has the class that the model gives it."""
    explained = explained_images(images)
    if is_multilabel(images):
        true = explained["true_classes"].explode().dropna()
        present = set(true) or {*explained["original_classes"].explode(), *explained["true_class"]}
        return [name for name in names if name not in present]
    ids = set(explained["true_class_id"].dropna()) or set(explained["original_class_id"].dropna())
    return [name for class_id, name in enumerate(names) if ids and class_id not in ids]


def classes_mostly_skipped(images: pd.DataFrame) -> list[str]:
    skipped = images["error"].notna().groupby(images["true_class"]).mean()
    return list(skipped.index[skipped > 0.5])
