"""A version's history as plain records, and which of its findings still stand."""

from collections.abc import Mapping, Sequence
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
    label_in,
    redraws_subject,
)
from cof_mlflow.gating.reasons import Outcome


class GateRecord(BaseModel):
    """One gate's result. Readers ignore the keys that they do not know."""

    format: int = 2
    at: int  # Milliseconds since 1970, as MLflow counts time.
    outcome: Outcome
    reason: str
    lines: list[str] = []  # Its first reasons, each by itself.
    artifact: str | None = None  # The run's file with all of its text.
    left_standing: bool = False  # Whether it passed its own checks, and would not have moved an alias.


@dataclass(eq=False)
class Entry:
    """One run of the version."""

    run_id: str
    test: str
    started_at: int  # For a review, when the run began whose trials it judges.
    review_of: str | None = None  # That run.
    reviewed_at: int = 0
    attached_at: int | None = None
    finished_at: int = 0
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

    @property
    def joined_at(self) -> int:
        return self.attached_at or (self.gates[0].at if self.gates else max(self.finished_at, self.started_at))


class StandingFinding(NamedTuple):
    finding: Finding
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
        if is_review and (label in run.verdicts.named(*CONCERNS) or accepts(run, label, finding, source.findings)):
            return True
        same_test, is_later = other.test == source.test, other.started_at > source.started_at
        # Labels mean the same only within one test, but a test that expects nothing has accused nothing. An
        # expectation in a test file accepts a finding only until a newer run withdraws it.
        may_accept = is_later and other.run_id in self.current and (same_test or finding.verdict == Verdict.RELIED_ON)
        # More images say more about a suspicion, whichever run came first.
        may_clear = same_test and (is_later or is_review or finding.verdict == Verdict.SUSPECTED)
        return (may_accept and accepts(run, label, finding, source.findings)) or (
            may_clear and origin is not None and clears(run, label, finding, origin)
        )

    @cached_property
    def last_gate(self) -> tuple[Entry, GateRecord] | None:
        """The latest result that still describes the version. A pass under weaker flags leaves a failure in place."""
        gates = [(entry, gate) for entry in self.entries.values() for gate in entry.gates if self._holds(entry, gate)]
        return max(gates, key=lambda pair: (not pair[1].left_standing, pair[1].at), default=None)

    def _holds(self, entry: Entry, gate: GateRecord) -> bool:
        """A review overtakes any result. A new run overtakes a pass, if it is of that test or finds something."""
        later = [other for other in self.entries.values() if other is not entry and other.joined_at > gate.at]
        if gate.outcome == Outcome.PASSED:
            return not (entry.is_deleted or any(other.test == entry.test or other.findings for other in later))
        return all(other.review_of != (entry.review_of or entry.run_id) for other in later)
