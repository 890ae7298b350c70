"""Whether a candidate is worse than a baseline, beyond noise. It judges the figures that `cof compare` shows."""

from collections.abc import Iterator

from cof_mlflow.evidence.verdict import CONCERNS
from cof_mlflow.gating.evidence import MAX_MISSING, MIN_IMAGES
from cof_mlflow.gating.findings import Run
from cof_mlflow.gating.reasons import Code, Reason
from cof_mlflow.tables.comparison import SWAY, changes, judged_changes, paired_answers, paired_flips
from cof_mlflow.tables.conditions import condition_changes
from cof_mlflow.tables.metrics import unexpected
from cof_mlflow.tables.selection import distinct_images


def check_baseline(baseline: Run, candidate: Run) -> Iterator[Reason]:
    tables, expect = (baseline.tables, candidate.tables), candidate.test.expect
    distinct = distinct_images(candidate.tables.images)["image_id"]
    paired = paired_flips(*tables, expect), paired_answers(*tables)
    flips, answers = (pairs[pairs["image_id"].isin(distinct)] for pairs in paired)
    if baseline.test.controls != candidate.test.controls:
        yield Reason(Code.BASELINE_CONTROLS_DIFFER)
    if (count := flips["unit"].nunique()) < MIN_IMAGES:
        yield Reason(Code.BASELINE_TOO_FEW, images=count, needed=MIN_IMAGES)
        return
    if len(answers) < (1 - MAX_MISSING) * (scored := distinct_images(baseline.tables.images)["correct"].count()):
        yield Reason(Code.BASELINE_ACCURACY_MISSING, some=len(answers), of=scored)
    # A flip counts where its label is expected for neither model's answer, which treats both models alike.
    for run in tables:
        classes = run.images.set_index("image_id")[["original_class", "original_classes"]]
        flips = flips[unexpected(flips.join(classes, on="image_id"), expect)]
    judged = judged_changes(flips, baseline.verdicts, candidate.verdicts)
    judged = judged[~judged["is_expected"]]
    new = set(candidate.verdicts.named(*CONCERNS)).difference(baseline.verdicts.named(*CONCERNS))
    is_open = (judged["measure"] == SWAY) & judged["label"].isin(new) & (judged["high"] > candidate.test.tolerance)
    uncertain = [Reason(Code.BASELINE_UNCERTAIN, **row) for row in judged[is_open].to_dict("records")]
    judged = judged[judged["low"] > 0]
    worse = [
        Reason(Code.WORSE_TRANSPLANTS if row["measure"] == SWAY else Code.WORSE_FLIPS, **row)
        for row in judged.to_dict("records")
    ]
    worse += [Reason(Code.WORSE_ACCURACY, **row) for row in changes(answers).query("high < 0").to_dict("records")]
    under = condition_changes([(run.tables, run.test) for run in (baseline, candidate)])
    worse += [Reason(Code.WORSE_CONDITION, **row) for row in under.query("high < 0").to_dict("records")]
    yield from worse or uncertain or [Reason(Code.NO_WORSE, images=count, has_accuracy=not answers.empty)]


def unpaired_conditions(baseline: Run, candidate: Run) -> list[str]:
    """Those that either run measured, and in which the two cannot be compared."""
    runs = baseline, candidate
    names = {name for run in runs for name in run.conditions["condition"]}
    return sorted(names.difference(condition_changes([(run.tables, run.test) for run in runs])["label"]))
