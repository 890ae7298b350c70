"""The only reader of what earlier releases stored. It gives today's records, and never writes to the store."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.sheets import read_own_csv
from cof_mlflow.config.shortcut_test import ShortcutTest, adds_unrecognised, identity, is_expected
from cof_mlflow.core import schema
from cof_mlflow.core.schema import LOOK_EDIT, RETRY_EDIT, Role
from cof_mlflow.core.segment import CONTEXT
from cof_mlflow.edits import EditKind
from cof_mlflow.engine.cue_facts import gather_facts
from cof_mlflow.engine.planner import question_row, trial_row
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.experiments import EXPERIMENTS
from cof_mlflow.experiments.answers import COLUMNS, Answers
from cof_mlflow.experiments.experiment import Question, Trial
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.transplant import Transplant
from cof_mlflow.gating.findings import Finding
from cof_mlflow.gating.history import Entry, GateCheck, GateRecord
from cof_mlflow.gating.reasons import Outcome
from cof_mlflow.kinds.base import Kind
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.summary import Summary
from cof_mlflow.tables.holders import count_holders
from cof_mlflow.tables.run_tables import RunTables

# The verdicts and trials of runs that c65302c and 70ce830 judged, by rule 1.


_TEXT_COLUMNS = ["label", "class", "verdict", "evidence", "evidence_class", "evidence_edit", "not_tested_because"]


def verdicts_of_rule_1(
    file: Callable[[str], Path], run: RunTables, test: ShortcutTest, summary: Summary
) -> pd.DataFrame:
    """The verdicts of a run that has no `verdicts.parquet`. They stand beside each row of its CoF tables."""
    tables = (read_own_csv(file(f"tables/{name}.csv"), _TEXT_COLUMNS) for name in ("cof", "cof_by_class"))
    rows = pd.concat(tables).dropna(subset="verdict").drop_duplicates(["label", "class"])
    rows = rows.merge(count_holders(run)[["label", "class", "images"]].astype({"class": str}), how="left")
    # The context had no row, and was suspected only where it was the run's one concern.
    if f"relies on '{CONTEXT}'" in summary.finding:
        context = {"label": CONTEXT, "verdict": Verdict.SUSPECTED.value, "images": len(run.images)}
        rows = pd.concat([rows, pd.DataFrame([context])], ignore_index=True)
    rows = schema.typed(rows, schema.VERDICTS)

    in_class = pd.Series([is_expected(test.expect, *key) for key in zip(rows["label"], rows["class"], strict=True)])
    in_all_classes = (in_class | rows["class"].isna()).groupby(rows["label"]).transform("all")
    is_expected_cue = in_all_classes & rows["label"].isin(rows.loc[in_class, "label"])
    experiment = rows["evidence"].replace({"moved mask": "removal"})
    experiment = experiment.mask(rows["evidence_edit"] == LOOK_EDIT, "look")
    experiment = experiment.mask(rows["evidence_edit"] == RETRY_EDIT, "retry").mask(
        rows["label"] == CONTEXT, "together"
    )
    rows = rows.assign(
        expected=in_class | (rows["class"].isna() & is_expected_cue) | (rows["verdict"] == Verdict.EXPECTED),
        experiment=experiment,
        order=rows["verdict"].map(list(Verdict).index),
        is_named_first=[f"'{label}'" in summary.finding.partition(". ")[0] for label in rows["label"]],
        sway=rows["effect"] - rows["control"],
    )
    rows = rows.sort_values(["order", "is_named_first", "sway"], ascending=[True, False, False], kind="stable")
    return schema.typed(rows, schema.VERDICTS)


def trials_of_rule_1(run: RunTables, test: ShortcutTest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Today's questions, and those of their trials whose pictures a run without `trials.parquet` made."""
    facts, answers, pairs = gather_facts(run, test, class_count=0), Answers(run.images), defaultdict(list)
    for rows, _ in run.pieces():
        answers.add(as_records(rows[COLUMNS]))
        for row in as_records(rows[rows["role"] == Role.TRANSPLANT_CONTROL]):
            pairs[row["label"], row["edit"]].append(row)
    questions, trials = list[dict[str, Any]](), []
    for cue in facts.cues if test.controls else ():
        for experiment in (one for one in EXPERIMENTS.values() if one.stage != Stage.LAST):
            for question in experiment.questions(cue, facts.pool):
                if isinstance(experiment, Transplant):
                    made = _stored_transplants(experiment, question, pairs[cue.label, question.edit], facts.pool)
                else:
                    made = experiment.trials(question, facts.pool)
                for trial in takewhile(lambda trial: all(map(answers.was_tried, (trial.change, trial.control))), made):
                    if outcome := experiment.outcome(trial, answers):
                        trials.append(trial_row(len(questions), trial, outcome, facts))
                questions.append(question_row(question, facts))
    return schema.typed(pd.DataFrame(questions), schema.QUESTIONS), schema.typed(pd.DataFrame(trials), schema.TRIALS)


def _stored_transplants(
    experiment: Transplant, question: Question, controls: list[dict[str, Any]], pool: ImagePool
) -> Iterator[Trial]:
    """Those runs paired their images in another order, and could use a recipient twice."""
    recipients = set()
    for row in controls:
        if not all(row[key] in pool for key in ("donor_id", "image_id", "source_id")):
            continue
        donor, recipient, classmate = (pool.number(row[key]) for key in ("donor_id", "image_id", "source_id"))
        side = question.side or pool.rarest_class(donor)
        is_fair = side in pool.classes_of[donor] - pool.classes_of[recipient] - pool.classes_of[classmate]
        if is_fair and recipient not in recipients and (question.side or not row["follow_up"]):
            recipients.add(recipient)
            yield experiment.trial(question, donor, recipient, classmate, side, pool)


# 70ce830 kept a version's history in a tag for each run, and c65302c only the current runs and the last gate.


_TAG_PREFIX = "cof_history_"
_SAME_KEYS = ("run_id", "test", "started_at", "review_of", "reviewed_at", "attached_at", "data", "data_digest")
_LIMIT = r"Editing '(.+?)' flips [\d.]+% of its images \(\d+ of \d+\)"


def history_in_tags(tags: Mapping[str, str]) -> dict[str, Entry]:
    """By run id. These tags stay on the version, and tell of a run even after it is gone for good."""
    entries = {}
    for key in (key for key in tags if key.startswith(_TAG_PREFIX)):
        try:
            entries[key.removeprefix(_TAG_PREFIX)] = _entry(json.loads(tags[key]))
        except (ValueError, KeyError, TypeError):
            raise CofError(f"The version's tag {key} has been changed, and cannot be read. Restore it.") from None
    return entries


def complete_from_tags(unlisted: list[Entry], tags: Mapping[str, str], current: Collection[str]) -> list[Entry]:
    """Gives runs that have no record what the version's tags say of them, and returns those that they speak of."""
    for entry in unlisted:
        if entry.run_id in current:
            entry.attached_at = entry.started_at
        if entry.run_id == tags.get("cof_gate_run_id"):
            entry.gates = [_gate(entry.started_at, tags.get("cof_gate", "failed"), tags.get("cof_gate_reason", ""))]
    return [entry for entry in unlisted if entry.attached_at or entry.gates]


def _entry(stored: dict[str, Any]) -> Entry:
    findings = [
        Finding(label, Verdict(verdict), (class_name,) if class_name else (), edit, concept)
        for label, verdict, class_name, _, edit, concept in stored["findings"]
    ]
    same = {key: stored[key] for key in (*_SAME_KEYS, "images", "judged")}
    return Entry(**same, findings=findings, gates=[_gate(*gate) for gate in stored["gates"]])


def _gate(at: int, outcome: str, reason: str, by_other_tests: bool = False) -> GateRecord:
    """Only its sentences tell what a gate checked. Those about its own run came first."""
    own = re.split(r"The run \w+ \(test |The version's test |This version failed on ", reason)[0]
    failed = [GateCheck("max", label) for label in re.findall(f"{_LIMIT}; the limit", own)]
    worse = re.findall(r"(?:The flip rate of|Pasting in) '(.+?)' (?:rose|from|sways)", own)
    failed += [GateCheck("baseline", label) for label in [*worse, *[None] * ("Accuracy fell" in own)]]
    passed = [GateCheck("max", label) for label in re.findall(f"{_LIMIT}, and at most", own)]
    passed += [GateCheck("baseline", None)] * ("no unexpected cue is worse" in own)
    return GateRecord(
        at=at,
        outcome=Outcome(outcome),
        reason=reason,
        no_shortcuts=bool(re.search("The model has a shortcut|The model relies on|No shortcut in", own)),
        lacked_evidence=outcome == Outcome.INCONCLUSIVE and not by_other_tests,
        by_other_tests=by_other_tests,
        failed=failed,
        passed=passed,
    )


# c65302c and 70ce830 hashed only the settings that differed from the defaults. Their reviews keep those hashes.


Parts = dict[str, str]


def kind_identity(summary: Summary, kind: Kind) -> dict[str, Any]:
    """As the run with this summary took it. An edit's random numbers depend on it."""
    return _short_identity(kind) if _hashed_no_defaults(summary) else kind.identity()


def fingerprint_and_parts(summary: Summary, test: ShortcutTest) -> tuple[str, Parts]:
    """The test's hashes, as the run with this summary would have taken them."""
    values = short_test_identity(test) if _hashed_no_defaults(summary) else identity(test)
    return digest(values), {part: digest(value) for part, value in values.items()}


def is_unchanged(summary: Summary, test: ShortcutTest) -> bool:
    """Whether the files that a run's test names are here, and are as the run saw them."""
    try:
        return fingerprint_and_parts(summary, test)[1] == summary.test_parts
    except (OSError, CofError):
        return False


def alike_test_parts(*runs: tuple[Summary, ShortcutTest]) -> list[Parts]:
    """The hashes of each run's test. Beside an older run, a newer one's are taken again in the older way."""
    older = next((summary for summary, _ in runs if _hashed_no_defaults(summary)), None)
    return [
        fingerprint_and_parts(older, test)[1]
        if older and not _hashed_no_defaults(summary) and is_unchanged(summary, test)
        else summary.test_parts
        for summary, test in runs
    ]


def short_test_identity(test: ShortcutTest) -> dict[str, Any]:
    def of_edits(edits: list[EditKind]) -> list[dict[str, Any]]:
        return sorted(map(_short_identity, edits), key=digest)

    return {
        "segmenters": [_short_identity(kind) for kind in test.segmenters],
        "labels": test.labels.model_dump(exclude_defaults=True) | {"unrecognised": adds_unrecognised(test)},
        "edits": of_edits(test.edits),
        "edits_by_label": {label: of_edits(edits) for label, edits in test.edits_by_label.items()},
        "seed": test.seed,
    } | {key: value for key in ("looks", "window") if (value := getattr(test, key))}


def _short_identity(kind: Kind) -> dict[str, Any]:
    settings, changed, whole = kind.model_dump(), kind.model_dump(exclude_defaults=True), kind.identity()
    hashes = {key: value for key, value in whole.items() if key not in settings or value != settings[key]}
    return {key: changed[key] for key in changed if key in whole} | hashes | {"kind": kind.kind}


def _hashed_no_defaults(summary: Summary) -> bool:
    return "version" not in summary.test_parts  # Today's hashes cover the test file's version too.


def resized_differently(runs: Iterable[tuple[Summary, str]]) -> bool:
    """Given each run with its recipe. A run of rule 1 could not choose its model's filter, which a recipe now names."""
    summaries, recipes = zip(*runs, strict=True)
    has_old_run = any(summary.rule_version == 1 for summary in summaries)
    return has_old_run and any(re.search(r"\dx\d+ \((bilinear|bicubic|nearest)\)", recipe) for recipe in recipes)
