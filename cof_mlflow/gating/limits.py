"""Whether editing a cue flips no more than a given share of its images."""

import math
from functools import partial

import numpy as np
import pandas as pd

from cof_mlflow.evidence.rule import ALPHA
from cof_mlflow.gating.evidence import MAX_MISSING, MIN_IMAGES
from cof_mlflow.gating.reasons import Code, Reason
from cof_mlflow.tables.cof import counted_names
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import counted_edits, distinct_images, unit_sizes
from cof_mlflow.tables.statistics import ratio_interval


def check_limit(run: RunTables, label: str, limit: float) -> Reason:
    """A limit is met only if the rate under any edit is below it with 95% confidence."""
    own = run.gather(partial(_edits_of_label, label))
    if own.empty:
        return Reason(Code.LIMIT_CUE_UNKNOWN, label=label, known=list(counted_names(run)["label"].unique()))
    made = own.groupby("edit")["made"].mean()
    if made.min() < 1 - MAX_MISSING:
        return Reason(Code.LIMIT_EDITS_FAILED, label=label, edit=made.idxmin(), share=1 - made.min())
    flips = own[own["made"]].groupby("image_id")["flip"].any()
    unit_size = unit_sizes(run.images)[run.images["image_id"].isin(flips.index)].mean()
    rate, highest = float(flips.mean()), float(ratio_interval(flips.sum(), len(flips), ALPHA, unit_size)[1])
    facts = {"label": label, "limit": limit, "rate": rate, "some": flips.sum(), "of": len(flips), "highest": highest}
    if len(flips) < MIN_IMAGES:
        return Reason(Code.LIMIT_TOO_FEW, **facts, needed=MIN_IMAGES)
    if rate > limit:
        return Reason(Code.OVER_LIMIT, **facts)
    if highest > limit:
        return Reason(Code.LIMIT_UNCERTAIN, **facts, needed=_images_to_show(rate, limit, len(flips), unit_size))
    return Reason(Code.WITHIN_LIMIT, **facts)


def _edits_of_label(label: str, piece: Piece) -> pd.DataFrame:
    rows = counted_edits(piece.results)
    is_counted = (rows["label"] == label) & rows["image_id"].isin(distinct_images(piece.images)["image_id"])
    return rows.loc[is_counted, ["image_id", "edit", "made", "flip"]]


def _images_to_show(rate: float, limit: float, images: int, unit_size: float) -> int | None:
    """None if the limit equals the rate, which no number of images can show."""
    sizes = np.ceil(images * 1.1 ** np.arange(100))
    enough = sizes[ratio_interval(rate * sizes, sizes, ALPHA, unit_size)[1] <= limit]
    return math.ceil(enough[0] / 10) * 10 if len(enough) else None
