"""What a run tested and what it did not, as sentences."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from cof_mlflow._util.errors import format_names
from cof_mlflow.config.shortcut_test import (
    EVERY_CLASS,
    ShortcutTest,
    concepts_by_label,
    expected_labels,
    has_whole_subject,
)
from cof_mlflow.core.segment import REMAINDERS, SUBJECT, SURROUNDINGS, UNRECOGNISED
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.probes import BUILT_IN
from cof_mlflow.evidence.verdict import FINDINGS, Verdict, Verdicts
from cof_mlflow.report.evidence_text import describe_rare
from cof_mlflow.report.wording import count, quoted
from cof_mlflow.tables.multilabel import class_names, is_multilabel
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import distinct_images, explained_images

_FEW_IMAGES = 10  # It only chooses what is mentioned.


class Scope(NamedTuple):
    tested: list[str]
    not_tested: list[str]
    accepted: list[str]  # What is expected or allowed, with who said so and why.


def describe_scope(
    run: RunTables,
    verdicts: Verdicts,
    test: ShortcutTest,
    missing_classes: Sequence[str] = (),
    *,
    has_training: bool = False,
) -> Scope:
    images, edits = distinct_images(run.images), run.by_edit
    labels = sorted(set(edits.loc[edits["made"] > 0, "label"]) - {UNRECOGNISED})
    given = set(images["original_classes"].explode().dropna() if is_multilabel(images) else images["class"])
    tested = [f"{count(len(images), 'different image')}, which the model put in {count(len(given), 'class')}."]
    if labels:
        tested.append(f"Edited with {format_names(edits['edit'].unique(), 4)}: {format_names(labels)}.")
    if len(verdicts.tested):
        tested.append(f"Given a verdict: {format_names(verdicts.tested['label'])}.")
    not_tested = [
        *_untested_labels(verdicts, test, len(images)),
        *_left_out(run, test),
        *_untested_images(run, verdicts),
    ]
    if missing_classes:
        not_tested.insert(0, f"{count(len(missing_classes), 'class')} without images: {quoted(missing_classes, 8)}.")
    not_tested += [*_one_sided_classes(images), *_behind_findings(verdicts)]
    has_surroundings = has_whole_subject(test) or bool(_kept_regions(run))
    if verdicts.controlled and not has_surroundings:
        not_tested.append("The surroundings as a whole, and so cues that act together. That needs the subject's masks.")
    elif verdicts.controlled and (partly := _kept_in_every_class(run, test)):
        not_tested.append(f"Cues that matter only together with {quoted(partly)}, where it is not expected.")
    if concepts_by_label(test):
        not_tested.append("A mark that is too rare or too varied to have been learned as a concept.")
        if verdicts.controlled and not has_training:
            not_tested.append("Marks that these images lack, but for the probes. --train looks for those.")
        if verdicts.controlled and (
            absent := [one for one in concepts_by_label(test) if one not in {*verdicts.labels["label"]}]
        ):
            not_tested.append(f"Known concepts that these images lack: {format_names(absent, 4)}. Give --train.")
        if verdicts.controlled and (untried := [name for name in BUILT_IN if name not in test.probes]):
            not_tested.append(f"Known artefacts that the images may lack: the probes {format_names(untried)}.")
    if not (test.looks and verdicts.controlled):
        not_tested.append("Properties of the whole picture, such as its colour cast or its sharpness.")
    elif others := [label for label in LOOKS if label not in test.looks]:
        not_tested.append(f"The other properties of the whole picture: {format_names(others)}.")
    else:
        not_tested.append("A change of the whole picture that none of the looks describes.")
    if len(images[["width", "height"]].drop_duplicates()) > 1:
        not_tested.append("The pictures' size and shape, which vary. `cof scan` without a model checks those.")
    return Scope(tested, not_tested, describe_accepted(test))


def describe_accepted(test: ShortcutTest) -> list[str]:
    """The cues that share one statement share a sentence."""
    by_statement = defaultdict(list)
    for name, labels in test.expect.items():
        for label in labels:
            by_statement["Expected" if name == EVERY_CLASS else f"Expected for '{name}'", _why(label, test)].append(
                label
            )
    for label, rate in test.allow.items():
        by_statement[f"Allowed up to a sway of {rate:.0%}", _why(label, test)].append(label)
    return [f"{what}: {quoted(labels, len(labels))} ({why})." for (what, why), labels in by_statement.items()]


def _why(label: str, test: ShortcutTest) -> str:
    is_shown = label == SUBJECT and test.subject and test.subject.source != "guess"
    return test.reasons.get(label, f"its source: {test.subject.source}" if is_shown and test.subject else "in the test")


def _untested_labels(verdicts: Verdicts, test: ShortcutTest, images: int) -> list[str]:
    if not verdicts.controlled:
        cause = "there are too few images or regions for controls" if test.controls else "the run has no controls"
        return [f"Whether the model relies on any cue, because {cause}."]
    lines = [
        f"{quoted(rows['label'], 8)}, {'each ' * (len(rows) > 1)}because {gap}."
        for gap, rows in verdicts.untested.groupby("not_tested_because")
    ]
    lines += [describe_rare(verdicts.rare, images)] if len(verdicts.rare) else []
    classes = verdicts.classes
    cleared = classes["label"].isin(verdicts.cleared_in_data["label"]) & ~classes["expected"]
    cleared &= (classes["copies"].fillna(0) < _FEW_IMAGES) & ~classes["is_part"].fillna(False)
    if len(thin := classes[cleared & (classes["verdict"] == Verdict.TOO_FEW)]):
        sways = (thin["effect"] - thin["control"]).fillna(0).sort_values(ascending=False, kind="stable")
        seen = sways.map(lambda sway: f" (it swayed {sway:.0%} of them)" if sway > 0 else "").astype(str)
        named = format_names(("'" + thin["label"] + "' in the class '" + thin["class"] + "'" + seen)[sways.index], 4)
        lines.append(f"New images of cues in classes that have few of them: {named}.")
    return lines


def _kept_regions(run: RunTables) -> set[tuple[str, ...]]:
    """The sets of regions around which the surroundings were tested."""
    tested = (rows.loc[rows["label"].isin(REMAINDERS), "kept"].dropna() for rows, _ in run.pieces())
    return {tuple(kept) for column in tested for kept in column}


def _kept_in_every_class(run: RunTables, test: ShortcutTest) -> list[str]:
    """The cues that only some classes expect, and that no class's surroundings held, as after a review by class."""
    contexts = _kept_regions(run)
    partly = expected_labels(test.expect).difference(test.expect.get(EVERY_CLASS, []))
    return sorted(label for label in partly if contexts and all(label in kept for kept in contexts))


def _behind_findings(verdicts: Verdicts) -> list[str]:
    if (findings := verdicts.named(*FINDINGS)) and len(verdicts.cleared):
        return [f"A weaker cue that may be outweighed by {quoted(findings)}, so test again after a fix."]
    return []


def _one_sided_classes(images: pd.DataFrame) -> list[str]:
    """A multi-label model's class needs images with it, to show what withholds it, and images without it."""
    given = images["original_classes"].explode().value_counts().reindex(class_names(images), fill_value=0)
    few = _FEW_IMAGES
    cases = {
        "The classes that the model gave to no image": given == 0,
        f"Cues that withhold a class which the model gave to under {few} images": given.between(1, few - 1),
        f"Cues that add a class which under {few} images lack": (given > 0) & (len(images) - given < few),
    }
    return [f"{text}: {format_names(given.index[applies])}." for text, applies in cases.items() if applies.any()]


def _left_out(run: RunTables, test: ShortcutTest) -> list[str]:
    """Runs of earlier releases did not record which labels the rules dropped."""
    dropped = run.images["left_out"].explode().value_counts().index.difference(run.by_edit["label"], sort=False)
    unedited = [label for label, edits in test.edits_by_label.items() if not edits]
    lines = []
    if test.labels.keep and run.images["left_out"].isna().all():
        lines.append(f"Regions other than {format_names(test.labels.keep)}, which the test does not keep.")
    if labels := list(dict.fromkeys([*dropped, *test.labels.drop, *unedited])):
        lines.append(f"{count(len(labels), 'kind')} of region that the test leaves out: {format_names(labels, 5)}.")
    return lines


def _untested_images(run: RunTables, verdicts: Verdicts) -> list[str]:
    explained, lines = explained_images(run.images), []
    if skipped := len(run.images) - len(explained):
        lines.append(f"{count(skipped, 'image')} that had to be skipped.")
    if bare := len(explained) - (run.by_image["made"] > 0).sum():
        lines.append(f"{count(bare, 'image')} in which nothing was edited.")
    if SURROUNDINGS in set(verdicts.tested["label"]):
        return lines
    outside = 1 - explained["area_segmented"].mean()
    if pd.isna(outside):
        lines.append("Anything that no edited region covers.")
    elif outside >= 0.005:
        lines.append(f"Anything outside the edited regions, which is {outside:.0%} of the average picture.")
    return lines
