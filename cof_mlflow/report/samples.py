"""Chooses the edited pictures that a run shows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cof_mlflow.core.schema import Role
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.evidence.verdict import CONCERNS, Verdicts
from cof_mlflow.experiments import EXPERIMENTS
from cof_mlflow.report.cue_tables import headline
from cof_mlflow.tables.consequences import classes_concerned
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import counted_edits
from cof_mlflow.tables.sets import flipping_sets

_MOST_LISTED, _USUAL_PICTURED, _MOST_PICTURED = 2_000, 72, 240
_EXAMPLES_BY_PLACE = (4, 2, 2, *[1] * 9)  # For the first finding, the second, and so on.
_MOST_FRAGILE, _FLIPS_PER_FRAGILE, _MOST_SETS = 6, 3, 6
_TRIAL_KEYS = ["label", "edit", "image_id", "donor_id"]
_CONTROL_COLUMNS = {
    "edited_class": "control_class",
    "edited_class_score": "control_class_score",
    "edited_score": "control_score",
    "counterfactual": "control_flip",
    "source_id": "control_source_id",
    "look_value": "control_look_value",
    "class_ranks": "control_class_ranks",
}


class ChosenSamples(NamedTuple):
    """Rows of the result table. `evidence` and `flips` also have their control's answer, as in `_CONTROL_COLUMNS`."""

    evidence: pd.DataFrame  # Examples for the findings, in their order.
    flips: pd.DataFrame  # `is_pictured` says which get a picture.
    sets: pd.DataFrame
    fragile: pd.DataFrame  # The `image_id`, `flips` and `tried` of the images that the most edits flip.

    @property
    def pictured(self) -> pd.DataFrame:
        flips = self.flips[self.flips["is_pictured"]]
        return pd.concat([self.evidence.assign(is_evidence=True), self.sets, flips])


def choose_samples(results: RunResults, table: pd.DataFrame) -> ChosenSamples:
    run, verdicts = results.tables, results.verdicts
    fragile, controlled = _fragile(run), run.piece_with(set(results.trials["image_id"])).results
    flips = controlled.head(0)
    for piece in run.pieces():  # Each piece's counterfactuals compete with the best so far.
        own = counted_edits(piece.results).query("flip")[piece.results.columns]
        flips = _flips(pd.concat([flips[own.columns], own]) if len(flips) else own, table, fragile["image_id"])
    evidence = _evidence(controlled, results.trials, verdicts)
    by_swap = [name for name, experiment in EXPERIMENTS.items() if experiment.control_role == Role.SWAP]
    swapped = verdicts.labels.loc[verdicts.labels["experiment"].isin(by_swap), "label"]
    evidence, flips = (_with_controls(rows, controlled, swapped) for rows in (evidence, flips))
    return ChosenSamples(evidence, flips, _sets(run), fragile)


def _flips(candidates: pd.DataFrame, table: pd.DataFrame, fragile: pd.Series) -> pd.DataFrame:
    """Counterfactuals in the order in which they get a picture.

    The clearest flip of each row of `table` in each class comes first, with a few of each fragile image. The rows take
    turns, the leading ones more often.
    """
    flips = candidates.assign(drop=candidates["original_score"] - candidates["edited_score"])
    flips = flips.sort_values("drop", ascending=False, kind="stable")
    flips = flips.assign(in_class=flips.groupby(["label", "edit", "original_class"]).cumcount())
    leading = headline(table[table["count"] > 0])[["label", "edit"]]
    flips = flips.sort_values("in_class", kind="stable")
    flips = flips.merge(leading.assign(pause=np.sqrt(1 + np.arange(len(leading)))))
    of_fragile = flips["image_id"].isin(fragile) & (flips.groupby("image_id").cumcount() < _FLIPS_PER_FRAGILE)
    flips = flips.assign(
        group=(~of_fragile & (flips["in_class"] > 0)).astype(int),
        turn=((1 + flips.groupby(["label", "edit"]).cumcount()) * flips["pause"]).mask(of_fragile, 1),
    )
    flips = flips.sort_values(["group", "turn", "pause"], kind="stable").head(_MOST_LISTED)
    pictured = np.clip((flips["group"] == 0).sum(), _USUAL_PICTURED, _MOST_PICTURED)
    return flips[candidates.columns].assign(is_pictured=np.arange(len(flips)) < pictured)


def _evidence(results: pd.DataFrame, trials: pd.DataFrame, verdicts: Verdicts) -> pd.DataFrame:
    """For each finding, trials of the experiment behind it that beat their control. The classes take turns."""
    concerns = verdicts.labels[verdicts.labels["verdict"].isin(CONCERNS)]
    trials = trials.assign(sway=trials["effect"] - trials["control"]).query("sway > 0")
    trials = trials.sort_values("sway", ascending=False, kind="stable")
    changes = results[results["role"].isin([Role.SEGMENT, Role.REMOVAL, Role.TRANSPLANT, Role.PROBE])]
    changes = changes.sort_values("edited_score", kind="stable")  # Of an image's segments, the one that matters most.
    chosen = [results.head(0)]
    for row, wanted in zip(concerns.itertuples(), _EXAMPLES_BY_PLACE, strict=False):
        own = trials[(trials["label"] == row.label) & (trials["experiment"] == row.experiment)]
        own = own[own["edit"] == row.evidence_edit]
        classes = classes_concerned(verdicts, row.label)
        own = own[own["class"].isin(classes)] if own["class"].isin(classes).any() else own
        own = own.drop_duplicates("image_id")
        own = own.assign(repeat=own.groupby("copy_id").cumcount(), is_other=own["class"] != row.evidence_class)
        own = own.sort_values("repeat", kind="stable")
        turn = own.groupby("class", dropna=False).cumcount()
        own = own.assign(turn=turn).sort_values(["turn", "is_other"], kind="stable")
        chosen.append(own.head(wanted)[_TRIAL_KEYS].merge(changes).drop_duplicates(_TRIAL_KEYS))
    return pd.concat(chosen)[results.columns]


def _with_controls(rows: pd.DataFrame, results: pd.DataFrame, swapped: pd.Series) -> pd.DataFrame:
    """The edits of the `swapped` cues get their swap as the control, and other edits their moved mask."""
    keys, results = [*_TRIAL_KEYS, "segment"], results[results["error"].isna()]
    swaps = results[(results["role"] == Role.SWAP) & results["label"].isin(swapped)].drop(columns=["edit", "segment"])
    edits = results[results["role"].isin([Role.SEGMENT, Role.REMOVAL])]
    swaps = swaps.merge(edits[["label", "image_id", "edit", "segment"]])
    others = results[results["role"].isin([Role.MOVED_MASK, Role.TRANSPLANT_CONTROL, Role.PROBE_CONTROL])]
    controls = pd.concat([swaps, others]) if len(swaps) else others
    controls = controls[[*keys, *_CONTROL_COLUMNS]].rename(columns=_CONTROL_COLUMNS).drop_duplicates(keys)
    return rows.merge(controls, how="left", on=keys)


def _fragile(run: RunTables) -> pd.DataFrame:
    counts = run.by_image[run.by_image["flips"] > 1]
    counts = counts.sort_values(["flips", "made"], ascending=[False, True], kind="stable").head(_MOST_FRAGILE)
    return counts[["image_id", "flips"]].assign(tried=counts["made"])


def _sets(run: RunTables) -> pd.DataFrame:
    """Sets of several segments, one for each of the commonest sets of labels."""

    def sets_of(piece: Piece) -> pd.DataFrame:
        rows = flipping_sets(piece.results)
        return rows.loc[rows["segments"].map(len).astype(int) > 1, piece.results.columns]

    counts = run.total(lambda piece: sets_of(piece).groupby("label").size().to_frame("sets"))["sets"]
    commonest = counts.sort_values(ascending=False, kind="stable").head(_MOST_SETS).index
    rows = run.gather(
        lambda piece: sets_of(piece).drop_duplicates("label").loc[lambda rows: rows["label"].isin(commonest)]
    )
    return rows.drop_duplicates("label").set_index("label", drop=False).loc[commonest].reset_index(drop=True)
