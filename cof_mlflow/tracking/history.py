"""A version's history: every run that was attached to it or gated, and which of their findings still stand.

Each run has its own tag on the version, so writers never overwrite each other. The tag holds the run's findings, so
they outlive the run's deletion.
"""

import json
import textwrap
import time
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel, ValidationError

from cof_mlflow._util.errors import CofError
from cof_mlflow.analysis.selection import distinct_images
from cof_mlflow.config.shortcut_test import EVERY_CLASS, concepts_by_label, edit_kinds, is_expected
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import CONTEXT, REMAINDERS
from cof_mlflow.tracking.stored_run import RUN_TAG_PREFIX, StoredRun
from cof_mlflow.tracking.unity_catalog import max_tag_length
from cof_mlflow.verdicts.verdict import CONCERNS, Verdict

HISTORY_TAG_PREFIX = "cof_history_"
_FORMAT = 1
_MAX_GATES, _MAX_REASON = 5, 400


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


class Finding(NamedTuple):
    label: str
    verdict: str
    class_name: str | None  # None where the evidence pools the classes.
    images: int  # Those of that class that have the label. A run needs as many to clear it.
    edit: str | None  # The edit that showed it, where it was shown by removal.
    concept: str | None = None  # A concept's digest. Its label says nothing, since each fit has a `concept-1`.

    def repeats(self, earlier: "Finding") -> bool:
        """Whether this says all that an earlier finding did, so that only one of them need be listed."""
        return self._replace(images=earlier.images) == earlier and self.images >= earlier.images


class GateRecord(NamedTuple):
    at: int  # Milliseconds since 1970, as MLflow counts time.
    outcome: Outcome
    reason: str
    by_other_tests: bool = False  # Whether only another test's gate or finding stood in its way.


class HistoryEntry(BaseModel):
    """The value of one run's tag. Readers ignore the keys that they do not know."""

    format: int = _FORMAT
    run_id: str
    test: str
    started_at: int  # For a review, when the run began whose evidence it judges.
    review_of: str | None = None  # That run.
    reviewed_at: int = 0
    attached_at: int | None = None
    data: str = ""
    data_digest: str = ""
    images: int = 0  # Different ones.
    judged: bool = False  # Whether the run could tell shortcuts from expected labels.
    findings: list[Finding] = []
    gates: list[GateRecord] = []

    @property
    def tag(self) -> tuple[str, str]:
        """The tag's key and value. Where it would be too long, older gates go, and then the weakest findings."""
        entry, limit = self.model_copy(update={"gates": self.gates[-_MAX_GATES:]}), max_tag_length()
        if len(entry.model_dump_json()) > limit:
            entry.gates = [gate._replace(reason=gate.reason[: limit // 10]) for gate in entry.gates[-1:]]
        while len(value := entry.model_dump_json()) > limit and len(entry.findings) > 1:
            entry.findings = entry.findings[:-1]
        return HISTORY_TAG_PREFIX + self.run_id, value

    def add_gate(self, gate: GateRecord) -> None:
        self.gates = [*self.gates, gate._replace(reason=textwrap.shorten(gate.reason, _MAX_REASON, placeholder=" …"))]


class StandingFinding(NamedTuple):
    finding: Finding
    entry: HistoryEntry


def now() -> int:
    return int(time.time() * 1000)


def entry_of(run: StoredRun) -> HistoryEntry:
    labels, classes = run.verdicts.labels, run.verdicts.classes.set_index(["label", "class"])["images"]
    findings, concepts, review_of = [], concepts_by_label(run.test), run.params.get("cof_review_of")
    for row in labels[labels["verdict"].isin(CONCERNS)].itertuples():
        class_name = None if pd.isna(row.evidence_class) else row.evidence_class
        by_own_edit = row.evidence_edit in edit_kinds(run.test)
        images = classes.get((row.label, class_name), row.images)
        images = 0 if pd.isna(images) else int(images)
        edit, concept = row.evidence_edit if by_own_edit else None, concepts.get(row.label)
        findings.append(Finding(row.label, row.verdict, class_name, images, edit, concept.digest if concept else None))
    return HistoryEntry(
        run_id=run.run_id,
        test=run.params["cof_test"],
        started_at=int(run.params.get("cof_evidence_time", run.info.start_time)),
        review_of=review_of,
        reviewed_at=run.info.start_time if review_of else 0,
        data=run.summary.data_name[:200],
        data_digest=run.params["cof_data_digest"],
        images=len(distinct_images(run.images)),
        judged=run.summary.shortcuts is not None,
        findings=findings,
    )


class VersionHistory:
    """Read from a version's tags. `known` are runs that are open already, and need not be downloaded again."""

    def __init__(self, tags: Mapping[str, str], known: Iterable[StoredRun] = ()) -> None:
        self._runs: dict[str, StoredRun | None] = {run.run_id: run for run in known}
        self._tags = tags
        self.current = [value for key, value in sorted(tags.items()) if key.startswith(RUN_TAG_PREFIX)]
        stored = (_parsed(key, value) for key, value in tags.items() if key.startswith(HISTORY_TAG_PREFIX))
        self.entries = {entry.run_id: entry for entry in stored}
        # Releases before the history existed left only each test's current run, and the last gate's outcome.
        gated = tags.get("cof_gate_run_id")
        for run_id in sorted({*self.current, *filter(None, [gated])} - self.entries.keys()):
            if run := self.run(run_id):
                entry = entry_of(run)
                entry.attached_at = entry.started_at if run_id in self.current else None
                if run_id == gated:
                    outcome = Outcome.PASSED if tags.get("cof_gate") == Outcome.PASSED else Outcome.FAILED
                    entry.gates = [GateRecord(entry.started_at, outcome, tags.get("cof_gate_reason", "")[:_MAX_REASON])]
                self.entries[run_id] = entry

    def run(self, run_id: str) -> StoredRun | None:
        """None if the run is deleted or cannot be read."""
        if run_id not in self._runs:
            try:
                run = StoredRun(run_id)
                self._runs[run_id] = run if run.info.lifecycle_stage == "active" and run.summary else None
            except (CofError, OSError):
                self._runs[run_id] = None
        return self._runs[run_id]

    @property
    def open_runs(self) -> list[StoredRun]:
        return [run for run in self._runs.values() if run]

    def changed_tags(self) -> dict[str, str]:
        tags = dict(entry.tag for entry in self.entries.values())
        return {key: value for key, value in tags.items() if self._tags.get(key) != value}

    def add(self, run: StoredRun) -> HistoryEntry:
        self._runs[run.run_id] = run
        known = self.entries.get(run.run_id)
        if known is None or not known.data_digest:  # A run that was gated while unfinished has only its gates.
            self.entries[run.run_id] = entry_of(run).model_copy(update={"gates": known.gates if known else []})
        return self.entries[run.run_id]

    def standing_findings(self) -> list[StandingFinding]:
        """The findings that no other run has cleared, accepted or repeated, the gravest first."""
        standing = [
            StandingFinding(finding, entry)
            for entry in sorted(self.entries.values(), key=lambda entry: -entry.started_at)
            for finding in entry.findings
            if not any(self._settles(other, finding, entry) for other in self.entries.values() if other is not entry)
        ]
        return sorted(standing, key=lambda one: CONCERNS.index(Verdict(one.finding.verdict)))

    def _settles(self, other: HistoryEntry, finding: Finding, source: HistoryEntry) -> bool:
        if other.review_of == (source.review_of or source.run_id) and other.reviewed_at > source.reviewed_at:
            return True  # The review lists the finding again, under its new name, unless it has accepted it.
        if (
            other.test == source.test
            and other.started_at > source.started_at
            and any(one.repeats(finding) for one in other.findings)
        ):
            return True
        # Labels mean the same only within one test. A test that expects nothing has accused nothing, though.
        same_test, is_later = other.test == source.test, other.started_at > source.started_at
        # An expectation accepts a finding only until a newer run withdraws it.
        may_accept = is_later and other.run_id in self.current and (same_test or finding.verdict == Verdict.RELIED_ON)
        # More images say more about mere signs, whichever run came first.
        may_clear = same_test and (is_later or finding.verdict == Verdict.SUSPECTED)
        if not (may_accept or may_clear) or (run := self.run(other.run_id)) is None:
            return False
        if finding.concept is not None:
            labels = {concept.digest: label for label, concept in concepts_by_label(run.test).items()}
            if finding.concept not in labels:
                return False
            finding = finding._replace(label=labels[finding.concept])
        if may_accept and is_expected(run.test.expect, finding.label, finding.class_name or EVERY_CLASS):
            return True
        return may_clear and _clears(run, finding)

    def last_gates(self) -> dict[str, tuple[HistoryEntry, GateRecord]]:
        """Each test's latest gate. A pass lapses when the test gets another run, or any run brings a new finding.

        A gate that only other tests held up lapses when any later one is recorded, or two tests would block each other.
        """
        gates = sorted(
            ((gate, entry) for entry in self.entries.values() for gate in entry.gates), key=lambda pair: pair[0].at
        )
        latest = {entry.test: (entry, gate) for gate, entry in gates}

        def has_lapsed(entry: HistoryEntry, gate: GateRecord) -> bool:
            newer = (
                other for other in self.entries.values() if other is not entry and (other.attached_at or 0) > gate.at
            )
            if gate.by_other_tests:
                return gate is not gates[-1][0]
            return gate.outcome == Outcome.PASSED and any(other.test == entry.test or other.findings for other in newer)

        return {test: pair for test, pair in latest.items() if not has_lapsed(*pair)}


def _clears(run: StoredRun, finding: Finding) -> bool:
    """Whether the run tested the label as well as the run that found it, and saw nothing."""
    if finding.edit is not None and finding.edit not in edit_kinds(run.test):
        return False
    if finding.label not in REMAINDERS and set(REMAINDERS) & set(run.verdicts.named(Verdict.SUSPECTED)):
        return False  # The cue may merely have lost its mask.
    rows = run.verdicts.labels
    if finding.label in REMAINDERS:  # They have a verdict only while they are suspected.
        tried = (run.results["label"] == CONTEXT) & (run.results["role"] == Role.TRANSPLANT)
        return tried.any() and CONTEXT not in set(rows["label"]) and len(run.images) >= finding.images
    if finding.class_name is not None:
        rows = run.verdicts.classes[run.verdicts.classes["class"] == finding.class_name]
    rows = rows[(rows["label"] == finding.label) & (rows["images"] >= finding.images)]
    return bool(rows["verdict"].isin([Verdict.NO_EVIDENCE, Verdict.EXPECTED]).any())


def _parsed(key: str, value: str) -> HistoryEntry:
    try:
        if json.loads(value)["format"] > _FORMAT:
            raise CofError(f"The version's tag {key} was written by a newer release. Upgrade cof-mlflow.")
        return HistoryEntry.model_validate_json(value)
    except (ValueError, KeyError, TypeError, ValidationError):
        raise CofError(f"The version's tag {key} has been changed, and cannot be read. Restore or delete it.") from None
