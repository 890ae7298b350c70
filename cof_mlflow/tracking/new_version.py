"""Registers a repaired model's folder as the next version of its parent's model."""

import json
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from cof_mlflow.tracking.errors import mlflow_errors

_TRIED_TAG = "cof_repair_started"


def check_may_register(parent: ModelVersion) -> None:
    """Setting a tag needs the same right as adding a version, so its lack shows before the training."""
    with mlflow_errors(f"add a version to the model {parent.name}"):
        MlflowClient().set_model_version_tag(parent.name, parent.version, _TRIED_TAG, "true")
    with suppress(MlflowException):  # Removing it needs the right to delete, which a repair does not.
        MlflowClient().delete_model_version_tag(parent.name, parent.version, _TRIED_TAG)


def register_repaired(folder: Path, parent: ModelVersion, run_id: str, description: str) -> ModelVersion:
    """All files are stored first, and one request then makes the version with its tags. So it is whole or absent.

    `mlflow.register_model` would first try to create the model, which needs a right that a repair does not.
    """
    client, tags = MlflowClient(), {"cof_repaired_from": str(parent.version), "cof_repair_run_id": run_id}
    with mlflow_errors("register the repaired model"):
        logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "repaired", run_id)
        model = Model.load(folder)
        model.model_id, model.run_id, model.model_uuid = logged.model_id, run_id, uuid4().hex
        model.artifact_path = logged.artifact_location
        model.save(folder / "MLmodel")
        client.log_model_artifacts(logged.model_id, str(folder))
        client.finalize_logged_model(logged.model_id, LoggedModelStatus.READY)
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
        version = client.create_model_version(
            parent.name, logged.model_uri, run_id, tags, description=description, model_id=logged.model_id
        )
        link = json.dumps([{"name": version.name, "version": version.version}])
        client.set_logged_model_tags(logged.model_id, {"mlflow.modelVersions": link})
        return version
