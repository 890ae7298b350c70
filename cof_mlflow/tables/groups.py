"""What a run says of each value of a manifest's column, such as each site."""

from typing import NamedTuple

import pandas as pd
from scipy import stats

from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.evidence.rule import ALPHA
from cof_mlflow.evidence.verdict import Verdicts
from cof_mlflow.tables.associations import association_table
from cof_mlflow.tables.consequences import holds_cue
from cof_mlflow.tables.multilabel import images_for_class, is_multilabel
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import distinct_images, explained_images, look_values, one_per_unit
from cof_mlflow.tables.statistics import ratio_interval

SMALL_GROUP = 20  # In units. With fewer, an accuracy's interval is some 40 points wide.
NO_GROUP, CLASS_PREFIX, CUE_PREFIX = "(blank)", "class: ", "cue: "
_COLUMNS = ["group", "images", "accuracy", "accuracy_low", "accuracy_high", "units", "is_small"]
_MOST_SHARES = 50  # Of classes, and of cues.
_LEAST_GAIN = 0.05  # In large data, any difference at all is significant.


def has_groups(images: pd.DataFrame) -> bool:
    return bool(images["group"].notna().any())


def _grouped(images: pd.DataFrame) -> pd.DataFrame:
    return explained_images(images.assign(group=images["group"].fillna(NO_GROUP)))


def group_accuracies(images: pd.DataFrame) -> pd.DataFrame:
    """The worst group comes first, and the small ones last."""
    if not has_groups(images):
        return pd.DataFrame(columns=_COLUMNS)
    rows = _grouped(images)
    rows = rows.assign(correct=rows["correct"].astype(float), unit=rows["unit"].fillna(rows["image_id"]))
    rows["unit_size"] = rows.groupby(["group", "unit"])["image_id"].transform("size")
    table = rows.groupby("group", as_index=False).agg(
        images=("image_id", "size"),
        accuracy=("correct", "mean"),
        scored=("correct", "count"),
        units=("unit", "nunique"),
        unit_size=("unit_size", "mean"),
    )
    low, high = ratio_interval(table["accuracy"] * table["scored"], table["scored"], unit_size=table["unit_size"])
    table = table.assign(accuracy_low=low, accuracy_high=high, is_small=table["units"] < SMALL_GROUP)
    return table.sort_values(["is_small", "accuracy", "group"], ignore_index=True)[_COLUMNS]


def worst_group(images: pd.DataFrame) -> pd.Series | None:
    """Its row of `group_accuracies`. A small group is the worst only if even its interval lies below the others."""
    table = group_accuracies(images).dropna(subset="accuracy")
    if table.empty:
        return None
    lower = table[table["accuracy_high"] < table["accuracy"].iloc[0]]
    return lower.loc[lower["accuracy"].idxmin()] if len(lower) else table.iloc[0]


def group_table(images: pd.DataFrame, areas: pd.DataFrame) -> pd.DataFrame:
    """The accuracies, with each group's share of each class and of each cue. A look counts above its median."""
    table = group_accuracies(images)
    if table.empty:
        return table
    rows, looks = _grouped(images).set_index("image_id"), look_values(images)
    classes = rows["true_classes"].explode() if rows["true_classes"].notna().any() else rows["true_class"]
    labels = areas.loc[areas["label"] != UNRECOGNISED].set_index("image_id")["label"]
    shares = [
        _presence(classes, rows.index).add_prefix(CLASS_PREFIX),
        _presence(labels, rows.index).add_prefix(CUE_PREFIX),
    ]
    shares.append((looks > looks.median()).add_prefix(CUE_PREFIX))
    return table.join(pd.concat(shares, axis=1).astype(float).groupby(rows["group"]).mean(), on="group")


def _presence(values: pd.Series, image_ids: pd.Index) -> pd.DataFrame:
    """For each of the commonest values, whether each image has it."""
    names = sorted(values.value_counts().index[:_MOST_SHARES])
    return pd.DataFrame({name: image_ids.isin(values.index[values == name]) for name in names}, image_ids)


class ClassGuess(NamedTuple):
    """How often the commonest true class is right: that of each image's group, and that of all images."""

    by_group: float
    overall: float


def class_from_group(images: pd.DataFrame) -> ClassGuess | None:
    """None unless the groups differ in their classes beyond chance. Small groups count as one."""
    rows = one_per_unit(distinct_images(_grouped(images))).dropna(subset="true_class")
    groups = rows["group"].where(rows.groupby("group")["group"].transform("size") >= 5, "")
    counts = pd.crosstab(groups, rows["true_class"])
    if min(counts.shape) < 2 or stats.chi2_contingency(counts).pvalue > ALPHA:
        return None
    # Each class counts alike, or a group that has all of a rare class would seem to tell nothing.
    shares = counts / counts.sum()
    guess = ClassGuess(float(shares.max(axis=1).sum()) / counts.shape[1], 1 / counts.shape[1])
    return guess if guess.by_group - guess.overall >= _LEAST_GAIN else None


def cues_by_group(images: pd.DataFrame, areas: pd.DataFrame, test: ShortcutTest) -> pd.DataFrame:
    """As `association_table`, with the `group` that each cue tells best, and whether it `gives_group_away`."""
    table = association_table(images.assign(true_class=images["group"], true_class_id=None), areas, test)
    return table.rename(columns={"class": "group", "gives_class_away": "gives_group_away", "in_class": "in_group"})


class Harm(NamedTuple):
    group: str
    misled: int  # The group's images that the model gets wrong in the way that the cue would cause.
    images: int
    share_elsewhere: float


def most_harmed(run: RunTables, verdicts: Verdicts, label: str, class_name: str) -> Harm | None:
    """The group with the largest share of the errors that a finding would cause. None if there are no such errors.

    Those are the images that have the cue and are wrongly given its class, and those of its class that lack the cue
    and are missed.
    """
    rows = _grouped(images_for_class(run.images, class_name) if is_multilabel(run.images) else run.images)
    has_cue, is_wrong = (
        holds_cue(run, verdicts, label, class_name)[rows.index],
        ~rows["correct"].fillna(True).astype(bool),
    )
    misled = is_wrong & (rows["class"].where(has_cue, rows["true_class"]) == class_name).fillna(False)
    counts = misled.groupby(rows["group"]).agg(["sum", "size"])
    if not misled.any() or len(counts) < 2:
        return None
    # By the interval's lower end, so that one error in a group of two does not lead.
    group = counts.index[ratio_interval(counts["sum"], counts["size"])[0].argmax()]
    return Harm(
        group, counts.loc[group, "sum"], counts.loc[group, "size"], float(misled[rows["group"] != group].mean())
    )
