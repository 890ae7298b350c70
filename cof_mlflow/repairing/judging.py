"""Judges a repaired model on the held-out images, which it did not train on: did it help, and did it do harm?"""

from collections.abc import Collection

import pandas as pd

from cof_mlflow.core.schema import LOOK_EDIT, TRANSPLANT_EDIT
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.evidence.questions import Experiment
from cof_mlflow.evidence.sways import sway_changes
from cof_mlflow.evidence.verdict import FINDINGS, Verdict
from cof_mlflow.gating.findings import Run
from cof_mlflow.tables.comparison import changes, paired_answers
from cof_mlflow.tables.conditions import condition_changes
from cof_mlflow.tables.selection import explained_images

UNCHANGED = "accuracy"  # The `label` of the images as they are, beside those of the conditions.


def owed_to(cues: Collection[str], run: Run, trials: pd.DataFrame, areas: pd.DataFrame) -> float:
    """The share of the run's images whose class the cues may have given away. A repair may lose that much accuracy.

    A cue gives away the class of an image that has it about as often as it turns other images to that class. So a
    probe, or a mark that only the training images have, is owed nothing. Without trials, all may be owed.
    """
    if not run.verdicts.controlled:
        return 1
    trials, images = trials.join(run.questions[["label", "experiment", "edit"]], on="question"), run.tables.images
    given = trials[(trials["experiment"] == Experiment.GIVE) & trials["edit"].isin([TRANSPLANT_EDIT, LOOK_EDIT])]
    given = given[given["label"].isin(cues)].assign(sway=lambda rows: rows["effect"] - rows["control"].fillna(0))
    images, owed = explained_images(images), 0.0
    for label, own in given.groupby("label"):
        sways = images["class"].map(own.groupby("class")["sway"].mean()).astype(float).fillna(own["sway"].mean())
        is_everywhere = label == SURROUNDINGS or label in run.test.looks
        has_cue = is_everywhere | images["image_id"].isin(areas.loc[areas["label"] == label, "image_id"])
        owed += (sways.clip(0) * has_cue).mean()
    return min(owed, 1)


def accuracy_changes(old: Run, new: RunResults) -> pd.DataFrame:
    """As `changes`, by `label`: for the images as they are, and under each condition."""
    under = condition_changes([(old.tables, old.test), (new.tables, new.test)])
    return pd.concat([changes(paired_answers(old.tables, new.tables)), under]).set_index("label")


def has_helped(cues: Collection[str], old: Run, new: RunResults, accuracies: pd.DataFrame) -> bool:
    """Whether some cue has lost its verdict or sways clearly less, or accuracy is clearly higher under a condition.

    A cue that `--label` names, and that the old run did not even suspect, only has to be no finding.
    """
    conditions = accuracies[accuracies.index.isin(cues)]
    lower = set(sway_changes(old.verdicts, new.verdicts).query("high < 0")["label"])
    still_suspected = set(old.verdicts.named(Verdict.SUSPECTED)).intersection(new.verdicts.named(Verdict.SUSPECTED))
    left = still_suspected.union(new.verdicts.named(*FINDINGS)) - lower
    return bool((conditions["low"] > 0).any() or set(cues).difference(conditions.index, left))
