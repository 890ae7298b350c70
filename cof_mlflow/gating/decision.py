"""The gate itself: a run, its version's history and a policy give the reasons, and nothing is written."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from cof_mlflow.config.shortcut_test import has_guessed_subject
from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.gating.baseline import check_baseline
from cof_mlflow.gating.evidence import check_coverage, check_predictions
from cof_mlflow.gating.findings import Run, findings_of, has_images_of
from cof_mlflow.gating.history import Entry, GateCheck, GateRecord, History, StandingFinding
from cof_mlflow.gating.limits import check_limit
from cof_mlflow.gating.reasons import Code, Outcome, Reason, outcome_of
from cof_mlflow.gating.shortcuts import check_shortcuts


@dataclass(frozen=True)
class Policy:
    no_shortcuts: bool = False
    limits: Mapping[str, float] = field(default_factory=dict)  # By cue.
    baseline: Run | None = None
    moves_alias: bool = False


def check_run(run: Run, policy: Policy) -> list[Reason]:
    """The reasons that the run gives by itself."""
    baseline, expect = policy.baseline, run.test.expect
    reasons = [
        *check_coverage(run.tables, expect),
        *check_predictions(run.tables, baseline.tables if baseline else None),
    ]
    if has_guessed_subject(run.test):
        reasons.append(Reason(Code.SUBJECT_GUESSED, run_id=run.run_id))
    if policy.moves_alias and not run.is_verified:
        reasons.append(Reason(Code.ENDPOINT_UNVERIFIED))
    if policy.no_shortcuts:
        reasons += check_shortcuts(run.verdicts, run.out_of_budget, run.run_id)
    reasons += [check_limit(run.tables, label, limit) for label, limit in policy.limits.items()]
    if baseline is not None:
        reasons += [Reason(gap.code, **gap.facts, of_baseline=True) for gap in check_coverage(baseline.tables, expect)]
        if baseline.test.controls != run.test.controls:
            reasons.append(Reason(Code.BASELINE_CONTROLS_DIFFER))
        trials = [one.trials.join(one.questions, on="question") for one in (baseline, run)]
        reasons += check_baseline(baseline.tables, run.tables, trials, expect)
    return reasons


def check_history(history: History, own: Entry, policy: Policy, own_reasons: Sequence[Reason]) -> list[Reason]:
    """What the version's other runs and earlier gates hold against the run `own`, which `check_run` has judged.

    All that stands blocks an alias. Without one it blocks where the policy asks the same question, or where it has
    held up another test.
    """
    held_up = {
        test: pair for test, pair in history.last_gates.items() if test != own.test and pair[1].outcome != "passed"
    }
    reasons = list(_findings(history, own, policy, {test for test, (_, gate) in held_up.items() if gate.no_shortcuts}))
    if policy.moves_alias or policy.no_shortcuts:
        reasons += [Reason(Code.HISTORY_LOST, run_id=run_id) for run_id in history.lost]

    failed, passed = _subjects(own, policy, own_reasons)
    for subject, gate, entry in history.standing_failures[::-1]:
        is_asked = policy.moves_alias or entry.test in held_up or subject in passed
        is_made_up = subject.check == "baseline" and GateCheck("baseline", None) in passed
        if is_asked and not (subject in failed or is_made_up or _is_allowed(subject.label, entry, own, policy)):
            reasons.append(Reason(Code.STANDING_FAILURE, subject=subject, gate=gate, entry=entry, test=entry.test))
            failed.append(subject)

    for entry in (history.entries[run_id] for run_id in history.current if run_id in history.entries):
        if entry.test == own.test and entry.images > own.images and _has_same_data(entry.live_run, own.run):
            reasons.append(Reason(Code.LARGER_RUN, run_id=entry.run_id))
    for test, (entry, gate) in held_up.items():
        if gate.lacked_evidence and not entry.is_deleted:
            reasons.append(Reason(Code.OTHER_TEST_OPEN, gate=gate, entry=entry, test=test))
    return reasons


def _findings(history: History, own: Entry, policy: Policy, failed_tests: set[str]) -> Iterator[Reason]:
    """A reason for each run's standing findings. One that a newer run repeats is named once."""
    own_findings = findings_of(own.run) if own.run and policy.no_shortcuts else []
    named = {(own.test, finding.label, finding.verdict) for finding in own_findings}
    groups: dict[tuple[Entry, Verdict], list[StandingFinding]] = defaultdict(list)
    # A limit lets its own cue through, and not those that were folded into it.
    limited = dict.fromkeys(one.entry for one in history.standing_findings if one.finding.label in policy.limits)
    for finding, entry in chain(history.standing_findings, *map(history.standing_folded, limited)):
        is_asked = policy.moves_alias or entry.test in failed_tests
        blocks = policy.no_shortcuts or (is_asked and not _is_allowed(finding.label, entry, own, policy))
        if blocks and (key := (entry.test, finding.label, finding.verdict)) not in named:
            named.add(key)
            groups[entry, finding.verdict].append(StandingFinding(finding, entry))
    for (entry, verdict), standing in groups.items():
        code = Code.STANDING_SUSPICION if verdict == Verdict.SUSPECTED else Code.STANDING_FINDING
        yield Reason(code, standing=standing, test=entry.test)


def _is_allowed(label: str | None, source: Entry, own: Entry, policy: Policy) -> bool:
    """Whether a limit names the cue, and its rate in the run that accused it is known to be within that."""
    if label is None or label not in policy.limits:
        return False
    if source is own or policy.limits[label] == 1:
        return True
    rate = check_limit(source.run.tables, label, 1).facts.get("rate") if source.run else None
    return rate is not None and rate <= policy.limits[label]


def _has_same_data(larger: Run | None, run: Run | None) -> bool:
    if larger is None or run is None:
        return False
    return larger.data_location == run.data_location or has_images_of(larger, run)


def _is_same_model(one: Run, other: Run) -> bool:
    return one.version_key == other.version_key or (one.model_id is not None and one.model_id == other.model_id)


def _subjects(own: Entry, policy: Policy, reasons: Sequence[Reason]) -> tuple[list[GateCheck], list[GateCheck]]:
    """The limits and baselines that failed, and those that passed. A model is no baseline for itself."""
    is_own_baseline = policy.baseline and own.run and _is_same_model(policy.baseline, own.run)
    is_sound = own.run and own.run.is_verified and not any(reason.code.check == "evidence" for reason in reasons)
    by_outcome: dict[Outcome, list[GateCheck]] = defaultdict(list)
    for code, facts in ((reason.code, reason.facts) for reason in reasons):
        if code.check == "max" or (code.check == "baseline" and not is_own_baseline):
            by_outcome[code.outcome].append(GateCheck(code.check, facts.get("label")))
    return by_outcome[Outcome.FAILED], by_outcome[Outcome.PASSED] if is_sound else []


def gate_record(
    history: History, own: Entry, policy: Policy, reasons: Sequence[Reason], text: str, at: int
) -> GateRecord:
    """What later gates need to know of this one. `reasons` are all of its reasons, and `text` says them."""
    obstacles = [reason for reason in reasons if reason.code.outcome != Outcome.PASSED]
    own_reasons = [reason for reason in reasons if reason.code.check != "history"]
    failed, passed = _subjects(own, policy, own_reasons)
    to_promote = Policy(policy.no_shortcuts, policy.limits, policy.baseline, moves_alias=True)
    return GateRecord(
        at=at,
        outcome=outcome_of(reasons),
        reason=text,
        no_shortcuts=policy.no_shortcuts,
        lacked_evidence=any(
            reason.code.outcome == Outcome.INCONCLUSIVE and reason.code != Code.SUSPECTED for reason in own_reasons
        ),
        by_other_tests=bool(obstacles) and all(reason.facts.get("test", own.test) != own.test for reason in obstacles),
        left_standing=not obstacles and bool(check_history(history, own, to_promote, own_reasons)),
        failed=failed,
        passed=passed,
    )
