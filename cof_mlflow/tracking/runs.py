"""Writes a tracked run. The client API is used throughout, so that a user's active run is never disturbed."""

import io
import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import mlflow
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Dataset as DatasetEntity
from mlflow.entities import DatasetInput, InputTag, LoggedModelInput, Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracking import fluent
from mlflow.tracking.context.registry import resolve_tags
from mlflow.tracking.fluent import _get_experiment_id

from cof_mlflow._util.errors import CofError, describe
from cof_mlflow._util.files import is_disk_full
from cof_mlflow._util.log import logger
from cof_mlflow._util.redaction import inert, redact_uri
from cof_mlflow.config.shortcut_test import ShortcutTest, yaml_without_paths
from cof_mlflow.datasets.dataset import DataSource
from cof_mlflow.tracking import PROJECT_RUN_VARIABLE
from cof_mlflow.tracking.dead_runs import marked_as_alive, tidy_up
from cof_mlflow.tracking.errors import announce_waiting, mlflow_errors
from cof_mlflow.tracking.versions import REGISTERED_AT

_FOLDERS = re.compile(r"(?<![\w:/])/(?:[^/\s'\"]+/)+")  # A run that fails may be private.
_CLOSING_SECONDS, _EXPERIMENT_ID = 4, "MLFLOW_EXPERIMENT_ID"


@dataclass(frozen=True)
class RunWriter:
    client: MlflowClient
    run_id: str

    @announce_waiting("log the run")
    def log_params(self, params: Mapping[str, object]) -> None:
        texts = {key: inert(redact_uri(str(value))) for key, value in params.items() if value is not None}
        tags = [RunTag(REGISTERED_AT, texts.pop(REGISTERED_AT))] if REGISTERED_AT in texts else []
        self.client.log_batch(self.run_id, params=[Param(key, value) for key, value in texts.items()], tags=tags)

    @announce_waiting("log the run")
    def log_tags(self, tags: Mapping[str, str]) -> None:
        self.client.log_batch(self.run_id, tags=[RunTag(key, inert(value)) for key, value in tags.items()])

    @announce_waiting("log the run")
    def log_inputs(self, dataset: DataSource, model_id: str | None, *, private: bool) -> None:
        source = {"uri": dataset.name if private else redact_uri(dataset.location)}
        entity = DatasetEntity(dataset.name, dataset.digest, "local", json.dumps(source))
        self.client.log_inputs(
            self.run_id,
            [DatasetInput(entity, [InputTag("mlflow.data.context", "eval")])],
            [LoggedModelInput(model_id)] if model_id else None,
        )

    @announce_waiting("log the run")
    def log_metrics(
        self, metrics: Mapping[str, float], model_id: str | None = None, data: DataSource | None = None, step: int = 0
    ) -> None:
        now = int(time.time() * 1000)
        name, digest = (data.name, data.digest) if data else (None, None)
        logged = [Metric(key, value, now, step, model_id, name, digest) for key, value in metrics.items()]
        self.client.log_batch(self.run_id, metrics=logged)

    @announce_waiting("store the run's files")
    def log_files(self, folder: Path) -> None:
        try:
            self.client.log_artifacts(self.run_id, str(folder))
        except Exception as error:  # Each storage client has its own exception types.
            if is_disk_full(error) or isinstance(error, MlflowException):
                raise
            location = redact_uri(self.client.get_run(self.run_id).info.artifact_uri)
            raise CofError(
                f"Cannot write to the artifact location {location} ({describe(error)}). Repair it, or choose another "
                "--experiment."
            ) from error

    def try_artifact_store(self, test: ShortcutTest) -> None:
        """Log the test before any long work, so that a store which cannot be written is found then.

        The finished run replaces this file. Until then it has no paths, as the run may be private.
        """
        self.log_text(yaml_without_paths(test)[0], "test.yaml")

    def log_text(self, text: str, name: str) -> None:
        with tempfile.TemporaryDirectory(prefix="cof-") as folder:
            (file := Path(folder, name)).parent.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8")
            self.log_files(Path(folder))

    @announce_waiting("log the run")
    def log_table(self, table: pd.DataFrame, name: str) -> None:
        self.client.log_table(self.run_id, table, name)


def current_user() -> str:
    return str(resolve_tags().get("mlflow.user", "unknown"))


def has_chosen_experiment() -> bool:
    """Whether `mlflow.set_experiment` or the environment names one."""
    return _get_experiment_id() not in (None, "0") or bool(fluent._active_experiment_id or os.getenv(_EXPERIMENT_ID))


@contextmanager
def tracked_run(name: str, experiment: str | None, default_id: str | None = None) -> Iterator[RunWriter]:
    """Open a run that ends as FINISHED, FAILED or KILLED.

    Without an `experiment` name, it goes to the experiment with the id `default_id`.
    """
    with mlflow_errors("log the run", " Once the store is well, the same command finishes the job.", only_waits=False):
        client = MlflowClient()
        run = RunWriter(
            client, _join_project_run(client, name, experiment) or _create_run(client, name, experiment, default_id)
        )
        with marked_as_alive(run.run_id) as marker:
            try:
                tidy_up()
                yield run
            except BaseException as error:
                # The store may be what failed, and MLflow would retry it for minutes.
                closing = threading.Thread(target=_record_failure, args=(run, error, marker), daemon=True)
                closing.start()
                closing.join(_CLOSING_SECONDS)
                raise
            _end_run(client, run.run_id, "FINISHED", marker)


def _record_failure(run: RunWriter, error: BaseException, marker: Path) -> None:
    with suppress(Exception):  # The first error is the one to report.
        run.log_tags({"cof_error": _FOLDERS.sub("…/", describe(error))})
        _end_run(run.client, run.run_id, "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED", marker)


@announce_waiting("log the run")
def _end_run(client: MlflowClient, run_id: str, status: str, marker: Path) -> None:
    # MLflow prints links here, and standard output is reserved for our results.
    with redirect_stdout(io.StringIO()):
        client.set_terminated(run_id, status)
    with suppress(OSError):
        marker.unlink()


@announce_waiting("log the run")
def _join_project_run(client: MlflowClient, name: str, experiment: str | None) -> str | None:
    """The id of the run that `mlflow run` opened for this command, or None if there is none to use."""
    run_id = os.environ.pop(PROJECT_RUN_VARIABLE, None)
    if run_id is None:
        return None
    if experiment and client.get_experiment(client.get_run(run_id).info.experiment_id).name != experiment:
        logger.warning(
            f"`mlflow run` opened a run outside '{experiment}', which stays empty. Use its --experiment-name."
        )
        return None
    client.update_run(run_id, name=name)
    return run_id


@announce_waiting("log the run")
def _create_run(client: MlflowClient, name: str, experiment: str | None, default_id: str | None) -> str:
    parent = mlflow.active_run()
    experiment_id = parent.info.experiment_id if parent else default_id
    if experiment:
        found = client.get_experiment_by_name(experiment)
        if found and found.lifecycle_stage != "active":
            raise CofError(f"The experiment '{experiment}' is deleted. Restore it, or choose another --experiment.")
        experiment_id = found.experiment_id if found else client.create_experiment(experiment)
    tags = {key: redact_uri(value) for key, value in resolve_tags().items()}
    if parent and parent.info.experiment_id == experiment_id:
        tags["mlflow.parentRunId"] = parent.info.run_id
    return client.create_run(experiment_id or _get_experiment_id() or "0", tags=tags, run_name=name).info.run_id
