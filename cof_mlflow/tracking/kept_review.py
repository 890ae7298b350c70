"""Keeps a scan's review with the registered model, so that later scans of any version start from it.

The review's run holds its test. The model's tags only point to that run, and say who made it and when.
"""

from contextlib import suppress
from typing import NamedTuple

from mlflow import MlflowClient

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.log import logger
from cof_mlflow.config.revising import with_decisions
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, with_subject
from cof_mlflow.cues.conditions import DEFAULT
from cof_mlflow.cues.probes import ProbePicture
from cof_mlflow.engine.fitting import with_concepts
from cof_mlflow.report.wording import time_of
from cof_mlflow.tracking.concepts import SCAN
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.kept_subject import keep_subject, kept_subject
from cof_mlflow.tracking.models import model_tag
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.unity_catalog import short_tag, tag_slug

REVIEW_TAG, _ALLOWANCES_PREFIX = "cof_review_run_id", "cof_allowances_"
RECIPE_TAG = "cof_recipe_run_id"  # The last review of any test that stated how the model is fed.


class KeptReview(NamedTuple):
    test: ShortcutTest
    description: str  # Says whose review it is.


def keep_review(review: StoredRun, model_name: str, *, confirms_subject: bool) -> None:
    if review.test.classifier.model_dump(exclude_none=True):
        with suppress(CofError), mlflow_errors("keep the recipe"):  # Later versions then need their flags.
            MlflowClient().set_registered_model_tag(model_name, RECIPE_TAG, review.run_id)
    if not discover_of(review.test):
        _keep_allowances(review, model_name)
        return
    if confirms_subject:
        _keep_confirmed_guess(review, model_name)
    tags = {
        REVIEW_TAG: review.run_id,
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


def _keep_allowances(review: StoredRun, model_name: str) -> None:
    """A test of your own is defined by its file or its flags. Only the risks that its reviews allow are kept."""
    tag = _ALLOWANCES_PREFIX + tag_slug(review.test.name)
    with mlflow_errors(f"keep the allowed risks with the model {model_name}"):
        if review.test.allow or model_tag(model_name, tag):
            MlflowClient().set_registered_model_tag(model_name, tag, review.run_id)


def with_kept_allowances(test: ShortcutTest, model_name: str) -> ShortcutTest:
    """The test with what the last review of a test of its name allowed. Deleting that review's run withdraws it."""
    run_id = model_tag(model_name, _ALLOWANCES_PREFIX + tag_slug(test.name))
    with suppress(CofError):  # Without them the gate is only stricter.
        if run_id and not discover_of(test) and not (review := StoredRun(run_id)).is_deleted():
            allow = {label: rate for label, rate in review.test.allow.items() if label not in test.allow}
            return with_decisions(test, allow, (), {label: review.test.reasons.get(label, "") for label in allow})
    return test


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
    if not (run_id := model_tag(model_name, REVIEW_TAG)):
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
    kept |= {"allow": reviewed.allow, "reasons": reviewed.reasons, "conditions": DEFAULT}
    pictures = [probe for probe in reviewed.probes if isinstance(probe, ProbePicture)]
    test = ShortcutTest(name=SCAN, segmenters="discover", looks="all", probes=["all", *pictures], **kept)
    test = with_subject(test, reviewed.subject) if reviewed.subject else test
    blank, fitted = discover_of(test), discover_of(reviewed)
    if blank is None or fitted is None:
        raise CofError("Its run has no concepts.")
    return with_concepts(test, blank, fitted)
