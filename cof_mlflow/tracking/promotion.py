"""What a gate and `--copy-metrics` write to the registry and to the training run."""

from mlflow import MlflowClient

from cof_mlflow.core.hashing import slug
from cof_mlflow.core.notices import logger
from cof_mlflow.tracking.registry import explained_version
from cof_mlflow.tracking.runs import RunWriter
from cof_mlflow.tracking.store import mlflow_errors
from cof_mlflow.tracking.stored import StoredRun

_HEADLINE = ("cof_counterfactual_rate", "cof_shortcut_rate", "cof_shortcuts", "cof_accuracy")
_LONGEST_REASON = 1_000


def record_gate(params: dict[str, str], run_id: str, passed: bool, reason: str, alias: str | None) -> None:
    client = MlflowClient()
    tags = {"cof_gate": "passed" if passed else "failed", "cof_gate_reason": reason, "cof_gate_run_id": run_id}
    with mlflow_errors("record the gate's outcome"):
        entry = explained_version(client, params)
        if alias is not None:  # First, so that a pass is never tagged when the registry refuses the alias.
            client.set_registered_model_alias(entry.name, alias, entry.version)
            logger.info(f"{entry.name} v{entry.version} is now @{alias}.")
        for key, value in tags.items():
            client.set_model_version_tag(entry.name, entry.version, key, value[:_LONGEST_REASON])


def copy_metrics_to_training_run(run: StoredRun) -> None:
    """The registry's comparison page shows no other run's metrics."""
    client = MlflowClient()
    test = run.params["cof_test"]
    suffix = "" if test == "default" else f"/{slug(test)}"
    with mlflow_errors("copy the metrics to the training run"):
        entry = explained_version(client, run.params)
        if not entry.run_id:
            logger.warning(f"No metrics were copied: {entry.name} v{entry.version} has no training run.")
            return
        RunWriter(client, entry.run_id).log_metrics(
            {key + suffix: run.metrics[key] for key in _HEADLINE if key in run.metrics}
        )
