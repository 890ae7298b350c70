"""Keeps a scan's review with the registered model, so that later scans of any version start from it.

The review's run holds its test. The model's tags only point to that run, and say who made it and when.
"""

from typing import NamedTuple

from mlflow import MlflowClient

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, with_subject
from cof_mlflow.cues.probes import ProbePicture
from cof_mlflow.engine.fitting import with_concepts
from cof_mlflow.report.wording import time_of
from cof_mlflow.tracking.concepts import SCAN
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.kept_subject import keep_subject, kept_subject
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.unity_catalog import short_tag

_RUN_TAG = "cof_review_run_id"


class KeptReview(NamedTuple):
    test: ShortcutTest
    description: str  # Says whose review it is.


def keep_review(review: StoredRun, model_name: str, *, confirms_subject: bool) -> None:
    if not discover_of(review.test):
        return
    if confirms_subject:
        _keep_confirmed_guess(review, model_name)
    tags = {
        _RUN_TAG: review.run_id,
        "cof_reviewed_by": review.author,
        "cof_reviewed_at": time_of(review.info.start_time),
    }
    try:
        with mlflow_errors(f"keep the review with the model {model_name}"):
            for key, value in tags.items():
                MlflowClient().set_registered_model_tag(model_name, key, short_tag(value))
    except CofError as error:
        logger.warning(f"{error} Write it to a file with --out, and give that to later scans as --test.")
    else:
        logger.info(f"Later scans of any version of {model_name} start from this review.")


def _keep_confirmed_guess(review: StoredRun, model_name: str) -> None:
    """A run's guess may be older than the clicks or masks that corrected it."""
    if (kept := kept_subject(model_name)) and kept.subject.source != "confirmed guess":
        logger.warning(
            f"This confirms the guess for this run only. {model_name} keeps the subject that was shown, and later "
            f"scans use that. {kept.description}"
        )
    else:
        keep_subject(review.run_id, model_name)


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
    made = f"{review.author} made on {time_of(review.info.start_time)} (run {run_id})"
    return KeptReview(test, f"This scan starts from the review that {made}.")


def _scan_with(reviewed: ShortcutTest) -> ShortcutTest:
    """The built-in scan, with only what the review was about. A lenient test must not weaken every later scan."""
    kept = {"expect": reviewed.expect, "vocabulary": reviewed.vocabulary, "labels": {"merge": reviewed.labels.merge}}
    pictures = [probe for probe in reviewed.probes if isinstance(probe, ProbePicture)]
    test = ShortcutTest(name=SCAN, segmenters="discover", looks="all", probes=["all", *pictures], **kept)
    test = with_subject(test, reviewed.subject) if reviewed.subject else test
    blank, fitted = discover_of(test), discover_of(reviewed)
    if blank is None or fitted is None:
        raise CofError("Its run has no concepts.")
    return with_concepts(test, blank, fitted)
