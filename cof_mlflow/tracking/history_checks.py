"""The gate's checks against the version's other runs: a smaller or a different run must not undo a failure."""

from collections.abc import Iterator

from cof_mlflow.analysis.checks import Check, inconclusive
from cof_mlflow.tracking.description import describe_standing
from cof_mlflow.tracking.history import HistoryEntry, Outcome, VersionHistory
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.verdicts.verdict import Verdict

OTHER_TESTS = "other tests"
_MAX_LISTED = 3


def check_history(history: VersionHistory, run: StoredRun, *, no_shortcuts: bool) -> Iterator[Check]:
    own = history.add(run)
    others = [entry for entry in history.entries.values() if entry is not own]
    if no_shortcuts:
        reported = {(own.test, finding.label, finding.verdict) for finding in own.findings}
        standing = [one for one in history.standing_findings() if (one.entry.test, *one.finding[:2]) not in reported]
        for one in standing[:_MAX_LISTED]:
            name, reason = "history" if one.entry.test == own.test else OTHER_TESTS, describe_standing(one)
            yield inconclusive(name, reason) if one.finding.verdict == Verdict.SUSPECTED else Check(name, False, reason)

    for entry in others:
        if entry.test != own.test or entry.images <= own.images:
            continue
        if entry.gates and entry.gates[-1].outcome == Outcome.FAILED and not _is_outweighed(entry, history):
            reason = f"This version failed on {entry.images} images, and this run has {own.images}."
            yield inconclusive("history", f"{reason} The earlier run is {entry.run_id}. {entry.gates[-1].reason}")
        elif entry.run_id in history.current and _has_same_data(history.run(entry.run_id), run):
            yield inconclusive(
                "history", f"The version has a run over more of these images. Gate that: {entry.run_id}."
            )

    for test, (entry, gate) in history.last_gates().items():
        if test != own.test and gate.outcome != Outcome.PASSED and not gate.by_other_tests:
            reason = f"The version's test '{test}' has not passed. Gate its run {entry.run_id} again. {gate.reason}"
            yield (
                Check(OTHER_TESTS, False, reason)
                if gate.outcome == Outcome.FAILED
                else inconclusive(OTHER_TESTS, reason)
            )


def _is_outweighed(failed: HistoryEntry, history: VersionHistory) -> bool:
    """Whether a run of the same test with at least as many images has passed since."""
    return any(
        gate.outcome == Outcome.PASSED and gate.at > failed.gates[-1].at
        for entry in history.entries.values()
        if entry.test == failed.test and entry.images >= failed.images
        for gate in entry.gates
    )


def _has_same_data(one: StoredRun | None, other: StoredRun) -> bool:
    return one is not None and one.summary.data_location == other.summary.data_location
