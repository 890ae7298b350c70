"""Reasons to distrust a finished run's table, each as a sentence."""

import re
from collections.abc import Iterator

import pandas as pd

from cof_mlflow._util.errors import format_names, suggest_name
from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label, probe_labels, searches_further
from cof_mlflow.core.prediction import MODEL_FAILED
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import REMAINDERS, SUBJECT, SURROUNDINGS, UNRECOGNISED
from cof_mlflow.tables.comparison import collapsed_class
from cof_mlflow.tables.multilabel import is_multilabel
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import distinct_images, explained_images, single_edits

_MIN_PIXEL_CHANGE = 0.01  # This is a mean change of 2.5 grey levels, about that of saving a JPEG again.
_MIN_IMAGES, _NEAR_CHANCE = 5, 0.2
_IMAGE_NAMES = re.compile(  # Each warning that names images, and what it says before it does.
    r"^(Skipped \d+ of \d+ images|\d+ of \d+ images have no mask|The edit .*? failed on \d+ segments"
    r"|\d+ further pictures, such as controls, are left out|\d+ samples have no picture)[:,.] .*",
    re.DOTALL,
)
_LIKELY_CAUSE = "preprocessing is the likely cause. Check --preprocess, --size and the order of --classes."


def run_warnings(run: RunTables, test: ShortcutTest, class_count: int) -> list[str]:
    images, failures = run.images, run.gather(_first_failures)
    return [
        *_poor_predictions(images, class_count),
        *_missing_images(images),
        *_missing_results(run, failures[failures["is_single"]]),
        *_failed_controls(failures[~failures["is_single"]]),
        *_identical_images(images),
        *_whole_picture_masks(run),
        *_faint_edits(run, test),
        *_absent_labels(run.by_edit, test),
        *_exhausted_budget(images, test),
    ]


def without_image_names(warning: str) -> str:
    """For a page that is passed on. A file's name may be that of a patient."""
    return _IMAGE_NAMES.sub(r"\1.", warning)


def data_warnings(images: pd.DataFrame) -> list[str]:
    return [*_missing_images(images), *_identical_images(images)]


def _poor_predictions(images: pd.DataFrame, class_count: int) -> Iterator[str]:
    explained = explained_images(images)
    correct = explained["correct"].dropna()
    chance = 1 / max(2, class_count or explained["true_class"].nunique())
    if is_multilabel(images):  # An image is right only if all its classes are, which is seldom even for a good model.
        correct = correct.head(0)
    one_class = (
        len(explained) >= _MIN_IMAGES and explained["class"].nunique() == 1 and not (len(correct) and correct.all())
    )
    if name := collapsed_class(images) or (one_class and explained["class"].iloc[0]):
        yield f"The model calls (nearly) every image '{name}'. Unless they all are, {_LIKELY_CAUSE}"
    elif len(correct) >= _MIN_IMAGES and correct.mean() <= chance + _NEAR_CHANCE * (1 - chance):
        yield f"Accuracy is {correct.mean():.0%}, where chance gives {chance:.0%}, so {_LIKELY_CAUSE}"


def _missing_images(images: pd.DataFrame) -> Iterator[str]:
    skipped = images[images["error"].notna()]
    if len(skipped):
        named = format_names(skipped["image_id"] + " (" + skipped["error"] + ")", 5)
        yield f"Skipped {len(skipped)} of {len(images)} images: {named}. images.parquet lists them all."
    explained = explained_images(images)
    if len(without_mask := explained.loc[~explained["annotated"], "image_id"]):
        yield f"{len(without_mask)} of {len(explained)} images have no mask: {format_names(without_mask, 3)}."


def _first_failures(piece: Piece) -> pd.DataFrame:
    """The first failure of each single edit, and the model's first on any other row, each with its `count`."""
    rows = piece.results.dropna(subset="error").sort_values("image_id", kind="stable")
    is_single = rows["role"] == Role.SEGMENT
    rows = rows[["image_id", "error"]].assign(is_single=is_single, edit=rows["edit"].where(is_single, ""))
    rows = rows[is_single | rows["error"].str.startswith(MODEL_FAILED)]
    return rows.assign(count=rows.groupby("edit")["error"].transform("size")).drop_duplicates("edit")


def _missing_results(run: RunTables, failures: pd.DataFrame) -> Iterator[str]:
    for edit, failed in failures.groupby("edit"):
        first, count = failed.iloc[0], failed["count"].sum()
        yield f"The edit {edit} failed on {count} segments, first in {first['image_id']}: {first['error']}."
    if run.by_edit.empty:
        yield "No segment was found in any image, so nothing was tested."


def _failed_controls(failures: pd.DataFrame) -> Iterator[str]:
    if count := failures["count"].sum():
        image_id, error = failures[["image_id", "error"]].iloc[0]
        yield f"{count} further pictures, such as controls, are left out. On one of {image_id}, {error}."


def _identical_images(images: pd.DataFrame) -> Iterator[str]:
    if copies := len(explained_images(images)) - len(distinct_images(images)):
        yield f"{copies} images are exact copies of others. The tables count them; verdicts and the gate do not."


def _whole_picture_masks(run: RunTables) -> Iterator[str]:
    def count(piece: Piece) -> pd.DataFrame:
        rows = single_edits(piece.results)
        covers = rows.groupby(["label", "image_id"])["covers_picture"].any()
        return covers.groupby("label").agg(["sum", "size"]).drop(UNRECOGNISED, errors="ignore")

    counts = run.total(count)
    if SURROUNDINGS not in counts.index:  # As with `--subject all`, where the subject is meant to cover the picture.
        counts = counts.drop(SUBJECT, errors="ignore")
    counts = counts.query("sum > 0").sort_values("sum", ascending=False)
    if len(counts):
        named = format_names((f"{label} in {count} of {size} images" for label, count, size in counts.itertuples()), 5)
        yield (
            f"Some masks cover over 90% of the picture, and so probably the subject too: {named}. "
            "Verdicts leave those out. Look at the masks with `cof segment`."
        )


def _faint_edits(run: RunTables, test: ShortcutTest) -> Iterator[str]:
    def count(piece: Piece) -> pd.DataFrame:
        rows = single_edits(piece.results)
        is_faint = rows["pixel_change"] < _MIN_PIXEL_CHANGE
        return rows.assign(faint=is_faint).groupby(["edit", "label"])[["faint", "made"]].sum()

    counts = run.total(count)
    is_chosen = ~counts.index.isin(concepts_by_label(test), level="label")  # Nobody chose a concept's edit.
    for edit, faint in counts[is_chosen & (2 * counts["faint"] > counts["made"])].groupby("edit"):
        yield (
            f"{edit} barely changes the pixels of {format_names(faint.index.get_level_values('label'))}, so a "
            "low frequency there is no evidence. Give such cues another edit, such as fill or noise, with "
            "`edits_by_label`."
        )


def _absent_labels(rows: pd.DataFrame, test: ShortcutTest) -> Iterator[str]:
    found = sorted({*rows["label"].unique(), *test.looks, *probe_labels(test)})
    for label in test.labels.keep:
        merged = [name for name, members in test.labels.merge.items() if label in members]
        if not {label, *merged} & set(found):
            yield f"The label '{label}' in `keep` never occurs."
    named = {label: "expected label" for labels in test.expect.values() for label in labels if label not in REMAINDERS}
    named |= {
        label: "`edits_by_label` label"
        for label, edits in test.edits_by_label.items()
        if edits and label not in concepts_by_label(test)
    }
    for label, description in named.items():
        if found and label not in found and test.edits_by_label.get(label, test.edits):
            yield f"The {description} '{label}' never occurs. {suggest_name(label, found)}"


def _exhausted_budget(images: pd.DataFrame, test: ShortcutTest) -> Iterator[str]:
    if searches_further(test) and (spent := (images["search_calls"] >= test.sets.budget).sum()):
        yield (
            f"The searches used all {test.sets.budget} calls in {spent} images, so they may have missed a set there. "
            "Raise `budget` under `sets:` in the test file."
        )
