"""Whether a cue's sway, and the share of its images that editing it flips, are within a limit."""

import math
from functools import partial

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.cues.conditions import BACKDROP, BUILT_IN
from cof_mlflow.evidence.rule import ALPHA
from cof_mlflow.evidence.sways import cue_sways
from cof_mlflow.evidence.verdict import Verdicts
from cof_mlflow.gating.evidence import MAX_MISSING, MIN_IMAGES
from cof_mlflow.gating.reasons import Code, Outcome, Reason
from cof_mlflow.tables.cof import counted_names
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import counted_edits, distinct_images, unit_sizes
from cof_mlflow.tables.statistics import ratio_interval


def check_limit(run: RunTables, verdicts: Verdicts, label: str, limit: float) -> Reason:
    """Both are needed: taking a mark off its own class may flip nothing, although it turns every other image."""
    own = run.gather(partial(_edits_of_label, label))
    if not (
        reasons := [one for one in (check_sway(verdicts, label, limit), _check_flips(own, run, label, limit)) if one]
    ):
        known = [*counted_names(run)["label"].unique(), *verdicts.labels["label"]]
        return Reason(Code.LIMIT_CUE_UNKNOWN, label=label, known=known)
    gravest = min(reasons, key=lambda reason: list(Outcome).index(reason.code.outcome))
    if gravest.code != Code.WITHIN_LIMIT:
        return gravest
    return Reason(Code.WITHIN_LIMIT, measured=[reason.facts for reason in reasons], limit=limit)


def check_sway(verdicts: Verdicts, label: str, limit: float) -> Reason | None:
    """None if the run has no verdict on the cue, as one without controls has not."""
    if label not in set(verdicts.labels["label"]):
        return None
    if label not in (sways := cue_sways(verdicts)).index or label in set(verdicts.untested["label"]):
        return Reason(Code.LIMIT_UNCERTAIN if limit < 1 else Code.WITHIN_LIMIT, label=label, limit=limit, highest=1)
    row = sways.loc[label]
    code = Code.WITHIN_LIMIT if row["bound"] <= limit else Code.LIMIT_UNCERTAIN
    facts = {"label": label, "limit": limit, "sway": row["sway"], "highest": row["bound"]}
    return Reason(Code.OVER_LIMIT if row["sway"] > limit else code, **facts)


def _check_flips(own: pd.DataFrame, run: RunTables, label: str, limit: float) -> Reason | None:
    """The limit is met only if the rate under any edit is below it with 95% confidence."""
    if own.empty:
        return None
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


def check_drop(conditions: pd.DataFrame, test: ShortcutTest, limit: float) -> list[Reason]:
    """The conditions' samples are small, so this goes by the measured change, and prints its interval.

    A built-in condition may be left out, as a backdrop is if the subject fills the picture. The user's own may not.
    """
    own = {one.name for one in test.conditions if one.name not in BUILT_IN} | ({BACKDROP} if test.backdrop else set())
    measured = conditions.loc[conditions["images"] >= MIN_IMAGES, "condition"]
    if (missing := own.union(conditions["condition"]).difference(measured)) or measured.empty:
        return [Reason(Code.NO_CONDITIONS, missing=sorted(missing), needed=MIN_IMAGES)]
    over = conditions[(-conditions["change"]).round(9) > limit]
    code, rows = (Code.OVER_DROP, over) if len(over) else (Code.WITHIN_DROP, conditions.head(1))
    return [Reason(code, row=row, limit=limit) for row in rows.itertuples()]


def _edits_of_label(label: str, piece: Piece) -> pd.DataFrame:
    rows = counted_edits(piece.results)
    is_counted = (rows["label"] == label) & rows["image_id"].isin(distinct_images(piece.images)["image_id"])
    return rows.loc[is_counted, ["image_id", "edit", "made", "flip"]]


def _images_to_show(rate: float, limit: float, images: int, unit_size: float) -> int | None:
    """None if the limit equals the rate, which no number of images can show."""
    sizes = np.ceil(images * 1.1 ** np.arange(100))
    enough = sizes[ratio_interval(rate * sizes, sizes, ALPHA, unit_size)[1] <= limit]
    return math.ceil(enough[0] / 10) * 10 if len(enough) else None
