"""Compares two runs of one test on the same images, pairing them by image."""

from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import Expect
from cof_mlflow.core.schema import joined
from cof_mlflow.evidence.rule import ALPHA
from cof_mlflow.evidence.sways import sway_changes
from cof_mlflow.evidence.verdict import CONCERNS, Verdicts
from cof_mlflow.tables.metrics import without_expected_crossings
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import counted_edits, explained_images, unit_sizes
from cof_mlflow.tables.statistics import change_interval, holm, sign_test

# A model has collapsed if one class gets the first share of its predictions, and no class truly exceeds the second.
_MIN_COLLAPSED_SHARE, _MAX_MIXED_SHARE = 0.95, 0.8
SWAY, FLIPS = "sway", "flips"  # The measures by which a change of a cue is judged.


class Judgement(StrEnum):
    """Whether a change from the baseline is for the better."""

    BETTER = "better"
    WORSE = "worse"
    LESS = "less reliance"  # These two are for a cue that may be legitimate, where less is not better.
    MORE = "more reliance"
    UNCLEAR = "no clear change"


def paired_flips(baseline: RunTables, candidate: RunTables, expect: Expect | None = None) -> pd.DataFrame:
    """For each label and image that both runs edited: whether any edit flipped the `baseline` and the `candidate`."""

    def flips_of(piece: Piece) -> pd.DataFrame:
        rows = counted_edits(without_expected_crossings(piece.results, expect) if expect else piece.results)
        return rows[rows["made"]].groupby(["label", "image_id"])[["flip"]].any()

    sides = [
        run.gather(flips_of)["flip"].rename(name) for name, run in (("baseline", baseline), ("candidate", candidate))
    ]
    return pd.concat(sides, axis=1, join="inner").reset_index().pipe(with_units, baseline, candidate)


def paired_answers(baseline: RunTables, candidate: RunTables) -> pd.DataFrame:
    """For each image with a true class that both models know: whether each was right."""
    sides = [
        explained_images(run.images).set_index("image_id")["correct"].dropna().astype(bool).rename(name)
        for name, run in (("baseline", baseline), ("candidate", candidate))
    ]
    return (
        pd.concat(sides, axis=1, join="inner")
        .reset_index()
        .assign(label="accuracy")
        .pipe(with_units, baseline, candidate)
    )


def with_units(pairs: pd.DataFrame, *runs: RunTables) -> pd.DataFrame:
    """Adds each image's `unit` and `unit_size`, from the last of the runs that has units."""
    images = next((run.images for run in runs[::-1] if run.images["unit"].notna().any()), runs[-1].images)
    units = images[["image_id"]].assign(unit=images["unit"].fillna(images["image_id"]), unit_size=unit_sizes(images))
    return pairs.join(units.set_index("image_id"), on="image_id")


def changes(pairs: pd.DataFrame, *, together: bool = False) -> pd.DataFrame:
    """For each label, both ratios, their change with its 95% interval, and McNemar's test corrected for the labels.

    With `together`, the intervals are corrected too, for the labels that changed at all.
    """
    pairs = pairs.assign(rose=pairs["candidate"] & ~pairs["baseline"], fell=pairs["baseline"] & ~pairs["candidate"])
    table = pairs.groupby("label", as_index=False).agg(
        baseline=("baseline", "mean"),
        candidate=("candidate", "mean"),
        images=("image_id", "size"),
        rose=("rose", "sum"),
        fell=("fell", "sum"),
        unit_size=("unit_size", "mean"),
    )
    rose, fell, size = (table[column] / table["unit_size"] for column in ("rose", "fell", "images"))
    low, high = change_interval(rose, fell, size, max(1, (rose + fell > 0).sum()) if together else 1)
    p_value = holm(pd.Series(2 * sign_test(np.maximum(rose, fell), np.minimum(rose, fell))).clip(upper=1))
    table = table.assign(change=(rose - fell) / size, low=low, high=high, p_value=p_value)
    table["trend"] = np.select([p_value > ALPHA, rose > fell], ["unclear", "higher"], "lower")
    table = table.assign(clarity=-(rose - fell).abs()).sort_values(["p_value", "clarity", "label"], ignore_index=True)
    return table[
        ["label", "baseline", "candidate", "change", "low", "high", "p_value", "trend", "images", "fell", "rose"]
    ]


def judged_changes(flips: pd.DataFrame, baseline: Verdicts, candidate: Verdicts) -> pd.DataFrame:
    """As `sway_changes`, with each row's `measure`. A cue that lacks trials in either run goes by its `flips`."""
    sways = sway_changes(baseline, candidate).assign(measure=SWAY)
    others = changes(flips[~flips["label"].isin(sways["label"])], together=True)
    others = others.assign(measure=FLIPS, is_expected=False).reindex(columns=sways.columns)
    return joined([sways, others]).astype({"is_expected": bool})


def judge_change(row: Any, *, is_unwanted: bool, has_collapsed: bool) -> Judgement:
    """`row` is one of `judged_changes`, with the `candidate_verdict`.

    A model that gives one class is swayed by nothing, and one that still has the finding has not got better.
    """
    less, more = (Judgement.BETTER, Judgement.WORSE) if is_unwanted else (Judgement.LESS, Judgement.MORE)
    if has_collapsed or row.low <= 0 <= row.high:
        return Judgement.UNCLEAR
    if row.low > 0:
        return more
    return Judgement.LESS if row.candidate_verdict in CONCERNS else less


def collapsed_class(images: pd.DataFrame, baseline: pd.DataFrame | None = None) -> str | None:
    """The class that a model gives to all or nearly all images, where the data or a baseline shows several."""
    explained = explained_images(images)
    shares = explained["class"].value_counts(normalize=True)
    if explained["true_class"].notna().any() or baseline is None:
        largest_true_share = explained["true_class"].value_counts(normalize=True).max()
    else:
        largest_true_share = explained_images(baseline)["class"].value_counts(normalize=True).max()
    collapsed = (len(shares) == 1 and largest_true_share < 1) or (
        shares.max() >= _MIN_COLLAPSED_SHARE and largest_true_share <= _MAX_MIXED_SHARE
    )
    return shares.idxmax() if collapsed else None
