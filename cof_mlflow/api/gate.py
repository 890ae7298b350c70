"""Decides whether a version may be promoted, and records the outcome on it."""

from dataclasses import dataclass, field, replace
from typing import Unpack

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.log import logger
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_model_run, open_own_run
from cof_mlflow.api.options import GateOptions
from cof_mlflow.config.rates import rates_by_label
from cof_mlflow.evidence.verdict import FINDINGS
from cof_mlflow.gating.baseline import unpaired_conditions
from cof_mlflow.gating.decision import Policy, check_run
from cof_mlflow.gating.reasons import Code, Outcome, Reason, gravest
from cof_mlflow.report.gate_result import Check, checks_of, gate_as_html, gate_as_text
from cof_mlflow.report.scope import Scope, describe_scope
from cof_mlflow.report.wording import describe_condition
from cof_mlflow.tracking.comparable import check_comparable
from cof_mlflow.tracking.earlier_versions import earlier_findings
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.history import HistoryReader
from cof_mlflow.tracking.promotion import gate_version
from cof_mlflow.tracking.registry import version_of
from cof_mlflow.tracking.stored_run import StoredRun, UnfinishedRun
from cof_mlflow.tracking.versions import explained_version, key_of_run


@dataclass(frozen=True)
class GateResult:
    """What `gate` returns. It is true if every check passed.

    Attributes:
        checks: Each has a `name`, a stable `code`, its `outcome`, whether it `passed`, and the `reason` as a sentence.
        tested: Sentences that say what the run covered.
        not_tested: Sentences that say what it did not, and so what a pass does not vouch for.
        accepted: Sentences that say which cues are expected or allowed, by whom and why.
    """

    checks: list[Check]
    tested: list[str] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def outcome(self) -> str:
        """`passed`, `failed`, or `inconclusive` where only a lack of evidence stands in the way."""
        return gravest(Outcome(check.outcome) for check in self.checks).value

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return gate_as_text(self.outcome, self.checks, Scope(self.tested, self.not_tested, self.accepted))

    def _repr_html_(self) -> str:
        return gate_as_html(self.outcome, self.checks, Scope(self.tested, self.not_tested, self.accepted))


@takes_options
def gate(candidate: str | Explanation, **options: Unpack[GateOptions]) -> GateResult:
    """Check a run and its version's history, and record the outcome. Missing evidence never passes.

    Args:
        candidate: An `Explanation`, or what `load_run` takes with `name`.

    Example:
        >>> cof.gate("models:/animals/1", no_shortcuts=True).passed
        False
        >>> cof.gate("models:/animals/2", no_shortcuts=True, alias="champion").passed
        True
    """
    limits, no_shortcuts, alias = rates_by_label(options["max"], "--max"), options["no_shortcuts"], options["alias"]
    if not (limits or no_shortcuts) and options["baseline"] is None and options["max_drop"] is None:
        raise CofError("Give the gate something to check: --no-shortcuts, --max, --max-drop or --baseline.")
    if not 0 <= (options["max_drop"] or 0) <= 1:
        raise CofError(
            f"--max-drop {options['max_drop']:g} is out of range. It runs from 0 to 1: write 10 points as 0.1."
        )
    try:
        run = open_own_run(candidate, options["name"])
    except UnfinishedRun as error:
        return _gate_unfinished(error)
    version = version_of(run) if run.version_key or alias is not None else None
    baseline, reasons = _open_baseline(options["baseline"], run, options["name"])
    policy = Policy(
        no_shortcuts, limits, baseline, alias is not None, options["allow_missing_classes"], options["max_drop"]
    )
    reasons += [Reason(Code.RUN_DELETED, run_id=run.run_id)] * run.is_deleted() + check_run(run, policy)
    has_training = bool(run.summary.training_location)
    scope = describe_scope(run.tables, run.verdicts, run.test, run.missing_classes, has_training=has_training)
    scope.tested.extend(f"The worst condition is {describe_condition(row)}." for row in run.conditions[:1].itertuples())
    if baseline is not None and (unpaired := unpaired_conditions(baseline, run)):
        need = "Both runs need true classes, and the same condition."
        scope.not_tested.insert(0, f"Accuracy under {format_names(unpaired, 12)} against the baseline's. {need}")
    if not no_shortcuts and (findings := run.verdicts.named(*FINDINGS)):
        named = format_names(findings)
        scope.not_tested.insert(0, f"The run's findings, for lack of --no-shortcuts: it relies on {named}.")
    if version is None:
        logger.info("The outcome is not recorded: the model is not a registry version.")
    else:
        earlier = earlier_findings(version.name, int(version.version)) if policy.heeds_findings else []
        policy = replace(policy, of_earlier_versions=earlier)
        reasons = gate_version(version, HistoryReader(run), run.run_id, policy, reasons, scope, alias)
    return GateResult(checks_of(reasons), *scope)


def _gate_unfinished(run: UnfinishedRun) -> GateResult:
    reasons = [Reason(Code.RUN_UNFINISHED, run_id=run.run_id, status=run.status)]
    scope = Scope([], ["Everything."], [])
    if key_of_run(run.params):
        with mlflow_errors("find the run's model version"):
            version = explained_version(run.params)
        reasons = gate_version(version, HistoryReader(), run.run_id, Policy(), reasons, scope, None)
    return GateResult(checks_of(reasons), *scope)


def _open_baseline(
    given: str | Explanation | None, run: StoredRun, name: str | None
) -> tuple[StoredRun | None, list[Reason]]:
    """The baseline, and what is wrong with it."""
    if given is None:
        return None, []
    try:
        baseline = open_model_run(given, name)
    except UnfinishedRun as error:
        return None, [Reason(Code.RUN_UNFINISHED, run_id=error.run_id, status=error.status)]
    check_comparable(baseline, run)
    return baseline, [Reason(Code.RUN_DELETED, run_id=baseline.run_id, of_baseline=True)] * baseline.is_deleted()
