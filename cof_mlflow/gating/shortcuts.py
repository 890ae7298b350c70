"""Whether a run's verdicts clear its model of shortcuts."""

import shlex
from collections.abc import Iterator

from cof_mlflow._util.errors import format_names
from cof_mlflow.analysis.checks import RELIES_ON_NOTHING, Check, inconclusive, relies_on_nothing
from cof_mlflow.core.segment import CONTEXT, CueKind
from cof_mlflow.report.evidence_text import RAISE_BUDGET, describe_suspicion
from cof_mlflow.report.wording import rounded_up
from cof_mlflow.verdicts.verdict import RULE_VERSION, Gap, Verdict, Verdicts

_FEW_WHOLE_PICTURE_MASKS = 5  # A cue that is only a few such masks cannot be tested, and does not hold up the gate.


def check_shortcuts(verdicts: Verdicts, out_of_budget: bool, run_id: str = "RUN") -> Iterator[Check]:
    name, labels = "no-shortcuts", verdicts.labels
    more = RAISE_BUDGET if out_of_budget else "Use more images."
    if not verdicts.controlled:
        yield inconclusive(
            name, "The run has no verdicts. They need `controls: true`, and segments that can be tested."
        )
        return
    if shortcuts := verdicts.named(Verdict.SHORTCUT):
        yield Check(name, False, f"The model has a shortcut: {format_names(shortcuts)}.")
    if relied := verdicts.named(Verdict.RELIED_ON):
        reason = f"The model relies on {format_names(relied)}, and the test does not say which cues are legitimate."
        yield Check(name, False, f"{reason} {_advice(relied, run_id)}")
    suspected = labels[labels["verdict"] == Verdict.SUSPECTED]
    for row in suspected.head(3).itertuples():
        yield inconclusive(name, describe_suspicion(row, out_of_budget))
    if len(suspected) > 3:
        yield inconclusive(name, f"Also suspected: {format_names(suspected['label'][3:])}.")

    untested = verdicts.untested
    untested = untested[
        (untested["not_tested_because"] != Gap.COVERS_PICTURE) | (untested["images"] >= _FEW_WHOLE_PICTURE_MASKS)
    ]
    for gap, rows in untested.groupby("not_tested_because"):
        remedy = {
            Gap.COVERS_PICTURE: "Use masks that leave the subject out.",
            Gap.NO_ROOM: "Check that its masks leave the subject out.",
            Gap.EDITS_FAILED: "The run's warnings say why.",
        }.get(gap, more)
        if list(rows["label"]) == [CONTEXT] and rows["experiment"].isna().all():
            remedy = "Run the test again, with the expected cues named from the start."
        yield inconclusive(name, f"Not tested: {format_names(rows['label'])}. For each, {gap}. {remedy}")

    cleared = verdicts.cleared
    if shortcuts or relied or len(suspected) or len(untested):
        return
    if (cleared["label"].map(verdicts.kinds) == CueKind.LOOK).all():
        remedy = "Use more images." if len(verdicts.rare) else "Give the test segments for the rest of the picture."
        yield inconclusive(name, f"No region but the expected ones was tested enough for a verdict. {remedy}")
    elif relies_on_nothing(verdicts):
        remedy = "Check the masks, and that the model's input is prepared as in training."
        yield inconclusive(name, f"{RELIES_ON_NOTHING} {remedy}")
    else:
        bound = "An earlier release judged this run, and its bounds could be wrong. Run the test again to get one."
        if verdicts.rule_version == RULE_VERSION:
            unseen = rounded_up(cleared["unseen"].max())
            bound = f"A cue that sways up to {unseen:.0%} of images could have gone unseen."
        yield Check(name, True, f"No shortcut in {format_names(cleared['label'])}. {bound}")


def _advice(relied: list[str], run_id: str) -> str:
    label = shlex.quote(relied[0]) if len(relied) == 1 else "CUE"
    return f"Accept what it should rely on with: cof review {run_id} --expect {label}"
