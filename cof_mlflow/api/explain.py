"""The main job: explain one model with one test, and log the result."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, check_positive, suggest_name
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.hashing import digest, path_digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import StageTimer
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.api.declaring import takes_options, values_by_test_key
from cof_mlflow.api.explanation import Explanation
from cof_mlflow.api.options import ExplainOptions
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.engine import ENGINES
from cof_mlflow.classifiers.loading import MODEL_ENVIRONMENTS, ClassifierSpec, planned_pictures
from cof_mlflow.classifiers.tensor_preprocessor import ScalingNotStated
from cof_mlflow.config.overrides import pin_models, resolve_test, without_paths_in_names
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.engine.build import Pipeline, build_pipeline
from cof_mlflow.engine.class_order import check_class_order
from cof_mlflow.engine.compute import compute_results
from cof_mlflow.engine.conditions import check_conditions
from cof_mlflow.engine.fitting import fit_test, with_marks, with_training_sample
from cof_mlflow.engine.preflight import class_warnings, example_images, target_class
from cof_mlflow.engine.recipe_check import check_recipe, suggest_recipe
from cof_mlflow.engine.resume import SavedWork, job_key
from cof_mlflow.engine.served import check_served
from cof_mlflow.engine.spark import SparkWorkers, hash_on_workers, spark_context
from cof_mlflow.engine.subject_from_masks import fit_subject
from cof_mlflow.engine.tasks import InProcess
from cof_mlflow.evidence.verdict import CONCERNS
from cof_mlflow.report.artifacts import draw_pictures
from cof_mlflow.tracking.concepts import with_stored_concepts
from cof_mlflow.tracking.data import open_data
from cof_mlflow.tracking.earlier_versions import earlier_marks
from cof_mlflow.tracking.history import join_history
from cof_mlflow.tracking.kept_recipe import with_kept_recipe
from cof_mlflow.tracking.kept_review import with_kept_allowances
from cof_mlflow.tracking.log_results import log_results, log_speed, log_start, run_title
from cof_mlflow.tracking.models import (
    ModelRef,
    download_description,
    download_model,
    experiment_of,
    function_model,
    resolve_model,
    served_model,
)
from cof_mlflow.tracking.registry import attach_new_run
from cof_mlflow.tracking.runs import has_chosen_experiment, tracked_run
from cof_mlflow.tracking.stored_run import SERVED_PARAM, StoredRun
from cof_mlflow.tracking.versions import key_of_run

ModelLike: TypeAlias = str | PathLike[str] | Callable[..., Any]
TestLike: TypeAlias = ShortcutTest | str | PathLike[str] | None
_SERVER_TRIAL_IMAGES = 16


@takes_options
def explain(model: ModelLike | None, data: DataLike, **options: Unpack[ExplainOptions]) -> Explanation:
    """Edit each labelled segment of each image, record which edits change the prediction, and log a run.

    Beyond what the flags take, `test` may be a `ShortcutTest`, `spark` a `SparkSession`, and `expect` a mapping from
    classes to labels. A segmenter may be a mapping as in the test file or a function `f(image) -> [Segment]`, and
    an edit a mapping or a function `f(image, segment) -> image`.

    Args:
        model: `models:/NAME/3`, `models:/NAME@ALIAS`, `models:/m-ID`, `runs:/…`, a saved model's folder, or a function
            `f(images) -> scores or labels` of uint8 RGB pictures. With an `endpoint` it may be None.
        data: A folder of images, flat or with class subfolders; a CSV or Parquet manifest; one image; an MLflow
            artifact URI of any of those; a data frame like a manifest; or uint8 arrays or PIL images.

    Raises:
        CofError: For bad input, as early as it can be seen.

    Example:
        >>> run = cof.explain("models:/animals/1", "photos", segmenter="grid:2", edit="fill:grey", no_attach=True)
        >>> run.metrics["cof_counterfactual_rate"]
        0.5
    """
    return run_test(model, data, options, options["test"])


def prepare(data: DataLike, options: ExplainOptions, test: TestLike) -> tuple[ShortcutTest, Dataset, Pipeline]:
    """The test with the flags applied and its models pinned, and the images. It fails early on what cannot work."""
    _check_options(options)
    controls = False if options["no_controls"] else None
    test = resolve_test(test, controls=controls, **values_by_test_key(ExplainOptions, options))
    test = without_paths_in_names(test) if options["no_samples"] else test
    all_images = open_data(data, test, options["true_classes"])
    all_images = all_images.without_folders_in_ids() if options["no_samples"] else all_images
    test = pin_models(with_stored_concepts(test))
    with using_device(options["device"]):
        test = fit_subject(test, all_images)
    check_conditions(test, all_images)
    pipeline = build_pipeline(test)
    pipeline.segmentation.check([item.image_id for item in all_images.items])
    return test, all_images.sample(options["limit"], test.seed), pipeline


@disk_errors()
def run_test(
    model: ModelLike | None,
    data: DataLike,
    options: ExplainOptions,
    test: TestLike,
    *,
    add_concepts: bool = False,
    notes: dict[str, str] | None = None,
    train: DataLike | None = None,
) -> Explanation:
    """What `explain` and `scan` share. With `add_concepts`, a test that has concepts is searched for new ones too."""
    _check_model(model, options)
    test, dataset, pipeline = prepare(data, options, test)
    examples = example_images(dataset)
    if train is not None:
        training = open_data(train, test, reads=["unit"])
        training = training.without_folders_in_ids() if options["no_samples"] else training
        dataset = with_training_sample(dataset, training, test)
    model_ref = model_reference(model, options["endpoint"])

    files, timer = ScratchFolder(), StageTimer()
    with ExitStack() as stack:
        stack.enter_context(using_device(options["device"]))
        cluster = None if options["spark"] is None else stack.enter_context(spark_context(options["spark"]))
        if cluster is not None:
            hash_on_workers(cluster, dataset, examples)
        with timer("load"):
            scratch = Path(stack.enter_context(ScratchFolder()))
            spec = classifier_spec(model, model_ref, test, dataset, examples, options, scratch)
            for warning in spec.version_warnings:  # They come first, since they may explain a failure to load.
                logger.warning(warning)
            spec = with_kept_recipe(spec, model_ref)
            spec, classifier, is_verified = _load_and_verify(spec, model_ref, dataset, scratch)
        kept_names = {"classes": classifier.settings.classes} if spec.fallback_classes else {}
        test = test.model_copy(update={"classifier": spec.settings.model_copy(update=kept_names)})
        logger.info(f"{model_ref.title} ({model_ref.uri}): {classifier.recipe}")
        for warning in (name_warnings := class_warnings(classifier, dataset, test)):
            logger.warning(warning)
        check_class_order(classifier, dataset)
        check_recipe(classifier, dataset)
        if target := target_class(classifier, test):
            logger.info(f"Sets are searched toward '{target.name}'.")
        workers = InProcess if cluster is None else partial(SparkWorkers, cluster, spec)
        test = with_kept_allowances(test, model_ref.name) if model_ref.version else test
        home = None if has_chosen_experiment() else experiment_of(model_ref)
        with tracked_run(run_title(model_ref, test), options["experiment"], home) as run, disk_errors():
            run.try_artifact_store(test)
            if discover_of(test):
                with timer("concepts"):
                    test = fit_test(test, dataset, add_new=add_concepts)
                if add_concepts and model_ref.version:
                    test = with_marks(test, earlier_marks(model_ref.name, int(model_ref.version)))
                pipeline = build_pipeline(test)
            saved = SavedWork(job_key(classifier, dataset, test, spec.digest))
            if is_verified is not None:
                run.log_params({SERVED_PARAM: "verified" if is_verified else "unverified"})
            identity = log_start(run, model_ref, dataset, test, classifier.recipe, private=options["no_samples"])
            key = None if options["no_attach"] else key_of_run(identity.params)
            join_history(run, key)
            results = compute_results(
                classifier, dataset, test, Path(files.name), pipeline=pipeline, saved=saved, start_workers=workers
            )
            results = replace(results, warnings=[*spec.version_warnings, *name_warnings, *results.warnings])
            join_history(run, key, len(results.verdicts.named(*CONCERNS)))
            results.notes.update(notes or {})
            timer.seconds |= results.seconds
            with timer("report"):
                pictures = None if options["no_samples"] else partial(draw_pictures, dataset, pipeline.editor)
                log_results(run, identity, results, model_ref.model_id, pictures)
            log_speed(run, classifier.engine + ", through Spark" * (cluster is not None), timer.seconds)
    saved.discard()

    stored = StoredRun(run.run_id, files, test)
    if model_ref.version is None:
        logger.info(f"Not attached: {model_ref.uri} is not a registry version.")
    elif not options["no_attach"]:
        attach_new_run(stored, is_trial=options["limit"] is not None, copy_metrics=options["copy_metrics"])
    return Explanation(stored)


def _load_and_verify(
    spec: ClassifierSpec, model: ModelRef, dataset: Dataset, scratch: Path
) -> tuple[ClassifierSpec, Classifier, bool | None]:
    """Last comes whether a server was shown to run the model, or None if no server stands in for a named model."""
    try:
        classifier = spec.load()
    except ScalingNotStated as error:
        suggest_recipe(error, dataset)
    if spec.endpoint is None or spec.model is None:
        return spec, classifier, None
    try:
        folder = download_model(model, Path(tempfile.mkdtemp(dir=scratch)))
        local = replace(spec, model=folder, endpoint=None, engine="original").load()
    except CofError as error:
        logger.warning(f"Nothing shows that the server runs {model.uri}, so this run cannot move an alias. {error}")
        return spec, classifier, False
    if local.model.interpolation != classifier.model.interpolation:
        spec = replace(spec, served_interpolation=local.model.interpolation)
        classifier = spec.load()
    check_served(classifier, local, example_images(dataset, _SERVER_TRIAL_IMAGES), model.uri)
    return spec, classifier, True


def _check_model(model: ModelLike | None, options: ExplainOptions) -> None:
    endpoint, environment = options["endpoint"], options["model_env"]
    if environment not in MODEL_ENVIRONMENTS:
        raise CofError(f"--model-env cannot be '{environment}'. {suggest_name(environment, MODEL_ENVIRONMENTS)}")
    if model is None and endpoint is None:
        raise CofError("Give the model to test: --model URI, or --endpoint URL for one that is served.")
    if endpoint is not None and environment != "local":
        raise CofError("A served model runs in its server's environment, so --model-env cannot go with --endpoint.")
    if callable(model) and (endpoint is not None or environment != "local"):
        raise CofError("A function runs in this process, so it takes neither `endpoint` nor `model_env`.")


def model_reference(model: ModelLike | None, endpoint: str | None) -> ModelRef:
    if model is None:
        return served_model(str(endpoint))
    return function_model(model) if callable(model) else resolve_model(str(model))


def classifier_spec(
    model: ModelLike | None,
    reference: ModelRef,
    test: ShortcutTest,
    dataset: Dataset,
    examples: list[DatasetImage],
    options: ExplainOptions,
    scratch: Path,
) -> ClassifierSpec:
    """How to load the model. Its files are downloaded to `scratch`, which must outlive the result."""
    source, model_digest = _fetch(model, reference, options["endpoint"], scratch)
    return ClassifierSpec(
        model=source,
        uri=reference.uri,
        digest=model_digest,
        settings=test.classifier,
        examples=examples,
        data_classes=dataset.classes,
        pictures=planned_pictures(len(dataset.items), test.controls),
        batch_size=options["batch_size"],
        engine=options["engine"],
        environment=options["model_env"],
        endpoint=options["endpoint"],
    )


def _fetch(
    model: ModelLike | None, reference: ModelRef, endpoint: str | None, scratch: Path
) -> tuple[Path | Callable[..., Any] | None, str | None]:
    """The `model` and the `digest` of a `ClassifierSpec`."""
    if callable(model):
        return model, None
    if endpoint is not None:
        return None if model is None else download_description(reference, scratch), digest(reference.uri, endpoint)
    folder = download_model(reference, scratch)
    return folder, path_digest(folder)


def _check_options(options: ExplainOptions) -> None:
    check_positive(limit=options["limit"], batch_size=options["batch_size"])
    if options["engine"] not in ENGINES:
        raise CofError(f"--engine cannot be '{options['engine']}'. {suggest_name(options['engine'], ENGINES)}")
    if options["no_attach"] and options["copy_metrics"]:
        raise CofError("--copy-metrics is a part of attaching, so it cannot go with --no-attach.")
