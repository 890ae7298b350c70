"""A version's history as plain records, and which of its findings and failures still stand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from cof_mlflow.evidence.verdict import CONCERNS, Verdict
from cof_mlflow.gating.findings import (
    Finding,
    Run,
    accepts,
    clears,
    folded_cues_of,
    has_images_of,
    label_in,
    redraws_subject,
)
from cof_mlflow.gating.reasons import Outcome


class GateCheck(NamedTuple):
    """What a gate's `max` or `baseline` check was about."""

    check: str
    label: str | None  # None for a baseline as a whole, and for its accuracy.


class GateRecord(BaseModel):
    """One gate's result. Readers ignore the keys that they do not know."""

    format: int = 2
    at: int  # Milliseconds since 1970, as MLflow counts time.
    outcome: Outcome
    reason: str
    no_shortcuts: bool = False  # Whether it was asked for that.
    lacked_evidence: bool = False  # Whether its own run did, apart from any suspicion.
    by_other_tests: bool = False  # Whether only another test stood in its way.
    left_standing: bool = False  # Whether it passed its own checks, and would not have moved an alias.
    failed: list[GateCheck] = []
    passed: list[GateCheck] = []


@dataclass(eq=False)
class Entry:
    """One run that was attached to the version or gated."""

    run_id: str
    test: str
    started_at: int  # For a review, when the run began whose trials it judges.
    review_of: str | None = None  # That run.
    reviewed_at: int = 0
    attached_at: int | None = None
    data: str = ""
    data_digest: str = ""
    images: int = 0  # Different ones.
    judged: bool = False  # Whether the run could tell shortcuts from expected cues.
    findings: list[Finding] = field(default_factory=list)
    gates: list[GateRecord] = field(default_factory=list)  # The oldest first.
    is_deleted: bool = False
    run: Run | None = None  # None if it is unfinished, or cannot be read.

    @property
    def live_run(self) -> Run | None:
        """A deleted run still accuses, but it accepts and clears nothing."""
        return None if self.is_deleted else self.run


class StandingFinding(NamedTuple):
    finding: Finding
    entry: Entry


class StandingFailure(NamedTuple):
    subject: GateCheck
    gate: GateRecord
    entry: Entry


@dataclass(frozen=True)
class History:
    entries: Mapping[str, Entry] = field(default_factory=dict)  # By run id.
    current: Sequence[str] = ()  # Each test's attached run.
    lost: Sequence[str] = ()  # Runs that had findings, and can no longer be read.
    origins: Sequence[str] = ()  # The keys of the versions that this one was copied from.

    @cached_property
    def standing_findings(self) -> list[StandingFinding]:
        """The findings that no other run has accepted or cleared: the gravest first, and then the newest."""
        standing = []
        for entry in sorted(self.entries.values(), key=lambda entry: (-entry.started_at, -entry.reviewed_at)):
            own = self._unsettled(entry.findings, entry)
            standing += own + (self.standing_folded(entry) if len(own) < len(entry.findings) else [])
        return sorted(standing, key=lambda one: CONCERNS.index(one.finding.verdict))

    def standing_folded(self, entry: Entry) -> list[StandingFinding]:
        """The run's folded cues. They are listed only once one of its findings no longer stands in for them."""
        return self._unsettled(folded_cues_of(entry.run), entry) if entry.run else []

    def _unsettled(self, findings: Sequence[Finding], entry: Entry) -> list[StandingFinding]:
        others = [other for other in self.entries.values() if other is not entry]
        return [
            StandingFinding(one, entry) for one in findings if not any(self._settles(run, one, entry) for run in others)
        ]

    def _settles(self, other: Entry, finding: Finding, source: Entry) -> bool:
        if other.is_deleted or not other.images:  # A run that never finished has no images.
            return False
        run, origin = other.run, source.run
        is_review = other.review_of == (source.review_of or source.run_id) and other.reviewed_at > source.reviewed_at
        if is_review and (run is None or origin is None or run.verdicts.rule_version == origin.verdicts.rule_version):
            return True  # The review lists the finding again, under its new name, unless it has accepted it.
        if run and origin and other.started_at > source.started_at and redraws_subject(run, finding, origin):
            return other.test == source.test
        if run is None or (label := label_in(run, finding, is_review=is_review)) is None:
            return False
        if is_review and (label in run.verdicts.named(*CONCERNS) or accepts(run, label, finding)):
            return True
        same_test, is_later = other.test == source.test, other.started_at > source.started_at
        # Labels mean the same only within one test, but a test that expects nothing has accused nothing. An
        # expectation in a test file accepts a finding only until a newer run withdraws it.
        may_accept = is_later and other.run_id in self.current and (same_test or finding.verdict == Verdict.RELIED_ON)
        # More images say more about a suspicion, whichever run came first.
        may_clear = same_test and (is_later or is_review or finding.verdict == Verdict.SUSPECTED)
        return (may_accept and accepts(run, label, finding)) or (
            may_clear and origin is not None and clears(run, label, finding, origin)
        )

    @cached_property
    def standing_failures(self) -> list[StandingFailure]:
        """The failed limits and baselines that no later gate has made up for."""
        failures = (StandingFailure(subject, *pair) for pair in self._gates for subject in pair[0].failed)
        return [failure for failure in failures if not any(self._passes_since(failure))]

    def _passes_since(self, failure: StandingFailure) -> Iterator[bool]:
        """A limit must be met on the same images. A baseline may be on others, where the cue is no help to it."""
        subject, source = failure.subject, failure.entry
        for gate, entry in self._gates:
            if gate.at > failure.gate.at and not entry.is_deleted:
                if subject.check == "baseline":
                    yield GateCheck("baseline", None) in gate.passed
                elif subject in gate.passed and entry.test == source.test:
                    yield has_images_of(entry.run, source.run)

    @cached_property
    def last_gates(self) -> dict[str, tuple[Entry, GateRecord]]:
        """Each test's latest gate, unless that only passed by leaving out what an earlier one failed on.

        A pass lapses when its run is deleted, its test gets another run, or any run brings a new finding. A gate that
        only other tests held up lapses when any later one is recorded.
        """
        latest: dict[str, tuple[Entry, GateRecord]] = {}
        for gate, entry in self._gates:
            has_failed = entry.test in latest and latest[entry.test][1].outcome == Outcome.FAILED
            if not (gate.left_standing and has_failed):
                latest[entry.test] = entry, gate

        def has_lapsed(entry: Entry, gate: GateRecord) -> bool:
            if gate.by_other_tests:
                return gate is not self._gates[-1][0]
            others = [other for other in self.entries.values() if other is not entry]
            is_replaced = any(other.test == entry.test and (other.attached_at or 0) > gate.at for other in others)
            is_accused = any(other.findings and _joined_at(other) > gate.at for other in others)
            return gate.outcome == Outcome.PASSED and (entry.is_deleted or is_replaced or is_accused)

        return {test: pair for test, pair in latest.items() if not has_lapsed(*pair)}

    @cached_property
    def _gates(self) -> list[tuple[GateRecord, Entry]]:
        pairs = ((gate, entry) for entry in self.entries.values() for gate in entry.gates)
        return sorted(pairs, key=lambda pair: pair[0].at)


def _joined_at(entry: Entry) -> int:
    return entry.attached_at or (entry.gates[0].at if entry.gates else max(entry.started_at, entry.reviewed_at))
