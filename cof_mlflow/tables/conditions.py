"""What each condition costs in accuracy, on the same images with and without it."""

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.prediction import MODEL_FAILED
from cof_mlflow.core.schema import TRANSPLANT_EDIT, Role
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.cues.conditions import BACKDROP, OTHER_SURROUNDINGS
from cof_mlflow.tables.comparison import changes, with_units
from cof_mlflow.tables.groups import NO_GROUP, has_groups
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import explained_images, with_rightness
from cof_mlflow.tables.statistics import ratio_interval

COLUMNS = ["condition", "images", "accuracy", "change", "low", "high", "worst_class", "changed"]
_PAIR_TYPES = {"label": str, "image_id": str, "baseline": bool, "candidate": bool, "unit_size": float}


def condition_rows(results: pd.DataFrame, test: ShortcutTest) -> pd.DataFrame:
    """The result rows of the conditions, one for each `condition` and image."""
    is_given = (results["role"] == Role.TRANSPLANT) & (results["label"] == SURROUNDINGS)
    is_given &= (results["edit"] == TRANSPLANT_EDIT) & any(one.name == OTHER_SURROUNDINGS for one in test.conditions)
    rows = results[(is_given | (results["role"] == Role.CONDITION)) & results["error"].isna()]
    rows = rows.assign(condition=rows["label"].where(rows["role"] == Role.CONDITION, OTHER_SURROUNDINGS))
    return rows.drop_duplicates(["condition", "image_id"])


def condition_outcomes(run: RunTables, test: ShortcutTest) -> pd.DataFrame:
    """For each condition's `label` and each image: whether the model was right as the `baseline` and the `candidate`.

    The baseline is the unchanged image, or the condition's control if it has one. Without true classes, right means
    the same answer as for the unchanged image.
    """
    has_truth = run.images["correct"].notna().any()

    def outcomes(piece: Piece) -> pd.DataFrame:
        results = piece.results
        # A picture on which the model fails is one that it gets wrong.
        has_failed = (results["role"] == Role.CONDITION) & results["error"].str.startswith(MODEL_FAILED, na=False)
        results = results.assign(
            error=results["error"].mask(has_failed), counterfactual=results["counterfactual"].mask(has_failed, True)
        )
        controls = results[(results["role"] == Role.CONDITION_CONTROL) & results["error"].isna()]
        rows = condition_rows(results, test)
        rows, controls = (with_rightness(one, piece.images) for one in (rows.assign(label=rows["condition"]), controls))
        if not has_truth:
            rows, controls = (
                one.assign(was_right=1.0, is_right=1.0 - one["counterfactual"]) for one in (rows, controls)
            )
        rows = rows.merge(
            controls[["label", "image_id", "is_right"]], "left", ["label", "image_id"], suffixes=("", "_control")
        )
        rows = rows.assign(baseline=rows["is_right_control"].fillna(rows["was_right"]), candidate=rows["is_right"])
        rows = rows.dropna(subset=["baseline", "candidate"]).rename(columns={"counterfactual": "changed"})
        columns = dict.fromkeys(["baseline", "candidate", "changed"], bool)
        return rows[["label", "edit", "image_id", *columns]].astype(columns)

    return with_units(run.gather(outcomes).reset_index(drop=True), run)


def condition_table(run: RunTables, test: ShortcutTest) -> pd.DataFrame:
    """The worst comes first.

    A condition is tried on a sample, so its `accuracy` is that of all images plus its `change` on the sample. Without
    true classes it is null, and the change is minus the share of predictions that `changed`.
    """
    if not (test.conditions or test.backdrop) or (outcomes := condition_outcomes(run, test)).empty:
        return pd.DataFrame(columns=COLUMNS)
    images = explained_images(run.images).set_index("image_id")
    table, accuracy = changes(outcomes), images["correct"].astype(float).mean()
    classes = outcomes["image_id"].map(images["class" if np.isnan(accuracy) else "true_class"])
    losses = (outcomes["baseline"].astype(int) - outcomes["candidate"]).groupby([outcomes["label"], classes])
    losses = losses.agg(["sum", "size"]).query("sum > 0")
    # By the interval's lower end, so that one lost image in a class of two does not lead.
    losses = losses.assign(low=ratio_interval(losses["sum"], losses["size"])[0]).sort_values("low", kind="stable")
    table = table.assign(
        condition=table["label"],
        accuracy=(accuracy + table["change"]).clip(0, 1),
        high=table["high"].clip(upper=0 if np.isnan(accuracy) else 1),
        worst_class=table["label"].map(dict(losses.index.tolist())),
        changed=table["label"].map(outcomes.groupby("label")["changed"].mean()),
    )
    return table.sort_values(["change", "condition"], ignore_index=True)[COLUMNS]


def conditions_by_group(run: RunTables, test: ShortcutTest, conditions: pd.DataFrame) -> pd.DataFrame:
    """Each condition's change in each value of the `group` column, the surest loss first."""
    columns = ["group", "condition", "images", "change", "low", "high"]
    if conditions.empty or not has_groups(run.images):
        return pd.DataFrame(columns=columns)
    outcomes = condition_outcomes(run, test)
    groups = outcomes["image_id"].map(run.images.set_index("image_id")["group"]).fillna(NO_GROUP)
    table = pd.concat(changes(rows).assign(group=name) for name, rows in outcomes.groupby(groups))
    return table.rename(columns={"label": "condition"}).sort_values("high", kind="stable", ignore_index=True)[columns]


def condition_changes(runs: list[tuple[RunTables, ShortcutTest]]) -> pd.DataFrame:
    """As `changes`, from the first run's accuracy under each condition that both tests define alike to the second's."""
    has_truth = all(run.images["correct"].notna().any() for run, _ in runs)
    if not (has_truth and all(test.conditions or test.backdrop for _, test in runs)):
        return changes(pd.DataFrame(columns=list(_PAIR_TYPES)).astype(_PAIR_TYPES))
    before, after = ({one.name: one.model_dump(mode="json") for one in test.conditions} for _, test in runs)
    shared = [name for name in before if before[name] == after.get(name)]
    shared.append(BACKDROP)  # Its `edit` holds a digest of the photos, so only the same ones pair.
    old, new = (condition_outcomes(*run) for run in runs)
    pairs = old[["label", "edit", "image_id"]].assign(baseline=old["candidate"]).merge(new.drop(columns="baseline"))
    return changes(pairs[pairs["label"].isin(shared)], together=True)
