"""Whether a run's verdicts clear its model of shortcuts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from cof_mlflow.core.segment import SUBJECT, SURROUNDINGS, CueKind
from cof_mlflow.evidence.rule import MARGIN
from cof_mlflow.evidence.sways import within_limits
from cof_mlflow.evidence.verdict import CONCERNS, Gap, Verdict, Verdicts
from cof_mlflow.gating.limits import check_sway
from cof_mlflow.gating.reasons import Code, Reason

_FEW_WHOLE_PICTURE_MASKS = 5  # A cue that is only a few such masks cannot be tested, and does not hold up the gate.


def check_shortcuts(verdicts: Verdicts, allow: Mapping[str, float], out_of_budget: bool, run_id: str) -> list[Reason]:
    if not verdicts.controlled:
        return [Reason(Code.NO_VERDICTS)]
    allowed = verdicts.labels["label"].isin(within_limits(verdicts, allow))
    others = replace(verdicts, labels=verdicts.labels[~allowed])
    exceeded = [check_sway(verdicts, label, allow[label]) for label in others.named(*CONCERNS) if label in allow]
    if obstacles := list(_obstacles(others, out_of_budget, run_id)):
        return [*obstacles, *filter(None, exceeded)]
    cleared = pd.concat([verdicts.cleared_in_data, verdicts.labels[allowed]])
    has_surroundings = SUBJECT not in verdicts.kinds or SURROUNDINGS in verdicts.kinds
    if cleared.empty or (has_surroundings and (cleared["label"].map(verdicts.kinds) == CueKind.LOOK).all()):
        return [Reason(Code.ONLY_EXPECTED_TESTED, has_rare_cues=len(verdicts.rare) > 0)]
    if relies_on_nothing(verdicts):
        return [Reason(Code.RELIES_ON_NOTHING)]
    return [Reason(Code.NO_SHORTCUT, verdicts=verdicts)]


def _obstacles(verdicts: Verdicts, out_of_budget: bool, run_id: str) -> Iterator[Reason]:
    for verdict, code in ((Verdict.SHORTCUT, Code.SHORTCUT), (Verdict.RELIED_ON, Code.RELIED_ON)):
        if labels := verdicts.named(verdict):
            yield Reason(code, labels=labels, names=verdicts.names, run_id=run_id)
    if len(suspected := verdicts.labels[verdicts.labels["verdict"] == Verdict.SUSPECTED]):
        yield Reason(Code.SUSPECTED, rows=suspected, names=verdicts.names, out_of_budget=out_of_budget)
    untested = verdicts.untested
    untested = untested[
        (untested["not_tested_because"] != Gap.COVERS_PICTURE) | (untested["images"] >= _FEW_WHOLE_PICTURE_MASKS)
    ]
    for gap, rows in untested.groupby("not_tested_because"):
        yield Reason(Code.NOT_TESTED, gap=gap, rows=rows, out_of_budget=out_of_budget)


def relies_on_nothing(verdicts: Verdicts) -> bool:
    """Whether the subject was among the regions tested, as it is in any scan, and still nothing had an effect."""
    labels = verdicts.labels
    subjects = labels if CueKind.SUBJECT in verdicts.kinds.values() else labels[labels["expected"]]
    subjects = subjects[(subjects["label"].map(verdicts.kinds) != CueKind.PROBE) & (subjects["label"] != SURROUNDINGS)]
    subjects = subjects[~subjects["is_part"].fillna(False)]
    subjects = subjects[subjects["verdict"] != Verdict.TOO_FEW]
    has_effect = (subjects["effect"] > subjects["control"].fillna(0)) | (subjects["score_gain"] >= MARGIN)
    return len(subjects) > 0 and not has_effect.any()
