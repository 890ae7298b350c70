"""Which images have which cues, and what the paper's edits did to them."""

from collections.abc import Sequence

import pandas as pd

from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.tables.multilabel import ClassViews, without_side
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import distinct_images, look_values, single_edits

_WHOLE_PICTURE = 0.98  # Runs without `covers_picture` have only the area to go by.


def cue_holders(piece: Piece, multilabel_classes: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each cue and each distinct image that has it.

    The columns are the image's `class`, whether the cue's mask `covers_picture`, the number of `segments`, the sum of
    their `area`, and whether any edit was `made` and any caused a `flip`.

    Every image has every look that was measured, with no segments. For a multi-label model, an image has a row for
    each class or for its absence.
    """
    results, images = piece
    if multilabel_classes:
        views = map(ClassViews(results, images).view, multilabel_classes)
        return pd.concat([cue_holders(Piece(*view)) for view in views], ignore_index=True)
    rows = single_edits(results)
    rows = rows[rows["label"] != UNRECOGNISED]
    rows = rows.assign(covers_picture=rows["covers_picture"].fillna(rows["area"] > _WHOLE_PICTURE).astype(bool))
    rows = rows.assign(area=rows["area"].mask(rows.duplicated(["image_id", "segment"]), 0))  # Once, not for each edit.
    holders = rows.groupby(["label", "image_id"], as_index=False).agg(
        segments=("segment", "nunique"),
        area=("area", "sum"),
        covers_picture=("covers_picture", "any"),
        made=("made", "any"),
        flip=("flip", "any"),
    )
    if len((looks := look_values(images)).columns):
        of_looks = looks.reset_index().melt("image_id", var_name="label")[["label", "image_id"]]
        holders = pd.concat([holders, of_looks.assign(segments=0, area=0, covers_picture=False, made=True, flip=False)])
    return holders.merge(distinct_images(images)[["image_id", "class", "original_class"]])


def with_pooled(holders: pd.DataFrame) -> pd.DataFrame:
    """Each holder once more, with a null `class`. There it has a `flip` if any of a multi-label model's classes has."""
    pooled = holders.sort_values("flip", ascending=False, kind="stable").drop_duplicates(["label", "image_id"])
    no_class = pooled["class"].mask(pooled["class"].notna())
    return pd.concat([holders, pooled.assign(**{"class": no_class, "original_class": no_class})])


def count_holders(run: RunTables) -> pd.DataFrame:
    """For each `label` and `class`: the `images` with the cue, those whose mask is `usable`, and those edits `made`."""

    def count(piece: Piece) -> pd.DataFrame:
        holders = with_pooled(cue_holders(piece, run.multilabel_classes))
        holders = holders.assign(images=1, usable=~holders["covers_picture"], made=holders["made"].astype(bool))
        holders["class"] = without_side(holders["class"])
        return holders.groupby(["label", "class"], dropna=False)[["images", "usable", "made"]].sum()

    return run.total(count).reset_index()
