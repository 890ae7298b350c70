"""Writes to registry versions. The runs hold the history, and a version's tags and description only summarise it."""

from collections.abc import Mapping

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import slug
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import has_guessed_subject
from cof_mlflow.evidence.verdict import CONCERNS
from cof_mlflow.gating.history import History
from cof_mlflow.tracking.description import DESCRIPTION_LIMIT, description_with_tables, headline_tags, linking_tags
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.history import HistoryReader, add_to_history, now
from cof_mlflow.tracking.kept_review import keep_review
from cof_mlflow.tracking.runs import RunWriter
from cof_mlflow.tracking.stored_run import COMPARISON_TAG, StoredRun, run_tag
from cof_mlflow.tracking.unity_catalog import short_tag
from cof_mlflow.tracking.versions import explained_version, key_of_version

_MAX_REWRITES = 20
_NO_TAGS = "This registry keeps no tags on versions, as open-source Unity Catalog does not."
_HEADLINE = ("cof_sway", "cof_counterfactual_rate", "cof_shortcut_rate", "cof_shortcuts", "cof_accuracy")


def version_of(run: StoredRun) -> ModelVersion:
    """The version that a run explained, as it is now."""
    if run.version_key is None:
        raise CofError(f"The run {run.run_id} explained {run.summary.model_uri}, which is not a registry version.")
    with mlflow_errors("find the run's model version"):
        return explained_version(run.params)


def attach_run(run: StoredRun, *, copy_metrics: bool, as_current: bool = True) -> None:
    """Adds the run to its version's history and, with `as_current`, shows it there in place of the test's last run."""
    version, reader = version_of(run), HistoryReader(run)
    with mlflow_errors(f"attach the run to {version.name} v{version.version}"):
        if run.is_deleted():
            raise CofError(f"The run {run.run_id} is deleted. Restore it first.")
        history = reader.read(version, run.run_id)
        reader.list_all()
        entry = history.entries[run.run_id]
        is_new = as_current and not (run.run_id in history.current and entry.attached_at)
        add_to_history(entry, key_of_version(version), attached_at=now() if is_new else None)
        # These come first, since the tags below may have been the only link to an earlier run.
        _set_tags(version, {key: value for key, value in linking_tags(history).items() if value})
        own_tags = {
            run_tag(run.params["cof_test"]): run.run_id,
            "cof_run_id": run.run_id,
            "cof_counterfactual_rate": f"{run.metrics['cof_counterfactual_rate']:.3f}",
        }
        if as_current and _set_tags(version, own_tags) is None:
            logger.warning(f"{_NO_TAGS} Only the description shows this run, and other commands need the run's id.")
        refresh(version, reader)
    if as_current:
        logger.info(f"Attached to {version.name} v{version.version}.")
    if copy_metrics:
        _copy_metrics_to_training_run(run, version)


def attach_new_run(run: StoredRun, *, is_trial: bool, copy_metrics: bool) -> None:
    """What `explain` does last. The run is safe by now, and the gate knows of it even if this fails."""
    later = f"cof attach {run.run_id}" + " --copy-metrics" * copy_metrics
    try:
        current = _attached_run(version_of(run), run.params["cof_test"]) if is_trial else None
        if current and current.input_images > run.input_images:
            logger.info(
                f"Not attached: the version has a run over {current.input_images} images. To replace it: {later}"
            )
            if run.verdicts.named(*CONCERNS):  # What a trial has shown is known all the same.
                attach_run(run, copy_metrics=False, as_current=False)
        else:
            attach_run(run, copy_metrics=copy_metrics)
    except CofError as error:
        raise CofError(f"{error}\nThe run is kept. To finish later: {later}") from error


def _attached_run(version: ModelVersion, test_name: str) -> StoredRun | None:
    try:
        return StoredRun(run_id) if (run_id := version.tags.get(run_tag(test_name))) else None
    except CofError:
        return None


def standing_cues(run: StoredRun) -> set[str]:
    """The named cues that stand against the run's version. A concept is known by its digest, and not by its name."""
    with mlflow_errors("read the version's history"):
        history = HistoryReader(run).read(version_of(run))
    return {finding.label for finding, _ in history.standing_findings if finding.concept is None}


def newest_review(run: StoredRun) -> tuple[StoredRun, dict[str, str]]:
    """The last review of the run's trials on its version, or else the run. With it come the names given since."""
    if run.version_key is None:
        return run, {}
    with mlflow_errors("read the version's history"):
        entries = (reader := HistoryReader(run)).read(version_of(run)).entries.values()
    origin = run.params.get("cof_review_of", run.run_id)
    reviews = sorted(
        (one for one in entries if one.review_of == origin and one.live_run), key=lambda one: one.reviewed_at
    )
    newest = reader.stored_run(reviews[-1] if reviews else None) or run
    if newest.run_id != run.run_id:
        logger.info(f"This adds to the review {newest.run_id}.")
    before, after = (dict(zip(one.questions["cue"], one.questions["label"], strict=True)) for one in (run, newest))
    return newest, {label: after[cue] for cue, label in before.items() if after.get(cue, label) != label}


def attach_review(review: StoredRun, reviewed: StoredRun) -> None:
    """A review takes the place that the reviewed run has on its version: attached, only in its history, or none."""
    if reviewed.version_key is None:
        return
    with mlflow_errors("read the version's history"):
        history = HistoryReader(reviewed).read(version_of(reviewed))
    origin = review.params["cof_review_of"]
    if same_trials := {run_id for run_id, entry in history.entries.items() if origin in (run_id, entry.review_of)}:
        attach_run(review, copy_metrics=False, as_current=bool(same_trials.intersection(history.current)))
        if same_trials.isdisjoint(history.current):
            logger.info("The review is in the version's history. The attached run stays.")
        else:
            confirms_subject = has_guessed_subject(reviewed.test) and not has_guessed_subject(review.test)
            keep_review(review, version_of(review).name, confirms_subject=confirms_subject)
            return
    logger.info("The reviewed run is not attached, so later scans do not start from this review. --out saves it.")


def link_comparison(run: StoredRun, page: str) -> None:
    """Link to a comparison from the version that the run is attached to. The comparison stands if that fails."""
    try:
        with mlflow_errors(f"link {run.model_title} to the comparison"):
            MlflowClient().set_tag(run.run_id, COMPARISON_TAG, page)
            run.comparison_page = page
            if run.version_key and (version := version_of(run)).tags.get(run_tag(run.params["cof_test"])) == run.run_id:
                refresh(version, HistoryReader(run))
    except CofError as error:
        logger.warning(str(error))


def refresh(version: ModelVersion, reader: HistoryReader, *also: str) -> History:
    """Writes until the version's tags and description match its history, and returns that.

    The registry has no lock. But whoever writes last reads again afterwards, and then sees every earlier record.
    """
    client, name, number = MlflowClient(), version.name, version.version
    for _ in range(_MAX_REWRITES):
        version = client.get_model_version(name, number)
        history = reader.read(version, *also)
        tags_changed = _set_tags(version, headline_tags(history, reader, version.tags.get("cof_run_id")))
        wanted = description_with_tables(version.description or "", history, reader)
        if client.get_model_version(name, number).description != version.description:
            continue  # Reading the runs takes time, in which the owner may have typed.
        if wanted not in (None, version.description or ""):
            client.update_model_version(name, number, wanted)
        elif not tags_changed:
            if wanted is None:
                logger.warning(
                    f"The description of {name} v{number} leaves no room for the table in its {DESCRIPTION_LIMIT} "
                    "characters. The run is attached by its tags only."
                )
            return history
    raise CofError(f"The description of {name} v{number} keeps changing. Try again later.")


def _set_tags(version: ModelVersion, tags: Mapping[str, str | None]) -> bool | None:
    """Returns whether any tag had to change, or None if the registry keeps no tags. The value None deletes a tag."""
    client, fitted = MlflowClient(), {key: value and short_tag(value) for key, value in tags.items()}
    changed = {key: value for key, value in fitted.items() if version.tags.get(key) != value}
    for key, value in changed.items():
        if value is None:
            client.delete_model_version_tag(version.name, version.version, key)
            continue
        try:
            client.set_model_version_tag(version.name, version.version, key, value)
        except MlflowException:  # When two writers create one tag at once, the store refuses the second.
            client.set_model_version_tag(version.name, version.version, key, value)
        except NotImplementedError:
            return None
    return bool(changed)


def _copy_metrics_to_training_run(run: StoredRun, version: ModelVersion) -> None:
    """The registry's comparison page shows no other run's metrics."""
    if not version.run_id:
        logger.warning(f"No metrics were copied: {version.name} v{version.version} has no training run.")
        return
    test = run.params["cof_test"]
    suffix = "" if test == "default" else f"/{slug(test)}"
    with mlflow_errors("copy the metrics to the training run"):
        RunWriter(MlflowClient(), version.run_id).log_metrics(
            {key + suffix: run.metrics[key] for key in _HEADLINE if key in run.metrics}
        )
