"""Whether a candidate is worse than a baseline, beyond noise."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import Expect, expected_mask
from cof_mlflow.core.schema import LOOK_EDIT, TRANSPLANT_EDIT
from cof_mlflow.evidence.questions import Experiment
from cof_mlflow.evidence.rule import MARGIN
from cof_mlflow.gating.evidence import MAX_MISSING, MIN_IMAGES
from cof_mlflow.gating.reasons import Code, Reason
from cof_mlflow.tables.comparison import paired_answers, paired_flips
from cof_mlflow.tables.metrics import unexpected
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import distinct_images
from cof_mlflow.tables.statistics import clustered_error, t_test, worsening_test

_ALPHA_FLIPS, _ALPHA_TRANSPLANTS = 0.04, 0.01  # Together, an equally good candidate fails at most 5% of the time.
_LEAST_TRIALS = 15  # For a t-test.


def check_baseline(
    baseline: RunTables, candidate: RunTables, trials: list[pd.DataFrame], expect: Expect
) -> Iterator[Reason]:
    """`trials` has the two runs' trials, each with its question."""
    distinct = distinct_images(candidate.images)["image_id"]
    paired = paired_flips(baseline, candidate, expect), paired_answers(baseline, candidate)
    flips, answers = (pairs[pairs["image_id"].isin(distinct)] for pairs in paired)
    if (count := flips["unit"].nunique()) < MIN_IMAGES:
        yield Reason(Code.BASELINE_TOO_FEW, images=count, needed=MIN_IMAGES)
        return
    if len(answers) < (1 - MAX_MISSING) * (scored := distinct_images(baseline.images)["correct"].count()):
        yield Reason(Code.BASELINE_ACCURACY_MISSING, some=len(answers), of=scored)
    # A label counts where it is expected for neither model's answer, which treats both models alike.
    for run in (baseline, candidate):
        classes = run.images.set_index("image_id")[["original_class", "original_classes"]]
        flips = flips[unexpected(flips.join(classes, on="image_id"), expect)]
    worse = [*_worse_rates(flips, answers), *_worse_transplants(trials, expect)]
    yield from worse or [Reason(Code.NO_WORSE, images=count, has_accuracy=not answers.empty)]


def _worse_rates(flips: pd.DataFrame, answers: pd.DataFrame) -> Iterator[Reason]:
    """The measure of the flips is their cue, and that of the accuracy is empty."""
    pairs = pd.concat([flips.assign(measure=flips["label"], sign=1), answers.assign(measure="", sign=-1)])
    pairs = pairs.astype({"baseline": int, "candidate": int})
    p_values = worsening_test(pairs.assign(change=pairs["sign"] * (pairs["candidate"] - pairs["baseline"])))
    rates = pairs.groupby("measure")[["baseline", "candidate"]].mean()
    for measure, p_value in p_values[p_values <= _ALPHA_FLIPS].items():
        before, after = rates.loc[measure]
        code = Code.WORSE_FLIPS if measure else Code.WORSE_ACCURACY
        yield Reason(code, label=measure or None, before=before, after=after, p_value=p_value)


def _worse_transplants(trials: list[pd.DataFrame], expect: Expect) -> Iterator[Reason]:
    """This test is not paired, because each run chose its donors and recipients by its own predictions."""
    before, after = (_transplant_sways(rows, expect) for rows in trials)
    shared = before.keys() & after.keys()
    for label, class_name in sorted(shared):
        (old, old_error, old_freedom), (new, new_error, new_freedom) = (
            before[label, class_name],
            after[label, class_name],
        )
        p_value = len(shared) * t_test(new - old, np.hypot(old_error, new_error), min(old_freedom, new_freedom))
        if p_value <= _ALPHA_TRANSPLANTS and new - old >= MARGIN:
            yield Reason(Code.WORSE_TRANSPLANTS, label=label, class_name=class_name, before=old, after=new)


def _transplant_sways(trials: pd.DataFrame, expect: Expect) -> dict[tuple[str, str], tuple[float, float, int]]:
    """Each unexpected cue's sway with its standard error and degrees of freedom, by class and pooled ("")."""
    is_given = (trials["experiment"] == Experiment.GIVE) & trials["edit"].isin([TRANSPLANT_EDIT, LOOK_EDIT])
    trials = trials[is_given & trials["class"].notna() & ~expected_mask(trials, expect)]
    trials = pd.concat([trials, trials.assign(**{"class": "", "turns_class_off": False})], ignore_index=True)
    trials["class"] = trials["class"].mask(trials["turns_class_off"], "not " + trials["class"])
    sways = {}
    for key, group in trials.groupby(["label", "class"]):
        if len(group) >= _LEAST_TRIALS:
            sway = group["effect"] - group["control"]
            sways[key] = sway.mean(), *clustered_error(sway, group["copy_id"])
    return sways
