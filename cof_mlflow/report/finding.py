"""A run's conclusion: one leading sentence, and the points that a reader needs to act on it."""

import shlex
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Any

import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, has_guessed_subject
from cof_mlflow.core.segment import LOOK_PREFIX, SMALL_KINDS, SUBJECT, SURROUNDINGS, UNRECOGNISED, CueKind
from cof_mlflow.cues.probes import PROBE_PREFIX
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.evidence.sways import cue_sways, within_limits
from cof_mlflow.evidence.verdict import CONCERNS, Verdict
from cof_mlflow.gating.evidence import check_coverage, check_predictions
from cof_mlflow.gating.reasons import Code, Reason
from cof_mlflow.gating.shortcuts import relies_on_nothing
from cof_mlflow.report.cue_tables import headline
from cof_mlflow.report.evidence_text import (
    describe_bounds,
    describe_certainty,
    describe_consequence,
    describe_experiment,
    describe_suspicion,
    describe_sway,
)
from cof_mlflow.report.formats import as_records, percent
from cof_mlflow.report.gate_text import describe_reason
from cof_mlflow.report.groups import group_report
from cof_mlflow.report.scope import describe_accepted, describe_scope
from cof_mlflow.report.summary import ConceptSummary, Point
from cof_mlflow.report.wording import (
    count,
    cue_name,
    is_true,
    listed,
    quoted,
    rounded_up,
    with_name,
)
from cof_mlflow.tables.conditions import conditions_by_group
from cof_mlflow.tables.consequences import classes_concerned, consequences

NO_EVIDENCE = "No evidence of a shortcut"
_MAX_OTHERS, _CONSEQUENCE = 4, "Consequence"
_WEAK = (Verdict.SUSPECTED, Verdict.MINOR)
_CANNOT_CLEAR = "This run cannot clear the model of shortcuts."
_OPENINGS = {
    Verdict.SHORTCUT: "The model takes a shortcut through",
    Verdict.RELIED_ON: "The model relies on",
    Verdict.SUSPECTED: "The model may rely on",
}
_AS_ADJECTIVE = {Verdict.SHORTCUT: "a shortcut", Verdict.RELIED_ON: "relied on", Verdict.SUSPECTED: "suspected"}


class Conclusion:
    """`table` is the run's ranked CoF table."""

    def __init__(
        self, run: RunResults, table: pd.DataFrame, concepts: list[ConceptSummary], run_id: str, *, is_registered: bool
    ) -> None:
        self._keeps_review = is_registered and bool(concepts)
        self._run, self._table, self._concepts, self._run_id = run, table, concepts, run_id
        self._verdicts, labels = run.verdicts, run.verdicts.labels
        self.concerns = list(labels[labels["verdict"].isin(CONCERNS)].itertuples())
        # A scan's parts of the surroundings are named with those, and not beside them.
        has_whole = SURROUNDINGS in run.verdicts.kinds and SURROUNDINGS in run.verdicts.named(*CONCERNS)
        self._wholes = [row for row in self.concerns if row.Index == 0 or not (has_whole and is_true(row.is_part))]
        self._cleared = run.verdicts.cleared
        self.consequences = consequences(run.tables, run.verdicts)
        self.groups = group_report(run.tables.images, run.folder, run.test, run.verdicts.names)
        if self.groups:
            self.groups.add_findings(run.tables, run.verdicts, self.consequences)
        self.group_conditions = conditions_by_group(run.tables, run.test, run.conditions)

    @cached_property
    def finding(self) -> str:
        if self.concerns:
            first = self.concerns[0]
            others = [row.label for row in self._wholes[1:] if row.verdict == first.verdict]
            return self.sentence(first) + (f" The same verdict goes to {self._named(others)}." if others else "")
        if self._table.empty:
            return "No region was found, so nothing was tested."
        if problem := next(check_predictions(self._run.tables), None):
            return f"{_CANNOT_CLEAR} {describe_reason(problem)}"
        if not self._verdicts.controlled:
            return _describe_flips(self._table)
        if problem := next(check_coverage(self._run.tables, self._run.test.expect), None):
            return f"{_CANNOT_CLEAR} {describe_reason(problem)}"
        untested = list(self._verdicts.untested["label"])
        gap = f"There is no verdict on {quoted(untested)}." if untested else ""
        if self._verdicts.cleared_in_data.empty:
            cause = (
                "Its cues are in too few images." if len(self._verdicts.rare) else "It tested only the expected cues."
            )
            return f"{_CANNOT_CLEAR} {gap or cause}"
        if relies_on_nothing(self._verdicts):
            return f"{_CANNOT_CLEAR} {describe_reason(Reason(Code.RELIES_ON_NOTHING))}"
        # The surroundings and the cues that a person has named come before the concepts and the looks.
        unnamed = ("concept-", LOOK_PREFIX, PROBE_PREFIX)
        cleared = sorted(self._cleared["label"], key=lambda label: (label.startswith(unnamed), label != SURROUNDINGS))
        if missing := self._run.missing_classes:
            gap += f" The run has no images of the class{'es' * (len(missing) > 1)} {quoted(missing)}."
        return f"{NO_EVIDENCE} in {quoted(cleared)}. {describe_bounds(self._verdicts)} {gap.strip()}".rstrip()

    def sentence(self, row: Any, *, brief: bool = False) -> str:
        """One of `concerns`, with its class and the number that decides it."""
        classes = classes_concerned(self._verdicts, row.label)
        if pd.notna(row.evidence_class):
            classes = list(dict.fromkeys([row.evidence_class, *classes]))
        where = f" for the class{'es' * (len(classes) > 1)} {quoted(classes, 3)}" if classes else ""
        whose = f"For '{row.evidence_class}', that" if len(classes) > 1 and pd.notna(row.evidence_class) else "That"
        opening = f"{_OPENINGS[row.verdict]} {cue_name(row.label, self._concepts)}{where}."
        if brief:
            where = f" for '{row.evidence_class}'" if pd.notna(row.evidence_class) else ""
            name = cue_name(row.label, self._concepts)
            return f"{name} is {_AS_ADJECTIVE[row.verdict]}{where}: it {describe_sway(row)}."
        text = f"{opening} {whose} cue {describe_sway(row)}."
        if row.label == SURROUNDINGS and (part := self.main_part):
            text += f" The part that does most alone is {self.name(part.label)}, with {part.effect - part.control:.0%}."
        return text

    @property
    def main_part(self) -> Any:
        """The row of what does most within the surroundings. That may be a mark that was not a finding before them."""
        rows = self._verdicts.labels
        is_mark = rows["label"].map(self._verdicts.kinds).isin(SMALL_KINDS) & rows["verdict"].isin(_WEAK)
        rows = rows[(rows["is_part"].fillna(False) | is_mark) & (rows["effect"] > rows["control"])]
        return next(rows.nlargest(1, "gain_low").itertuples(), None)

    def name(self, label: str) -> str:
        return cue_name(label, self._concepts)

    def points_on(self, row: Any) -> Iterator[Point]:
        """The evidence, the certainty and the consequence of one of `concerns`."""
        yield Point(heading="Evidence", lines=[describe_experiment(row, self._run.test)])
        is_open = row.verdict == Verdict.SUSPECTED
        sure = (
            describe_suspicion(row, self._run.out_of_budget, self._verdicts.names)
            if is_open
            else describe_certainty(row)
        )
        yield Point(heading="How sure", lines=[sure])
        for consequence in as_records(self.consequences[self.consequences["label"] == row.label]):
            lines, command = [describe_consequence(consequence)], None
            if trained_on := next((one.training_images for one in self._concepts if one.label == row.label), 0):
                lines[0] += f" It is in {trained_on} of the training images that were sampled. To list them:"
                command = f"cof images {self._run_id} --label={shlex.quote(row.label)}"
            yield Point(heading=_CONSEQUENCE, lines=lines, command=command)

    @property
    def points(self) -> list[Point]:
        points = list(self.points_on(self.concerns[0]) if self.concerns else self._points_without_finding())
        if others := self._wholes[1:]:
            lines = [self.sentence(row, brief=True) for row in others[:_MAX_OTHERS]]
            if rest := others[_MAX_OTHERS:]:
                lines.append(f"The table has {len(rest)} more: {quoted(row.label for row in rest)}.")
            points.append(Point(heading="Also", lines=lines))
        run = self._run
        not_tested = describe_scope(
            run.tables, run.verdicts, run.test, run.missing_classes, has_training=bool(run.training_location)
        ).not_tested
        allowed = [line for line in describe_accepted(self._run.test) if line.startswith("Allowed")]
        points += [
            Point(heading="Expected", lines=[self._expected(), *allowed]),
            Point(heading="Not tested", lines=not_tested),
        ]
        return [*(point for point in points if point.lines), *self._notes(), self._next_step()]

    @property
    def brief(self) -> list[Point]:
        """The points that fit a screen, below the answer and the overview."""
        points = [point for row in self.concerns[:1] for point in self.points_on(row) if point.heading == _CONSEQUENCE]
        points = [point for point in points if self.concerns[0].label != SURROUNDINGS]  # The answer has their cost.
        by_verdict = groupby(self._wholes[1:], lambda row: row.verdict)
        if lines := [f"{verdict}: {listed([self.name(row.label) for row in rows])}." for verdict, rows in by_verdict]:
            points.append(Point(heading="Also", lines=lines))
        return [*points, *self._notes(), self._next_step()]

    def _notes(self) -> list[Point]:
        guess = "It is a guess, which the report shows. The run cannot pass until you confirm it."
        texts = ({"Subject": guess} if has_guessed_subject(self._run.test) else {}) | self._run.notes
        for row in self.group_conditions.query("high < 0").head(1).itertuples():
            loss = f"{-100 * row.change:.0f} points on its {count(row.images, 'image')}"
            texts["By group"] = f"Under {row.condition}, '{row.group}' most surely loses accuracy: {loss}."
        notes = [Point(heading=heading, lines=[text]) for heading, text in texts.items()]
        return [*(self.groups.points if self.groups else ()), *notes]

    def _named(self, labels: list[str]) -> str:
        return listed([with_name(label, self._verdicts.names, "'{}'") for label in labels])

    def _points_without_finding(self) -> Iterator[Point]:
        lines = []
        if len(tried := self._cleared.dropna(subset="control")):
            row = max(tried.itertuples(), key=lambda row: row.effect - row.control)
            closest = f"'{row.label}' came closest. " * (len(self._cleared) > 1)
            lines.append(closest + describe_experiment(row, self._run.test))
        if self._verdicts.controlled and (rate := self._run.metrics["cof_counterfactual_rate"]):
            lines.append(
                f"Some edit changes the prediction in {percent(rate)} of the images. That alone shows no shortcut, "
                "because covering any part of a picture can do so. A cue counts only if it beats its control."
            )
        yield Point(heading="Evidence", lines=lines)

    def _expected(self) -> str:
        expect = self._run.test.expect
        if not expect:
            return "The test names no legitimate cue, so it cannot tell a shortcut from the subject."
        wanted = [
            quoted(labels, 5) + ("" if name == EVERY_CLASS else f" for '{name}'") for name, labels in expect.items()
        ]
        text = f"The model is supposed to rely on {'; '.join(wanted[:4])}{'; and more' * (len(wanted) > 4)}."
        if shown := self._verdicts.named(Verdict.EXPECTED):
            return f"{text} It does rely on {quoted(shown, 5)}."
        was_tested = self._verdicts.labels["expected"].any()
        return f"{text} This run {'does not show that it does' if was_tested else 'did not test that'}."

    def _next_step(self) -> Point:
        allowed = within_limits(self._verdicts, self._run.test.allow)
        open_cues = ((row.verdict, row.label) for row in self.concerns if row.label not in allowed)
        verdict, label = next(open_cues, (None, None))
        text, command, flags = "Check whether the version may be promoted:", "gate", "--no-shortcuts"
        kinds = {self._verdicts.kinds.get(name) for name in self._verdicts.named(Verdict.RELIED_ON)}
        if has_guessed_subject(self._run.test):
            text = "Look at the subject in the report. Correct it with `cof subject`, or confirm it:"
            command, flags = "review", f"--expect {SUBJECT}" + " --out scan.yaml" * (not self._keeps_review)
        elif verdict == Verdict.SHORTCUT or kinds == {CueKind.PROBE}:
            text = "Train the shortcut away with this command, or balance your own training data with `cof augment`:"
            command, flags = "repair", "--data TRAINING_IMAGES"
        elif verdict == Verdict.RELIED_ON:
            text = "A model should rely on its subject. Look at the report's pictures, and accept each legitimate cue:"
            command, flags = "review", "--expect CUE"
            flags += "" if self._keeps_review else f" --out {'scan' if self._verdicts.kinds else 'test'}.yaml"
        elif verdict == Verdict.SUSPECTED and (bound := cue_sways(self._verdicts)["bound"].get(label)) is not None:
            more = "a higher `control_calls` in the test file" if self._run.out_of_budget else "more images like these"
            if not self._run.out_of_budget and pd.notna(needed := self.concerns[0].more_images):
                more = f"about {needed:,.0f} {more}"
            text = f"To settle it, run the test again with {more}. Or look at the pictures, and accept the risk:"
            command, flags = "review", f"--allow {shlex.quote(f'{label}={rounded_up(bound):g}')} --reason WHY"
        elif not self._verdicts.controlled:
            need = "more images" if self._run.test.controls else "a run with controls"
            text = f"Verdicts need {need}. This run's counts by class:"
            command, flags = "table", "--by class"
        elif (
            verdict
            or self.finding.startswith(_CANNOT_CLEAR)
            or len(self._verdicts.untested)
            or self._run.missing_classes
        ):
            text = "The gate says what a pass would still need:"
        return Point(heading="Next", lines=[text], command=f"cof {command} {self._run_id} {flags}")


def _describe_flips(table: pd.DataFrame) -> str:
    flipped = headline(table[(table["images_flipped"] > 0) & (table["label"] != UNRECOGNISED)])
    if flipped.empty:
        return "No edit of a named region changed a prediction."
    top = flipped.iloc[0]
    return (
        f"Editing '{top['label']}' changes the prediction in {percent(top['when_present'])} of the images that have it "
        f"({top['images_flipped']} of {count(top['images_present'], 'image')})."
    )
