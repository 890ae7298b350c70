"""Chooses the edited pictures that a run shows."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import Role
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.evidence.verdict import CONCERNS, Verdicts
from cof_mlflow.report.cue_tables import headline
from cof_mlflow.report.formats import as_records
from cof_mlflow.tables.conditions import condition_rows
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
}


class ChosenSamples(NamedTuple):
    """Rows of the result table. `evidence` and `flips` also have their control's recipe and answer."""

    evidence: pd.DataFrame  # Examples for the findings, in their order.
    flips: pd.DataFrame  # `is_pictured` says which get a picture.
    sets: pd.DataFrame
    conditions: pd.DataFrame  # A row for each `condition`, which changed the prediction if any did.
    fragile: pd.DataFrame  # The `image_id`, `flips` and `tried` of the images that the most edits flip.

    @property
    def pictured(self) -> pd.DataFrame:
        flips = self.flips[self.flips["is_pictured"]]
        return pd.concat([self.evidence.assign(is_evidence=True), self.conditions, self.sets, flips])


def choose_samples(results: RunResults, table: pd.DataFrame) -> ChosenSamples:
    run, verdicts = results.tables, results.verdicts
    fragile, trials = _fragile(run), results.trials[results.trials["effect"] > results.trials["control"]]
    flips = run.piece_with(()).results.head(0)
    for piece in run.pieces():  # Each piece's counterfactuals compete with the best so far.
        own = counted_edits(piece.results).query("flip")[piece.results.columns]
        flips = _flips(pd.concat([flips[own.columns], own]) if len(flips) else own, table, fragile["image_id"])
    trials = trials[trials["label"].isin(verdicts.named(*CONCERNS)[: len(_EXAMPLES_BY_PLACE)])]
    controlled = run.piece_with({*trials["image_id"], *flips["image_id"]}).results
    evidence = _evidence(controlled, trials, verdicts)
    of_trials = [Role.TRANSPLANT_CONTROL, Role.PROBE_CONTROL]
    evidence = _with_controls(evidence, controlled, [*of_trials, Role.SWAP, Role.MOVED_MASK])
    flips = _with_controls(flips, controlled, [*of_trials, Role.MOVED_MASK])
    return ChosenSamples(evidence, flips, _sets(run), _conditions(results), fragile)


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
    """For each finding, some of the `trials` of the question behind it. The classes take turns."""
    concerns = verdicts.labels[verdicts.labels["verdict"].isin(CONCERNS)]
    trials = trials.sort_values("class", key=pd.isna, kind="stable")
    changes = results[results["role"].isin([Role.SEGMENT, Role.REMOVAL, Role.TRANSPLANT, Role.PROBE])]
    changes = changes.sort_values(["counterfactual", "edited_score"], ascending=[False, True], kind="stable")
    chosen = [results.head(0).assign(lifted=None)]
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
        own = own.head(wanted)
        lifted = [ranks if ranks is None else (name, *ranks) for name, ranks in own[["class", "ranks"]].to_numpy()]
        chosen.append(own[_TRIAL_KEYS].assign(lifted=lifted).merge(changes).drop_duplicates(_TRIAL_KEYS))
    return pd.concat(chosen)[[*results.columns, "lifted"]]


def _with_controls(rows: pd.DataFrame, results: pd.DataFrame, roles: list[Role]) -> pd.DataFrame:
    """Each row gets the first of its controls by their `roles`. A swap is a control for any change of its region.

    An image that was in several trials has several. A trial is an example only if its own control kept the class.
    """
    controls = results[results["role"].isin(roles) & results["error"].isna()]
    controls = controls.sort_values("counterfactual", kind="stable").merge(
        rows[["label", "image_id"]].drop_duplicates()
    )
    by_image = defaultdict(list)
    for control in sorted(as_records(controls), key=lambda control: roles.index(control["role"])):
        by_image[control["label"], control["image_id"]].append(control)

    def columns_for(row: dict[str, Any]) -> dict[str, Any]:
        for control in by_image[row["label"], row["image_id"]]:
            keys = ["kept"] if control["role"] == Role.SWAP else ["edit", "donor_id", "segment"]
            if all(np.array_equal(control[key], row[key]) for key in keys):
                answer = {new: control[old] for old, new in _CONTROL_COLUMNS.items()}
                return answer | {"control_recipe": Recipe.of(control)}
        return {}

    added = pd.DataFrame(map(columns_for, as_records(rows)), columns=[*_CONTROL_COLUMNS.values(), "control_recipe"])
    return pd.concat([rows.reset_index(drop=True), added], axis=1)


def _conditions(results: RunResults) -> pd.DataFrame:
    def clearest(rows: pd.DataFrame) -> pd.DataFrame:
        order = ["counterfactual", "original_score", "image_id"]
        return rows.sort_values(order, ascending=False, kind="stable").drop_duplicates("condition")

    return clearest(results.tables.gather(lambda piece: clearest(condition_rows(piece.results, results.test))))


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
