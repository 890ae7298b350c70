"""Keeps a scan's review with the registered model, so that later scans of any version start from it.

The review's run holds its test. The model's tags only point to that run, and say who made it and when.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from mlflow import MlflowClient

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of
from cof_mlflow.pipeline.fitting import with_concepts
from cof_mlflow.probes import ProbePicture
from cof_mlflow.tracking.concepts import SCAN
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.unity_catalog import short_tag

_RUN_TAG = "cof_review_run_id"


class KeptReview(NamedTuple):
    test: ShortcutTest
    description: str  # Says whose review it is.


def keep_review(review: StoredRun, model_name: str) -> None:
    if not discover_of(review.test):
        return
    tags = {_RUN_TAG: review.run_id, "cof_reviewed_by": review.author, "cof_reviewed_at": _time_of(review)}
    try:
        with mlflow_errors(f"keep the review with the model {model_name}"):
            for key, value in tags.items():
                MlflowClient().set_registered_model_tag(model_name, key, short_tag(value))
    except CofError as error:
        logger.warning(f"{error} Write it to a file with --out, and give that to later scans as --test.")
    else:
        logger.info(f"Later scans of any version of {model_name} start from this review.")


def kept_review(model_name: str) -> KeptReview | None:
    """Deleting the review's run withdraws it."""
    with mlflow_errors(f"read the model {model_name}"):
        run_id = MlflowClient().get_registered_model(model_name).tags.get(_RUN_TAG)
    if not run_id:
        return None
    try:
        if (review := StoredRun(run_id)).is_deleted():
            raise CofError(f"Its run {run_id} is deleted.")
        test = _scan_with(review.test)
    except CofError as error:
        logger.warning(f"The scan starts without the review of {model_name}. {error}")
        return None
    description = f"This scan starts from the review that {review.author} made on {_time_of(review)} (run {run_id})."
    return KeptReview(test, description)


def _scan_with(reviewed: ShortcutTest) -> ShortcutTest:
    """The built-in scan, with only what the review was about. A lenient test must not weaken every later scan."""
    kept = {"expect": reviewed.expect, "vocabulary": reviewed.vocabulary, "labels": {"merge": reviewed.labels.merge}}
    pictures = [probe for probe in reviewed.probes if isinstance(probe, ProbePicture)]
    test = ShortcutTest(name=SCAN, segmenters="discover", looks="all", probes=["all", *pictures], **kept)
    blank, fitted = discover_of(test), discover_of(reviewed)
    if blank is None or fitted is None:
        raise CofError("Its run has no concepts.")
    return with_concepts(test, blank, fitted)


def _time_of(run: StoredRun) -> str:
    return f"{datetime.fromtimestamp(run.info.start_time / 1000, UTC):%Y-%m-%d %H:%M} UTC"
