"""The gate itself: a run, its version's history and a policy give the reasons, and nothing is written.

A version passes if its current run does, and every earlier finding on it is accepted or was cleared on the same images.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from cof_mlflow.config.shortcut_test import has_guessed_subject
from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.gating.baseline import check_baseline
from cof_mlflow.gating.evidence import check_coverage, check_predictions
from cof_mlflow.gating.findings import Run, has_images_of, has_tested, is_within
from cof_mlflow.gating.history import Entry, History, StandingFinding
from cof_mlflow.gating.limits import check_drop, check_limit
from cof_mlflow.gating.reasons import Code, Reason
from cof_mlflow.gating.shortcuts import check_shortcuts


@dataclass(frozen=True)
class Policy:
    no_shortcuts: bool = False
    limits: Mapping[str, float] = field(default_factory=dict)  # By cue.
    baseline: Run | None = None
    moves_alias: bool = False
    allows_missing_classes: bool = False
    max_drop: float | None = None
    of_earlier_versions: Sequence[StandingFinding] = ()  # This version must have been tested for them.

    @property
    def heeds_findings(self) -> bool:
        """A gate that only asks about a limit or a baseline, and moves no alias, answers just that."""
        return self.no_shortcuts or self.moves_alias


def check_run(run: Run, policy: Policy) -> list[Reason]:
    """The reasons that the run gives by itself."""
    baseline, expect = policy.baseline, run.test.expect
    reasons = [
        *check_coverage(run.tables, expect),
        *check_predictions(run.tables, baseline.tables if baseline else None),
    ]
    if run.missing_classes and not policy.allows_missing_classes:
        reasons.append(Reason(Code.CLASS_WITHOUT_IMAGES, classes=run.missing_classes))
    if has_guessed_subject(run.test):
        reasons.append(Reason(Code.SUBJECT_GUESSED, run_id=run.run_id))
    if policy.moves_alias and not run.is_verified:
        reasons.append(Reason(Code.ENDPOINT_UNVERIFIED))
    if policy.no_shortcuts:
        reasons += check_shortcuts(run.verdicts, run.test.allow, run.out_of_budget, run.run_id)
    reasons += [check_limit(run.tables, run.verdicts, label, limit) for label, limit in policy.limits.items()]
    has_limit = any(limit < 1 for limit in policy.limits.values())
    if has_limit and policy.moves_alias and not (run.test.controls or policy.no_shortcuts):
        reasons.append(Reason(Code.NO_VERDICTS))  # Flips alone miss a mark that turns other images.
    reasons += [] if policy.max_drop is None else check_drop(run.conditions, run.test, policy.max_drop)
    if baseline is not None:
        reasons += [Reason(gap.code, **gap.facts, of_baseline=True) for gap in check_coverage(baseline.tables, expect)]
        reasons += check_baseline(baseline, run)
    return reasons


def check_history(history: History, own: Entry, policy: Policy) -> list[Reason]:
    """What the version's other runs, and the model's earlier versions, hold against the run `own`."""
    current = [history.entries[run_id] for run_id in history.current if run_id in history.entries]
    reasons = [
        Reason(Code.LARGER_RUN, run_id=entry.run_id)
        for entry in current
        if entry.test == own.test and entry.images > own.images and _has_same_data(entry.live_run, own.run)
    ]
    if not policy.heeds_findings:
        return reasons
    runs = [run for entry in (own, *current) if (run := entry.live_run)]
    untested = [one for one in policy.of_earlier_versions if not any(has_tested(run, one.finding) for run in runs)]
    return [
        *_standing(history, own, policy),
        *(Reason(Code.HISTORY_LOST, run_id=run_id) for run_id in history.lost),
        *([Reason(Code.EARLIER_CUE_UNTESTED, standing=untested)] if untested else []),
        *reasons,
    ]


def _standing(history: History, own: Entry, policy: Policy) -> Iterator[Reason]:
    """A reason for each run's standing findings. One that a newer run repeats is named once."""
    limits = {} if policy.no_shortcuts else policy.limits
    named = {(own.test, one.label, one.verdict) for one in own.findings if policy.no_shortcuts}
    groups: dict[tuple[Entry, Verdict], list[StandingFinding]] = defaultdict(list)
    # A limit lets its own cue through, and not those that were folded into it.
    limited = dict.fromkeys(one.entry for one in history.standing_findings if one.finding.label in limits)
    for finding, entry in chain(history.standing_findings, *map(history.standing_folded, limited)):
        key = entry.test, finding.label, finding.verdict
        if key not in named and not is_within(finding, finding.label, entry.findings, limits):
            named.add(key)
            groups[entry, finding.verdict].append(StandingFinding(finding, entry))
    for (_, verdict), standing in groups.items():
        yield Reason(
            Code.STANDING_SUSPICION if verdict == Verdict.SUSPECTED else Code.STANDING_FINDING, standing=standing
        )


def _has_same_data(larger: Run | None, run: Run | None) -> bool:
    if larger is None or run is None:
        return False
    return larger.data_location == run.data_location or has_images_of(larger, run)
