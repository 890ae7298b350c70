"""The answer that comes first: one sentence, and a row for each kind of cue and for the worst condition."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from cof_mlflow.config.shortcut_test import has_guessed_subject, has_whole_subject
from cof_mlflow.core.segment import LOOK_PREFIX, SURROUNDINGS, CueKind
from cof_mlflow.cues.conditions import OTHER_SURROUNDINGS
from cof_mlflow.cues.probes import PROBE_PREFIX
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.evidence.verdict import BLOCKING_GAPS, CLEARING, CONCERNS, FINDINGS, Verdict
from cof_mlflow.report.finding import NO_EVIDENCE, Conclusion
from cof_mlflow.report.formats import percent
from cof_mlflow.report.summary import OverviewRow
from cof_mlflow.report.wording import count, describe_condition, is_true, rounded_up, sway


def answer(model: str, run: RunResults, conclusion: Conclusion) -> str:
    """Whether the model takes a shortcut, and how accurate it is. Empty for a run without verdicts."""
    if not run.verdicts.controlled:
        return ""
    first = conclusion.concerns[0] if conclusion.concerns else None
    if first is None:
        is_clear = conclusion.finding.startswith(NO_EVIDENCE) and run.verdicts.untested.empty
        opening = "shows no shortcut" if is_clear else "may have a shortcut that this run cannot rule out"
    elif first.verdict == Verdict.RELIED_ON and not has_guessed_subject(run.test):
        opening = f"relies on {_in_words(first.label, conclusion)}, and you have not said whether it should"
    else:
        opening = (
            f"{'takes' if first.verdict in FINDINGS else 'may take'} a shortcut: {_in_words(first.label, conclusion)}"
        )
    if "cof_accuracy" not in run.metrics:
        return f"{model} {opening}."
    share = percent(run.metrics["cof_accuracy"]).replace(".0%", "%")
    accuracy = f"On {count(run.metrics['cof_images'], 'image')} it is right {share} of the time"
    conditions = run.conditions
    elsewhere = conditions.loc[(conditions["condition"] == OTHER_SURROUNDINGS) & (conditions["high"] < 0), "accuracy"]
    if SURROUNDINGS in run.verdicts.named(*FINDINGS) and len(elsewhere):
        accuracy += f", and {elsewhere.item():.0%} when all but the subject comes from an image of another class"
    return f"{model} {opening}. {accuracy}."


def overview(run: RunResults, conclusion: Conclusion) -> Iterator[OverviewRow]:
    if not run.verdicts.controlled:
        return
    cues = run.verdicts.labels
    cues = cues[~cues["expected"].fillna(False) | cues["label"].eq(SURROUNDINGS)]
    is_look = cues["label"].map(run.verdicts.kinds) == CueKind.LOOK
    is_around = cues["is_part"].fillna(False) | (cues["label"] == SURROUNDINGS)
    is_scan = bool(run.verdicts.kinds.keys() - set(run.test.looks))
    for kind, rows in {
        "Surroundings": cues[is_around],
        "Marks" if is_scan else "Regions": cues[~is_around & ~is_look],
        "Light and colour": cues[is_look],
    }.items():
        if len(rows):
            yield _row(kind, rows, conclusion)
        elif is_scan and not (kind == "Surroundings" and has_whole_subject(run.test)):
            yield OverviewRow(kind=kind, verdict="not tested")
    for worst in run.conditions.head(1).itertuples():
        yield OverviewRow(kind="Worst condition", detail=describe_condition(worst))


def _row(kind: str, rows: pd.DataFrame, conclusion: Conclusion) -> OverviewRow:
    """The gravest cue speaks for its kind. One that is harmlessly rare does so only if there is no other."""
    blocked = rows[rows["not_tested_because"].isin(BLOCKING_GAPS)]
    concerns, cleared = (rows[rows["verdict"].isin(verdicts)] for verdicts in (CONCERNS, CLEARING))
    if len(concerns) or (blocked.empty and (cleared["verdict"] == Verdict.MINOR).any()):
        row = next((concerns if len(concerns) else cleared).itertuples())
        return OverviewRow(kind=kind, verdict=row.verdict, sway=_sway(row), detail=_detail(row, conclusion))
    if len(blocked) or cleared.empty:
        row = next((blocked if len(blocked) else rows).itertuples())
        why = f"'{row.label}': {row.not_tested_because}" if pd.notna(row.not_tested_because) else ""
        return OverviewRow(kind=kind, verdict=row.verdict, detail=why)
    is_drawn = cleared["label"].str.startswith(PROBE_PREFIX).all()
    detail = "none recurs in the images, so only the probes were tried" * bool(is_drawn)
    bound = f"at most {rounded_up(cleared['unseen'].max()):.0%}"
    return OverviewRow(kind=kind, verdict=Verdict.NO_EVIDENCE, sway=bound, detail=detail)


def _sway(row: Any) -> str:
    value, low, high = sway(row)
    if pd.isna(value):
        return ""
    return f"{value:z.0%}" + (
        ""
        if pd.isna(low)
        else " (few images)"
        if is_true(row.too_rare)
        else f" ({100 * low:z.0f} to {100 * high:z.0f})"
    )


def _detail(row: Any, conclusion: Conclusion) -> str:
    if row.label == SURROUNDINGS:
        part = conclusion.main_part
        words = (
            [f"{'mostly' if part.gain_low > 0 else 'spread out; the most is'} {conclusion.name(part.label)}"]
            if part
            else []
        )
    else:
        is_region = not row.label.startswith((LOOK_PREFIX, PROBE_PREFIX)) and bool(row.images > 0)
        words = [conclusion.name(row.label), *[f"in {count(row.images, 'image')}"] * is_region]
    if pd.notna(row.evidence_class):
        words.append(f"{'away from' if is_true(row.turns_class_off) else 'toward'} '{row.evidence_class}'")
    return ", ".join(words)


def _in_words(label: str, conclusion: Conclusion) -> str:
    return "what surrounds the subject" if label == SURROUNDINGS else conclusion.name(label)
