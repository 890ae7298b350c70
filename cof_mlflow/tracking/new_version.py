"""Registers a repaired model's folder as the next version of its parent's model."""

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from uuid import uuid4

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModelStatus
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model

from cof_mlflow.tracking.errors import mlflow_errors

_COPIES_OF_MLMODEL = ("metadata/MLmodel", "registered_model_meta")  # MLflow adds these, and they name the parent.


def register_repaired(folder: Path, parent: ModelVersion, run_id: str) -> ModelVersion:
    """All files are stored first, and one request then makes the version with its tags. So it is whole or absent."""
    client, tags = MlflowClient(), {"cof_repaired_from": str(parent.version), "cof_repair_run_id": run_id}
    with mlflow_errors("register the repaired model"):
        logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "repaired", run_id)
        model = Model.load(folder)
        model.model_id, model.run_id, model.model_uuid = logged.model_id, run_id, uuid4().hex
        model.artifact_path = logged.artifact_location
        model.save(folder / "MLmodel")
        for name in _COPIES_OF_MLMODEL:
            (folder / name).unlink(missing_ok=True)
        client.log_model_artifacts(logged.model_id, str(folder))
        client.finalize_logged_model(logged.model_id, LoggedModelStatus.READY)
        with redirect_stderr(StringIO()):  # It announces a model that exists already.
            return mlflow.register_model(logged.model_uri, parent.name, tags=tags)
