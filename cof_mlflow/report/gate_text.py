"""The sentence for each of the gate's reasons."""

import shlex
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from cof_mlflow._util.errors import format_names, suggest_name
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.evidence.verdict import CONCERNS, RULE_VERSION, Gap, Verdict, Verdicts
from cof_mlflow.gating.findings import Finding
from cof_mlflow.gating.history import Entry, StandingFinding
from cof_mlflow.gating.reasons import Code, Outcome, Reason
from cof_mlflow.report.evidence_text import RAISE_BUDGET, describe_bounds, describe_suspicion
from cof_mlflow.report.wording import count, describe_condition, listed, quoted, with_name

Names = Mapping[str, str]
_MOST_DESCRIBED, _MAX_OUTCOME = 3, 400
_MOST_LINES, _MAX_LINE = 4, 600  # They are kept in a tag, which holds 5,000 characters.
_FOUND = {Verdict.SHORTCUT: "found a shortcut through", Verdict.RELIED_ON: "found reliance on"}


def describe_reason(reason: Reason) -> str:
    sentence, whose = _SENTENCES[reason.code], "The baseline" if reason.facts.get("of_baseline") else "The run"
    if isinstance(sentence, str):
        return sentence.format(whose=whose, **reason.facts)
    return sentence(whose=whose, **reason.facts)


def describe_outcome(reasons: Sequence[Reason]) -> tuple[str, list[str]]:
    """What decided a gate, the gravest first: in a length that fits a tag, and as a line for each reason."""
    deciding = [reason for reason in reasons if reason.code.outcome != Outcome.PASSED] or list(reasons)
    deciding.sort(key=lambda reason: list(Outcome).index(reason.code.outcome))
    lines = [textwrap.shorten(describe_reason(one), _MAX_LINE, placeholder=" …") for one in deciding[:_MOST_LINES]]
    lines += [f"There are {len(deciding) - _MOST_LINES} more."] * (len(deciding) > _MOST_LINES)
    return textwrap.shorten(" ".join(lines), _MAX_OUTCOME, placeholder=" …"), lines


def describe_standing(standing: Sequence[StandingFinding], **_: Any) -> str:
    """The findings are those of one run, and have one verdict."""
    finding, entry = standing[0]
    names = entry.run.verdicts.names if entry.run else {}
    labels = listed([with_name(one.finding.label, names, "'{}'") for one in standing])
    remedy = f"`cof review {entry.run_id} --expect` accepts it, or that test clears it on data with the same images"
    if entry.is_deleted:
        remedy = f"it is restored and {remedy}"
    if entry.run is None:
        remedy = "a new run of that test expects it"
    return (
        f"The {'deleted ' * entry.is_deleted}run {entry.run_id} (test '{entry.test}', {entry.images} images) "
        f"{_FOUND.get(finding.verdict, 'suspected')} {labels}. That stops the gate until {remedy}."
    )


def _relied_on(labels: list[str], names: Names, run_id: str, **_: Any) -> str:
    cue = shlex.quote(labels[0]) if len(labels) == 1 else "CUE"
    return (
        f"The model relies on {_named(labels, names)}, and the test does not say which cues are legitimate. Accept "
        f"what it should rely on with: cof review {run_id} --expect {cue}"
    )


def _named(labels: Iterable[str], names: Names) -> str:
    return format_names([with_name(label, names) for label in labels])


def _suspected(rows: pd.DataFrame, names: Names, out_of_budget: bool, **_: Any) -> str:
    sentences = [describe_suspicion(row, out_of_budget, names) for row in rows.head(_MOST_DESCRIBED).itertuples()]
    if len(others := rows["label"][_MOST_DESCRIBED:]):
        sentences.append(f"Also suspected: {_named(others, names)}.")
    return " ".join(sentences)


def _not_tested(gap: Gap, rows: pd.DataFrame, out_of_budget: bool, **_: Any) -> str:
    remedy = {
        Gap.COVERS_PICTURE: "Use masks that leave the subject out.",
        Gap.NO_ROOM: "Check that its masks leave the subject out.",
        Gap.EDITS_FAILED: "The run's warnings say why.",
    }.get(gap, RAISE_BUDGET if out_of_budget else "Use more images, of every class.")
    if gap == Gap.NO_ROOM and rows["evidence"].eq("probe").all():
        remedy = "Any mark there seems to give one class. Scan with --train, or accept the probe with `cof review`."
    if list(rows["label"]) == [SURROUNDINGS] and rows["experiment"].isna().all():
        remedy = "That takes masks of the subject in several classes, and a run that expects them from the start."
    return f"Not tested: {format_names(rows['label'])}. For each, {gap}. {remedy}"


def _only_expected_tested(has_rare_cues: bool, **_: Any) -> str:
    remedy = "Use more images." if has_rare_cues else "Give the test segments for the rest of the picture."
    return f"No region but the expected ones was tested enough for a verdict. {remedy}"


def _no_shortcut(verdicts: Verdicts, **_: Any) -> str:
    bounds = "An earlier release judged this run, by a looser rule. Run the test again to get today's bounds."
    bounds = describe_bounds(verdicts) if verdicts.rule_version == RULE_VERSION else bounds
    allowed = verdicts.named(*CONCERNS)
    risks = f" The sway of {quoted(allowed)} is within what a review allowed." if allowed else ""
    if verdicts.cleared.empty:
        return risks.strip()
    return f"No shortcut in {format_names(verdicts.cleared['label'])}. {bounds}{risks}"


def _measured(label: str, highest: float, **facts: Any) -> str:
    """What a limit was held against: a share of flips, a sway, or nothing."""
    if "rate" in facts:
        return "Editing '{label}' flips {rate:.1%} of its images ({some} of {of}), and at most {highest:.1%}".format(
            label=label, highest=highest, **facts
        )
    if "sway" in facts:
        return f"'{label}' has a sway of {facts['sway']:z.1%}, and at most {highest:z.1%}"
    return f"The sway of '{label}' was not measured"


def _over_limit(limit: float, **facts: Any) -> str:
    return f"{_measured(**facts)}; the limit is {limit:.1%}."


def _within_limit(measured: list[dict[str, Any]], limit: float, **_: Any) -> str:
    sentences = [_measured(**facts) for facts in measured]
    sentences += ["The run has no trials, so its sway is unknown"] * all("rate" in facts for facts in measured)
    return ". ".join([*sentences, f"The limit is {limit:.1%}."])


def _limit_uncertain(limit: float, **facts: Any) -> str:
    remedy = f"Run the test with `tolerance: {limit:g}`, and if need be on more images, or choose a higher limit."
    if "rate" in facts and facts["needed"] is None:
        remedy = "No number of images can show a limit that equals the rate. Choose a higher one."
    elif "rate" in facts:
        remedy = f"Showing that takes about {facts['needed']:,} images with the cue."
    return f"{_over_limit(limit, **facts)} {remedy}"


def _worse(what: str, baseline: float, candidate: float, low: float, high: float, **facts: Any) -> str:
    whose = f" for the class '{facts['class']}'" if pd.notna(facts.get("class")) else ""
    change = f"from {baseline:z.1%} to {candidate:z.1%} ({100 * low:+.1f} to {100 * high:+.1f} points)"
    return f"{what.format(label=facts['label'], whose=whose)} {change}."


def _earlier_cue_untested(standing: Sequence[StandingFinding], **_: Any) -> str:
    def found(finding: Finding, entry: Entry) -> str:
        name = with_name(finding.label, entry.run.verdicts.names if entry.run else {}, "'{}'")
        return f"{name}, by the test '{entry.test}'{' with --train' * finding.from_training} (run {entry.run_id})"

    cues = listed([found(*one) for one in standing])
    return (
        f"An earlier version relied on a cue that this one was not tested for: {cues}. "
        "Run that test on this version, on images that have the cue, or accept the cue in a review of that run."
    )


def _no_worse(images: int, has_accuracy: bool, **_: Any) -> str:
    accuracy = ", nor is accuracy" if has_accuracy else "; the runs have no accuracy to compare"
    return f"On {images} images, no unexpected cue is worse beyond noise{accuracy}."


def _no_conditions(missing: list[str], needed: int, **_: Any) -> str:
    if missing:
        return f"A condition must be measured on {needed} images, and that is not so for {quoted(missing, 8)}."
    return "The run measured no conditions. Use `cof scan`, or add `conditions: default` to the test file."


_SENTENCES: dict[Code, str | Callable[..., str]] = {
    Code.RUN_UNFINISHED: "The run {run_id} is unfinished ({status}). Run `cof explain` again.",
    Code.RUN_DELETED: "{whose} {run_id} is deleted. Restore it, or explain the model again.",
    Code.IMAGES_SKIPPED: "{whose} skipped {some} of {of} images, over 10%.",
    Code.NO_SEGMENTS: "{whose} found no segment to edit.",
    Code.EDITS_FAILED: "{whose} has {some} failed edits of {of}, over 10%.",
    Code.MODEL_FAILED: "{whose} has {some} of {of} trial pictures on which the model failed, over 10%.",
    Code.MASKS_MISSING: "{whose} has no masks for {some} of {of} images, so a cue in those would go unseen. "
    "List every image in the masks file, also those in which nothing is marked.",
    Code.CLASS_WITHOUT_MASKS: lambda whose, classes, **_: (
        f"{whose} has no masks for most of the images called {format_names(classes)}."
    ),
    Code.CLASS_WITHOUT_IMAGES: lambda classes, **_: (
        f"The run has no images of {count(len(classes), 'class')}, or skipped most of them: {format_names(classes)}. "
        "A shortcut there would go unseen. If that is intended, give --allow-missing-classes."
    ),
    Code.SEGMENTS_MISSING: "{whose} found no segment, not even the expected one, in {some} of {of} images.",
    Code.SUBJECT_WITHOUT_MASK: "{whose} never edited an expected region, and editing what no mask covers flips {some} "
    "of {of} images. Give the subject a mask, so that it can be told from a cue.",
    Code.SUBJECT_GUESSED: "The subject is the scan's guess, and too large a guess would hide a shortcut. Look at it "
    "with `cof subject`, or confirm what the report shows with: cof review {run_id} --expect subject",
    Code.ONE_CLASS: "The model calls (nearly) every image '{name}', so no edit could show a shortcut. "
    "Use images of several classes, and check the preprocessing.",
    Code.GUESSING: "The model's accuracy of {accuracy:.0%} is not clearly better than guessing, so the set-up is "
    "probably wrong. Check the preprocessing, and the order of --classes.",
    Code.ENDPOINT_UNVERIFIED: "A server gave this run's answers, and nothing showed that it runs this version, so no "
    "alias is moved. Run the test where the version can be loaded.",
    Code.SHORTCUT: lambda labels, names, **_: f"The model has a shortcut: {_named(labels, names)}.",
    Code.RELIED_ON: _relied_on,
    Code.SUSPECTED: _suspected,
    Code.NO_VERDICTS: "The run has no verdicts. They need `controls: true`, and segments that can be tested.",
    Code.NOT_TESTED: _not_tested,
    Code.ONLY_EXPECTED_TESTED: _only_expected_tested,
    Code.RELIES_ON_NOTHING: "No region sways the model, not even its subject, so something that was not tested "
    "decides. Check the masks, and that the model's input is prepared as in training.",
    Code.NO_SHORTCUT: _no_shortcut,
    Code.OVER_LIMIT: _over_limit,
    Code.LIMIT_CUE_UNKNOWN: lambda label, known, **_: f"'{label}' was never edited. {suggest_name(label, known)}",
    Code.LIMIT_EDITS_FAILED: "{edit} failed on {share:.0%} of the segments of '{label}'.",
    Code.LIMIT_TOO_FEW: "Different images with '{label}': {of}; a check needs {needed}.",
    Code.LIMIT_UNCERTAIN: _limit_uncertain,
    Code.WITHIN_LIMIT: _within_limit,
    Code.WORSE_FLIPS: partial(_worse, "The flip rate of '{label}' rose"),
    Code.WORSE_TRANSPLANTS: partial(_worse, "The sway of '{label}'{whose} rose"),
    Code.OVER_DROP: lambda row, limit, **_: f"Over the limit of {100 * limit:g} points: {describe_condition(row)}.",
    Code.NO_CONDITIONS: _no_conditions,
    Code.WITHIN_DROP: lambda row, limit, **_: f"The worst is within {100 * limit:g} points: {describe_condition(row)}.",
    Code.WORSE_CONDITION: partial(_worse, "Accuracy under '{label}' fell"),
    Code.WORSE_ACCURACY: partial(_worse, "Accuracy fell"),
    Code.BASELINE_CONTROLS_DIFFER: "Only one of the runs has controls. Run both with the same `controls`.",
    Code.BASELINE_TOO_FEW: "The runs share {images} different edited images; a check needs {needed}.",
    Code.BASELINE_ACCURACY_MISSING: "The candidate has an accuracy on {some} of the baseline's {of} images. "
    "Check --classes.",
    Code.BASELINE_UNCERTAIN: "Only the new run finds or suspects '{label}'. Its sway went from "
    "{baseline:.0%} to {candidate:.0%}, and there are too few images to tell whether that is noise. Use more images.",
    Code.NO_WORSE: _no_worse,
    Code.STANDING_FINDING: describe_standing,
    Code.STANDING_SUSPICION: describe_standing,
    Code.HISTORY_LOST: "The run {run_id} held something against this version, and cannot be read. Check your access to "
    "it and MLFLOW_TRACKING_URI. If it is gone for good, register the model again and test that version.",
    Code.LARGER_RUN: "The version has a run over more of these images. Gate that: {run_id}.",
    Code.EARLIER_CUE_UNTESTED: _earlier_cue_untested,
}
