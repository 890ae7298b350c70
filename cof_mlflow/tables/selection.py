"""Which images and which attempted edits a table counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cof_mlflow._util.errors import CofError, suggest_name
from cof_mlflow.core.schema import LOOK_COLUMNS, LOOK_EDIT, PROBE_EDIT, TRAINING_EDIT, Role
from cof_mlflow.tables.multilabel import class_names, is_multilabel

ONLY = ("misclassified", "corrected")


def explained_images(images: pd.DataFrame) -> pd.DataFrame:
    """The images that were not skipped, with the `class` and `true_class` that tables show."""
    explained = _where(images, images["error"].isna())
    if "shown_class" in images:
        return explained.assign(**{"class": explained["shown_class"], "true_class": explained["shown_true_class"]})
    shared = shared_names((explained, "original_class"), (explained, "true_class"))
    shown = {
        "class": with_ids(explained, "original_class", shared),
        "true_class": with_ids(explained, "true_class", shared),
    }
    return explained.assign(**shown)


def distinct_images(images: pd.DataFrame) -> pd.DataFrame:
    """As `explained_images`, with only the first of several identical files. A copy is no new evidence."""
    explained = explained_images(images)
    return _where(explained, ~(explained["is_copy"] if "is_copy" in images else _is_copy(explained)))


def with_whole_run_columns(images: pd.DataFrame) -> pd.DataFrame:
    """Adds what only all images together can tell, so that the two functions above are right for any part of them."""
    explained = explained_images(images)
    return images.assign(
        shown_class=explained["class"],
        shown_true_class=explained["true_class"],
        unit_size=unit_sizes(images),
        is_copy=_is_copy(explained).reindex(images.index, fill_value=False),
    )


def _is_copy(images: pd.DataFrame) -> pd.Series:
    return images["content_hash"].duplicated() & images["content_hash"].notna()


def _where(rows: pd.DataFrame, keep: pd.Series) -> pd.DataFrame:
    """Usually all rows are kept, and then no copy is made."""
    return rows if keep.all() else rows[keep]


def shared_names(*columns: tuple[pd.DataFrame, str]) -> set[str]:
    """The class names that belong to several class ids. Two classes with one name must not become one group."""
    pairs = set()
    for table, name in columns:
        known = table[[name, f"{name}_id"]].drop_duplicates().dropna()
        pairs |= set(known.itertuples(index=False, name=None))
    return {name for name, ids in Counter(name for name, _ in pairs).items() if ids > 1}


def with_ids(table: pd.DataFrame, column: str, shared: set[str]) -> pd.Series:
    """The column's class names, with the id added to each name in `shared`, as in `crane (134)`."""
    names = table[column]
    return names.where(~names.isin(shared), names + " (" + table[f"{column}_id"].astype(str) + ")") if shared else names


def single_edits(results: pd.DataFrame, role: Role = Role.SEGMENT) -> pd.DataFrame:
    """The result rows of one role: by default the paper's edits, of one segment each.

    Two columns are added: `made` is False for a failed edit, and `flip` is `counterfactual` with False for null.
    """
    positions = np.flatnonzero(results["role"] == role)
    # The rows are usually contiguous, and then a slice avoids a copy.
    is_contiguous = len(positions) and positions[-1] - positions[0] + 1 == len(positions)
    rows = results.iloc[positions[0] : positions[-1] + 1] if is_contiguous else results.iloc[positions]
    return rows.assign(made=rows["error"].isna(), flip=rows["counterfactual"].fillna(False).astype(bool))


def counted_edits(results: pd.DataFrame) -> pd.DataFrame:
    """As `single_edits`, with the cues that no image has a mask of: looks, probes and those of training images.

    The first time that such a cue is added to an image counts as its edit.
    """
    rows = single_edits(results)
    added = results[results["edit"].isin([LOOK_EDIT, TRAINING_EDIT, PROBE_EDIT]) & ~results["follow_up"].fillna(True)]
    added = [single_edits(added, role).drop_duplicates(["label", "image_id"]) for role in (Role.TRANSPLANT, Role.PROBE)]
    return pd.concat([rows, *parts]) if (parts := [part for part in added if len(part)]) else rows


def unit_sizes(images: pd.DataFrame) -> pd.Series:
    """How many of the run's images belong to each image's unit.

    The images of a unit may all say the same. So an interval over some images divides their number by the mean of
    this, which leaves at most as many as they have units.
    """
    if "unit_size" in images:
        return images["unit_size"]
    return images["unit"].map(images.loc[images["error"].isna(), "unit"].value_counts()).astype(float).fillna(1)


def one_per_unit(images: pd.DataFrame) -> pd.DataFrame:
    """A unit's first image by its content hash, which favours no class."""
    ordered = images.sort_values("content_hash", kind="stable")
    return _where(images, (ordered["unit"].isna() | ~ordered["unit"].duplicated())[images.index])


def look_values(images: pd.DataFrame) -> pd.DataFrame:
    """A column for each look that was measured, by image id."""
    columns = images[images["error"].isna()].set_index("image_id").reindex(columns=list(LOOK_COLUMNS.values()))
    values = columns.set_axis(list(LOOK_COLUMNS), axis=1)
    return values.dropna(axis=1, how="all").dropna(how="all")


@dataclass(frozen=True)
class Selection:
    classes: Sequence[str] = ()
    labels: Sequence[str] = ()
    edits: Sequence[str] = ()
    only: str | None = None

    def __post_init__(self) -> None:
        if self.only is not None and self.only not in ONLY:
            raise CofError(f"--only cannot be '{self.only}'. {suggest_name(self.only, ONLY)}")

    def images(self, images: pd.DataFrame) -> pd.DataFrame:
        images = explained_images(images.assign(unit_size=unit_sizes(images)))
        if self.classes:
            images = images[images["class"].isin(self.classes) | images["original_class"].isin(self.classes)]
        return images[~images["correct"].fillna(True).astype(bool)] if self.only else images

    def apply(
        self, results: pd.DataFrame, images: pd.DataFrame, role: Role = Role.SEGMENT
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The selected attempts and images. Labels and edits select attempts only, never images."""
        images = self.images(images)
        rows = counted_edits(results) if role == Role.SEGMENT else single_edits(results, role)
        if self.classes or self.only:
            rows = rows[rows["image_id"].isin(images["image_id"])]
        if self.labels:
            rows = rows[rows["label"].isin(self.labels)]
        if self.edits:
            rows = rows[rows["edit"].isin(self.edits)]
        if self.only == "corrected":
            rows = rows.assign(flip=rows["flip"] & reaches_true_class(rows))
        return rows, images

    def unknown_names(self, rows: pd.DataFrame, images: pd.DataFrame) -> list[str]:
        """A sentence for each selected name that the run does not hold. `rows` have its labels and edits."""
        explained = explained_images(images)
        predicted, problems = pd.concat([explained["class"], explained["original_class"]]), []
        for flag, wanted, found in (
            ("--class", self.classes, pd.Series(class_names(images)) if is_multilabel(images) else predicted),
            ("--label", self.labels, rows["label"]),
            ("--edit", self.edits, rows["edit"]),
        ):
            names = sorted(found.dropna().unique())
            problems += [
                f"{flag} '{name}' never occurs in this run. {suggest_name(name, names)}"
                for name in wanted
                if name not in names
            ]
        return problems


def with_rightness(rows: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Adds whether the model `was_right` and `is_right` after the edit: 1, 0, or NaN where that is not known."""
    own = images.set_index("image_id").reindex(rows["image_id"]).set_axis(rows.index)
    was_right, is_right = own["correct"].astype(float), reaches_true_class(rows).astype(float)
    if is_multilabel(images):
        sets = zip(own["true_classes"], own["true_class"], rows["edited_classes"], strict=True)
        is_right = pd.Series([_has_true_classes(*three) for three in sets], rows.index, float)
    is_known = was_right.notna() & rows["error"].isna()
    return rows.assign(was_right=was_right.where(is_known), is_right=is_right.where(is_known))


def _has_true_classes(stated: object, folder: object, given: object) -> bool:
    """A class folder says that an image has that class, and nothing of the others."""
    if not isinstance(given, np.ndarray | list):
        return False
    return set(stated) == set(given) if isinstance(stated, np.ndarray | list) else folder in set(given)


def reaches_true_class(rows: pd.DataFrame) -> pd.Series:
    by_id = (rows["edited_class_id"] == rows["true_class_id"]).fillna(False).astype(bool)
    return by_id | (rows["edited_class_id"].isna() & (rows["edited_class"] == rows["true_class"]))
