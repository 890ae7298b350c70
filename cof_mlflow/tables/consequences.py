"""What a finding means for the data: which images have the cue, and how accurate the model is with and without it."""

from typing import Any, NamedTuple

import pandas as pd

from cof_mlflow.core.schema import TRAINING_LOOK_EDIT
from cof_mlflow.core.segment import CONTEXT, SURROUNDINGS, UNRECOGNISED, CueKind
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.evidence.verdict import CONCERNS, Verdicts
from cof_mlflow.tables.multilabel import class_names, images_for_class, is_multilabel
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import explained_images, look_values, single_edits

_COLUMNS = [
    *("label", "kind", "verdict", "class", "direction", "images", "of_images", "images_in_class"),
    *("accuracy_with", "accuracy_without", "class_accuracy_with", "class_accuracy_without"),
    *("class_images_with", "class_images_without", "name", "classes"),
]
_MAX_CLASSES = 50


class LookSide(NamedTuple):
    """The images on one side of the value of a look that best tells a class from the others."""

    class_name: str
    direction: str  # As in `warmer`.
    image_ids: pd.Index


def look_side(label: str, images: pd.DataFrame, classes: list[str] | None = None) -> LookSide:
    """For the one of `classes` that the look tells best. A run without a model goes by the true classes.

    Two classes are told apart equally well, and then the smaller side counts as having the look.
    """
    if is_multilabel(images):
        classes = (classes or class_names(images))[:1]
        images = images_for_class(images, classes[0])
    explained = explained_images(images).set_index("image_id")
    values = look_values(images)[label].sort_values(kind="stable")
    names = explained["class"].fillna(explained["true_class"]).fillna("")[values.index]
    best, ends = None, (values != values.shift(-1)).to_numpy()
    for name in classes or names.value_counts().index[:_MAX_CLASSES]:
        member = names == name
        if not member.any():  # Only the training images have the class.
            member = names == (name := names.mode()[0])
        # Youden's index of each threshold, which is positive where the class has the high values.
        index = ((~member).cumsum() / max(1, (~member).sum()) - member.cumsum() / member.sum()) * ends
        cut = int(index.abs().argmax()) + 1
        is_high = index.iloc[cut - 1] > 0
        side = values.index[cut:] if is_high else values.index[:cut]
        merit = round(abs(index.iloc[cut - 1]), 9), -len(side)
        if best is None or merit > best[0]:
            best = merit, LookSide(name, LOOKS[label].high if is_high else LOOKS[label].low, side)
    assert best is not None
    return best[1]


def classes_concerned(verdicts: Verdicts, label: str) -> list[str]:
    """The classes in which the cue has the verdict that it has as a whole, if that is a concern, strongest first."""
    rows = verdicts.classes.merge(verdicts.labels[["label", "verdict"]])
    rows = rows[(rows["label"] == label) & rows["verdict"].isin(CONCERNS)]
    return list(rows.sort_values("gain_low", ascending=False, kind="stable")["class"])


def classes_of_look(verdicts: Verdicts, label: str) -> list[str]:
    """The class that the summary names for a look, or else all that are concerned."""
    named = verdicts.labels.loc[verdicts.labels["label"] == label, "evidence_class"].dropna()
    return list(named) or classes_concerned(verdicts, label)


def consequences(run: RunTables, verdicts: Verdicts) -> pd.DataFrame:
    """A row for each finding and each suspicion, in their order.

    `images` of `of_images` have the cue, and the model gives `images_in_class` of them the `class`. The accuracies are
    on all images with and without the cue, and on those whose true class is `class`.
    """
    images, labels, rows = explained_images(run.images), verdicts.labels, []
    labels = labels[labels["verdict"].isin(CONCERNS) & ~labels["label"].isin([UNRECOGNISED, CONTEXT])]
    holds = run.gather(lambda piece: _holds(piece, list(labels["label"]))) if len(labels) else pd.DataFrame()
    for found in labels.itertuples():
        row = {"label": found.label, "kind": verdicts.kinds.get(found.label), "verdict": found.verdict}
        row["name"] = verdicts.names.get(found.label, "")
        classes = row["classes"] = classes_concerned(verdicts, found.label)
        if is_multilabel(run.images):
            classes = (
                [found.evidence_class] if pd.notna(found.evidence_class) else (classes or class_names(run.images))[:1]
            )
            images = explained_images(images_for_class(run.images, classes[0]))
        name: str | None
        if found.label in look_values(images.head(1)) and str(found.evidence_edit) != TRAINING_LOOK_EDIT:
            side = look_side(found.label, run.images, classes_of_look(verdicts, found.label) or classes)
            has_cue, name = images["image_id"].isin(side.image_ids), side.class_name
            row["direction"] = side.direction
        else:
            has_cue = holds.loc[images.index, found.label]
            counts = images.loc[has_cue, "class"].value_counts()
            # A probe is in no image, and may disturb the model without favouring any class.
            commonest = (
                counts.reindex(classes or counts.index, fill_value=0).idxmax() if classes or len(counts) else None
            )
            name = found.evidence_class if pd.notna(found.evidence_class) else commonest
        rows.append(row | _accuracies(images, has_cue, name))
    return pd.DataFrame(rows, columns=_COLUMNS)


def holds_cue(run: RunTables, verdicts: Verdicts, label: str, class_name: str) -> pd.Series:
    """Whether each of the run's images has the cue, or for a look, is on the side of this class."""
    if verdicts.kinds.get(label) == CueKind.LOOK:
        return run.images["image_id"].isin(look_side(label, run.images, [class_name]).image_ids)
    return run.gather(lambda piece: _holds(piece, [label]))[label]


def _holds(piece: Piece, labels: list[str]) -> pd.DataFrame:
    """A column for each label, which says whether each image has it."""
    edits, ids = single_edits(piece.results), piece.images["image_id"]
    holders = {label: edits.loc[edits["label"] == label, "image_id"] for label in labels}
    return pd.DataFrame({label: ids.isin(own) | (label == SURROUNDINGS) for label, own in holders.items()})


def _accuracies(images: pd.DataFrame, has_cue: pd.Series, name: str | None) -> dict[str, Any]:
    correct, is_member = images["correct"].astype(float), images["true_class"] == name
    return {
        "class": name,
        "images": has_cue.sum(),
        "of_images": len(images),
        "images_in_class": (images.loc[has_cue, "class"] == name).sum(),
        "accuracy_with": correct[has_cue].mean(),
        "accuracy_without": correct[~has_cue].mean(),
        "class_accuracy_with": correct[has_cue & is_member].mean(),
        "class_accuracy_without": correct[~has_cue & is_member].mean(),
        "class_images_with": (has_cue & is_member).sum(),
        "class_images_without": (~has_cue & is_member).sum(),
    }
