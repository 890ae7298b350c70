"""Records a gate's result, and only then moves the alias."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cof_mlflow._util.log import logger
from cof_mlflow.gating.decision import Policy, check_history
from cof_mlflow.gating.history import GateRecord, History
from cof_mlflow.gating.reasons import Outcome, Reason, outcome_of
from cof_mlflow.report.gate_result import checks_of, gate_as_markdown
from cof_mlflow.report.gate_text import describe_outcome
from cof_mlflow.report.scope import Scope
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.history import HistoryReader, add_to_history, now
from cof_mlflow.tracking.registry import refresh
from cof_mlflow.tracking.runs import RunWriter
from cof_mlflow.tracking.versions import key_of_version


def gate_version(
    version: ModelVersion,
    reader: HistoryReader,
    run_id: str,
    policy: Policy,
    own: Sequence[Reason],
    scope: Scope,
    alias: str | None,
) -> list[Reason]:
    """Returns the run's `own` reasons together with those of the version's history.

    The registry has no lock, and another process may record a finding at any moment. So a pass is checked again
    before the alias moves and after it, and the alias is put back if the pass no longer holds.
    """

    def judged(history: History) -> list[Reason]:
        return [*own, *check_history(history, history.entries[run_id], policy)]

    def record(history: History) -> History:
        entry, reasons = history.entries[run_id], judged(history)
        if not entry.is_deleted:
            outcome, at, (reason, lines) = outcome_of(reasons), now(), describe_outcome(reasons)
            artifact = f"gates/{datetime.fromtimestamp(at / 1000, UTC):%Y-%m-%d_%H-%M-%S-%f}.md"
            RunWriter(MlflowClient(), run_id).log_text(gate_as_markdown(outcome, checks_of(reasons), scope), artifact)
            stands = outcome == Outcome.PASSED and bool(
                check_history(history, entry, replace(policy, moves_alias=True))
            )
            gate = GateRecord(
                at=at, outcome=outcome, reason=reason, lines=lines, artifact=artifact, left_standing=stands
            )
            add_to_history(entry, key_of_version(version), gate=gate)
        return refresh(version, reader, run_id)

    with mlflow_errors("record the gate's outcome"):
        history = reader.read(version, run_id)
        reader.list_all()
        reasons, history = judged(history), record(history)
    if outcome_of(reasons) != Outcome.PASSED:
        return reasons
    with mlflow_errors(f"finish the gate of {version.name} v{version.version}"):
        if alias is not None and outcome_of(judged(history)) == Outcome.PASSED:
            client, previous = MlflowClient(), _holder(version.name, alias)
            client.set_registered_model_alias(version.name, alias, version.version)
            history = reader.read(client.get_model_version(version.name, version.version), run_id)
            if outcome_of(judged(history)) == Outcome.PASSED:
                logger.info(f"{version.name} v{version.version} is now @{alias}.")
            elif _holder(version.name, alias) == str(version.version):
                _put_back(version.name, alias, previous)
        if outcome_of(reasons := judged(history)) != Outcome.PASSED:
            record(history)
    return reasons


def _holder(name: str, alias: str) -> str | None:
    try:
        return str(MlflowClient().get_model_version_by_alias(name, alias).version)
    except MlflowException as error:
        if error.error_code in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            return None
        raise


def _put_back(name: str, alias: str, number: str | None) -> None:
    if number is None:
        MlflowClient().delete_registered_model_alias(name, alias)
    else:
        MlflowClient().set_registered_model_alias(name, alias, number)
