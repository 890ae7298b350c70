"""The only reader of what earlier releases stored. It gives today's records, and never writes to the store."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.sheets import read_own_csv
from cof_mlflow.config.shortcut_test import ShortcutTest, adds_unrecognised, identity, is_expected
from cof_mlflow.core import schema
from cof_mlflow.core.segment import CONTEXT
from cof_mlflow.edits import EditKind
from cof_mlflow.evidence.questions import Experiment
from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.gating.findings import Finding
from cof_mlflow.gating.history import Entry, GateRecord
from cof_mlflow.gating.reasons import Outcome
from cof_mlflow.kinds.base import Kind
from cof_mlflow.report.summary import Summary
from cof_mlflow.tables.holders import count_holders
from cof_mlflow.tables.run_tables import RunTables

# The verdicts of runs that c65302c and 70ce830 judged, by rule 1.


_TEXT_COLUMNS = ["label", "class", "verdict", "evidence", "evidence_class", "evidence_edit", "not_tested_because"]


def verdicts_of_rule_1(
    file: Callable[[str], Path], run: RunTables, test: ShortcutTest, summary: Summary
) -> pd.DataFrame:
    """The verdicts of a run that has no `verdicts.parquet`. They stand beside each row of its CoF tables."""
    tables = (read_own_csv(file(f"tables/{name}.csv"), _TEXT_COLUMNS) for name in ("cof", "cof_by_class"))
    rows = pd.concat(tables).dropna(subset="verdict").drop_duplicates(["label", "class"])
    rows = rows.merge(count_holders(run)[["label", "images"]], how="left")
    # The context had no row, and was suspected only where it was the run's one concern.
    if f"relies on '{CONTEXT}'" in summary.finding:
        context = {"label": CONTEXT, "verdict": Verdict.SUSPECTED.value, "images": len(run.images)}
        rows = pd.concat([rows, pd.DataFrame([context])], ignore_index=True)
    rows = schema.typed(rows, schema.VERDICTS)

    in_class = pd.Series([is_expected(test.expect, *key) for key in zip(rows["label"], rows["class"], strict=True)])
    in_all_classes = (in_class | rows["class"].isna()).groupby(rows["label"]).transform("all")
    is_expected_cue = in_all_classes & rows["label"].isin(rows.loc[in_class, "label"])
    rows = rows.assign(
        expected=in_class | (rows["class"].isna() & is_expected_cue) | (rows["verdict"] == Verdict.EXPECTED),
        experiment=rows["evidence"],
        order=rows["verdict"].map(list(Verdict).index),
        is_named_first=[f"'{label}'" in summary.finding.partition(". ")[0] for label in rows["label"]],
        sway=rows["effect"] - rows["control"],
    )
    rows = rows.sort_values(["order", "is_named_first", "sway"], ascending=[True, False, False], kind="stable")
    return schema.typed(rows, schema.VERDICTS)


# The verdicts and trials of runs that 6a9900d judged, by rule 2. It had 22 experiments, and a question for each class.

_TAKING = ("moved mask", "removal", "swap", "fading", "replacement", "together, replaced", "together, faded")


def with_todays_experiments(rows: pd.DataFrame) -> pd.DataFrame:
    """Verdicts or questions of any rule. A verdict's `evidence` keeps the name that it was stored with."""

    def todays(name: str) -> str:
        if name in list(Experiment):
            return name
        return Experiment.TAKE if name in _TAKING else Experiment.GIVE_IN_RANKS if "ranks" in name else Experiment.GIVE

    return rows.assign(experiment=rows["experiment"].map(lambda name: str(todays(name)), na_action="ignore"))


def todays_trials(questions: pd.DataFrame, trials: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trials get the classes of their questions. Those that were measured in scores are left out."""
    if "class" not in questions:
        return questions, trials
    about = ["class", "original_class", "turns_class_off"]
    in_predictions = questions.loc[~questions["experiment"].str.endswith("in scores").astype(bool), about]
    trials = trials.drop(columns=about).join(in_predictions, on="question", how="inner")
    trials = schema.typed(trials.assign(trial=trials.groupby("question").cumcount()), schema.TRIALS)
    return schema.typed(with_todays_experiments(questions), schema.QUESTIONS), trials


# 70ce830 kept a version's history in a tag for each run, and c65302c only the current runs and the last gate.


_TAG_PREFIX = "cof_history_"
_SAME_KEYS = ("run_id", "test", "started_at", "review_of", "reviewed_at", "attached_at", "data", "data_digest")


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


def _gate(at: int, outcome: str, reason: str, *_: object) -> GateRecord:
    return GateRecord(at=at, outcome=Outcome(outcome), reason=reason)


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
