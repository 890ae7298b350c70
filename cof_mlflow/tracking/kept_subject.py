"""Keeps the subject with the registered model. A run's `test.yaml` holds it, and a tag of the model points there."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.report.wording import time_of
from cof_mlflow.segmenters.subject import Subject
from cof_mlflow.tracking.concepts import SCAN
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.models import ModelRef, model_tag
from cof_mlflow.tracking.runs import tracked_run
from cof_mlflow.tracking.stored_run import author_of, fetch_test

SUBJECT_TAG = "cof_subject_run_id"


class KeptSubject(NamedTuple):
    subject: Subject
    description: str  # Says whose it is.


def log_subject(subject: Subject, model: ModelRef, experiment_id: str | None) -> None:
    with tracked_run(f"{model.name} · subject", None, experiment_id) as run:
        run.log_text(ShortcutTest(name=SCAN, segmenters="discover", subject=subject).to_yaml(), "test.yaml")
        run.log_tags({"mlflow.note.content": "This run keeps the model's subject. Deleting the run withdraws that."})
    keep_subject(run.run_id, model.name)


def keep_subject(run_id: str, model_name: str) -> None:
    try:
        with mlflow_errors(f"keep the subject with the model {model_name}"):
            MlflowClient().set_registered_model_tag(model_name, SUBJECT_TAG, run_id)
    except CofError as error:
        logger.warning(f"{error} Give it to later scans as --subject.")
    else:
        logger.info(f"Later scans and repairs of any version of {model_name} use this subject.")


def kept_subject(model_name: str) -> KeptSubject | None:
    """Deleting its run withdraws it."""
    if not (run_id := model_tag(model_name, SUBJECT_TAG)):
        return None
    try:
        with mlflow_errors(f"read the run {run_id}"), tempfile.TemporaryDirectory(prefix="cof-") as folder:
            if (run := MlflowClient().get_run(run_id)).info.lifecycle_stage != "active":
                raise CofError(f"Its run {run_id} is deleted.")
            subject = fetch_test(lambda name: Path(MlflowClient().download_artifacts(run_id, name, folder))).subject
        if subject is None:
            raise CofError(f"Its run {run_id} has none.")
    except CofError as error:
        logger.warning(f"The subject that was kept with {model_name} is not used. {error}")
        return None
    given = f"{author_of(run)} gave it on {time_of(run.info.start_time)} (run {run_id})."
    return KeptSubject(subject.without_lost_masks().confirmed(), given)
