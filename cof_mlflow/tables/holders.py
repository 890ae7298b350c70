"""Which images have which regions, and whether the paper's edits of them were made."""

import pandas as pd

from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import distinct_images, single_edits

_WHOLE_PICTURE = 0.98  # Runs without `covers_picture` have only the area to go by.


def cue_holders(piece: Piece) -> pd.DataFrame:
    """A row for each label and each distinct image that has it.

    The columns say whether its mask `covers_picture`, the number of `segments`, the sum of their `area`, and whether
    any edit was `made`.
    """
    rows = single_edits(piece.results)
    rows = rows[(rows["label"] != UNRECOGNISED) & rows["image_id"].isin(distinct_images(piece.images)["image_id"])]
    rows = rows.assign(covers_picture=rows["covers_picture"].fillna(rows["area"] > _WHOLE_PICTURE).astype(bool))
    rows = rows.assign(area=rows["area"].mask(rows.duplicated(["image_id", "segment"]), 0))  # Once, not for each edit.
    return rows.groupby(["label", "image_id"], as_index=False).agg(
        segments=("segment", "nunique"),
        area=("area", "sum"),
        covers_picture=("covers_picture", "any"),
        made=("made", "any"),
    )


def count_holders(run: RunTables) -> pd.DataFrame:
    """For each `label`: the `images` with it, those whose mask is `usable`, and those in which an edit was `made`."""

    def count(piece: Piece) -> pd.DataFrame:
        holders = cue_holders(piece)
        holders = holders.assign(images=1, usable=~holders["covers_picture"], made=holders["made"].astype(bool))
        return holders.groupby("label")[["images", "usable", "made"]].sum()

    return run.total(count).reset_index()
