"""Decides whether a version may be promoted, and records the outcome on it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Unpack

import pandas as pd

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.analysis import checks
from cof_mlflow.analysis.checks import Check, Inconclusive, inconclusive
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_model_run, open_own_run
from cof_mlflow.api.options import GateOptions
from cof_mlflow.gating.baseline import check_baseline
from cof_mlflow.gating.shortcuts import check_shortcuts
from cof_mlflow.report.formats import printable
from cof_mlflow.report.rendering import render
from cof_mlflow.report.scope import describe_scope
from cof_mlflow.tracking.comparable import check_comparable
from cof_mlflow.tracking.history import GateRecord, Outcome, VersionHistory, now
from cof_mlflow.tracking.history_checks import OTHER_TESTS, check_history
from cof_mlflow.tracking.registry import is_registered, read_history, record_gate, version_of
from cof_mlflow.tracking.stored_run import StoredRun, UnfinishedRun
from cof_mlflow.verdicts.verdict import FINDINGS


@dataclass(frozen=True)
class GateResult:
    """What `gate` returns. It is true if every check passed.

    Attributes:
        checks: Each has a `name`, whether it `passed`, and the `reason` as a sentence.
        tested: Sentences that say what the run covered.
        not_tested: Sentences that say what it did not, and so what a pass does not vouch for.
    """

    checks: list[Check]
    tested: list[str] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def outcome(self) -> str:
        """`passed`, `failed`, or `inconclusive` where only a lack of evidence stands in the way."""
        if any(not check.passed and not isinstance(check, Inconclusive) for check in self.checks):
            return Outcome.FAILED.value
        return Outcome.PASSED.value if self.passed else Outcome.INCONCLUSIVE.value

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [
            f"Gate {self.outcome}.",
            *(f"  {_mark(check):4} {check.name}: {check.reason}" for check in self.checks),
        ]
        for heading, sentences in (("Tested", self.tested), ("Not tested", self.not_tested)):
            lines += [f"{heading}:", *(f"  - {sentence}" for sentence in sentences)] if sentences else []
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        cells = pd.DataFrame(
            [(check.name, _mark(check), check.reason) for check in self.checks], columns=["check", "outcome", "reason"]
        )
        notes = [f"Tested: {' '.join(self.tested)}", f"Not tested: {' '.join(self.not_tested)}"]
        return render("notebook.html", sections=[(f"Gate {self.outcome}.", cells)], notes=notes)


def _mark(check: Check) -> str:
    return "ok" if check.passed else "OPEN" if isinstance(check, Inconclusive) else "FAIL"


@takes_options
def gate(candidate: str | Explanation, **options: Unpack[GateOptions]) -> GateResult:
    """Check a run, and tag its model version with the outcome. Missing evidence never passes.

    Args:
        candidate: An `Explanation`, or what `load_run` takes with `name`.

    Example:
        >>> cof.gate("models:/animals/1", no_shortcuts=True).passed
        False
        >>> cof.gate("models:/animals/2", no_shortcuts=True, alias="champion").passed
        True
    """
    baseline, no_shortcuts, alias, name = (
        options["baseline"],
        options["no_shortcuts"],
        options["alias"],
        options["name"],
    )
    limits = _limits(options["max"])
    if not (limits or no_shortcuts or baseline is not None):
        raise CofError("Give the gate something to check: --no-shortcuts, --max LABEL=RATE or --baseline RUN.")
    try:
        run = open_own_run(candidate, name)
    except UnfinishedRun as error:
        result = GateResult([inconclusive("evidence", str(error))], not_tested=["Everything."])
        history = read_history(error.params) if is_registered(error.params) else None
        return _recorded(result, error.run_id, error.params, history, None)
    if alias is not None:
        version_of(run)

    found = list(_check_run(run, "The run", run.test.expect))
    if no_shortcuts:
        found += check_shortcuts(run.verdicts, run.summary.out_of_budget, run.run_id)
    found += checks.check_limits(run.tables, limits)
    found += checks.check_classes(run.tables) if baseline is None else _against(baseline, run, name)
    history = read_history(run.params, run) if is_registered(run.params) else None
    if history:
        found += check_history(history, run, no_shortcuts=no_shortcuts)
    tested, not_tested = describe_scope(run.tables, run.verdicts, run.test)
    if not no_shortcuts and (findings := run.verdicts.named(*FINDINGS)):
        not_tested.insert(0, f"The run's findings, for lack of --no-shortcuts: it relies on {format_names(findings)}.")
    result = GateResult(found, tested, not_tested)
    return _recorded(result, run.run_id, run.params, history, alias)


def _check_run(run: StoredRun, whose: str, expect: dict[str, list[str]]) -> Iterator[Check]:
    if run.is_deleted():
        yield inconclusive("evidence", f"{whose} {run.run_id} is deleted. Restore it, or explain the model again.")
    yield from checks.check_evidence(run.tables, expect, whose)


def _against(baseline: str | Explanation, run: StoredRun, name: str | None) -> list[Check]:
    try:
        base = open_model_run(baseline, name)
    except UnfinishedRun as error:
        return [inconclusive("evidence", str(error))]
    check_comparable(base, run)
    found = [*_check_run(base, "The baseline", run.test.expect), *checks.check_classes(run.tables, base.tables)]
    if base.test.controls != run.test.controls:
        found.append(inconclusive("baseline", "Only one of the runs has controls. Run both with the same `controls`."))
    trials = [one.trials.join(one.questions, on="question") for one in (base, run)]
    return [*found, *check_baseline(base.tables, run.tables, trials, run.test.expect)]


def _recorded(
    result: GateResult, run_id: str, params: dict[str, str], history: VersionHistory | None, alias: str | None
) -> GateResult:
    if history is None:
        logger.info("The outcome is not tagged: the model is not a registry version.")
        return result
    deciding = [check for check in result.checks if check.passed == result.passed]
    reason = " ".join(check.reason for check in sorted(deciding, key=lambda check: isinstance(check, Inconclusive)))
    by_other_tests = all(check.name == OTHER_TESTS for check in deciding)
    record = GateRecord(now(), Outcome(result.outcome), reason, by_other_tests)
    record_gate(params, run_id, history, record, alias if result else None)
    return result


def _limits(given: str | Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    entries = [f"{label}={rate}" for label, rate in given.items()] if isinstance(given, Mapping) else as_list(given)
    limits: dict[str, float] = {}
    for entry in entries:
        label, _, text = (part.strip() for part in str(entry).rpartition("="))
        try:
            rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            rate = math.nan
        if not label or not 0 <= rate <= 1:
            raise CofError(f"--max takes LABEL=RATE with a rate from 0 to 1, as in watermark=0.05, not '{entry}'.")
        limits[label] = min(rate, limits.get(label, 1))
    return limits
