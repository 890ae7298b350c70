"""The main job: explain one model with one test, and log the result."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from cof_mlflow.classifiers.engine import ENGINES
from cof_mlflow.core.clock import Clock
from cof_mlflow.core.device import using_device
from cof_mlflow.core.errors import CofError, check_positive, suggest
from cof_mlflow.core.hashing import path_digest
from cof_mlflow.core.notices import logger
from cof_mlflow.core.shortcut_test import ShortcutTest
from cof_mlflow.core.storage import disk_errors
from cof_mlflow.datasets import DataLike
from cof_mlflow.edits.editor import Editor
from cof_mlflow.execution.blueprint import Blueprint
from cof_mlflow.execution.cache import Cache
from cof_mlflow.execution.job_key import job_key
from cof_mlflow.execution.saved import SavedWork
from cof_mlflow.execution.shards import explain_dataset
from cof_mlflow.execution.spark import SparkWorkers, spark_context
from cof_mlflow.execution.tasks import InProcess
from cof_mlflow.scap.explainer import Explainer
from cof_mlflow.segmenters.pipeline import Segmentation
from cof_mlflow.tracking.data import open_data
from cof_mlflow.tracking.models import download_model, function_model, resolve_model
from cof_mlflow.tracking.runs import tracked_run
from cof_mlflow.tracking.stored import StoredRun
from cof_mlflow.workflows.attach import attach_new_run
from cof_mlflow.workflows.explanation import Explanation
from cof_mlflow.workflows.record import Job, record_result, record_speed, record_start
from cof_mlflow.workflows.settings import KindLike, pin_models, resolve_test
from cof_mlflow.workflows.setup import class_caveats, example_images, true_class_ids


@disk_errors()
def explain(
    model: str | PathLike[str] | Callable[..., Any],
    data: DataLike,
    *,
    true_classes: Iterable[object] | None = None,
    test: ShortcutTest | str | PathLike[str] | None = None,
    segmenter: KindLike | Sequence[KindLike] = (),
    edit: KindLike | Sequence[KindLike] = (),
    expect: str | Sequence[str] | Mapping[str, Sequence[str]] = (),
    search: str | Sequence[str] = (),
    preprocess: Literal["raw", "unit", "imagenet"] | None = None,
    size: str | int | tuple[int, int] | None = None,
    classes: str | PathLike[str] | Sequence[str] | None = None,
    limit: int | None = None,
    seed: int | None = None,
    batch_size: int | None = None,
    device: str = "auto",
    engine: Literal["auto", "onnx", "original"] = "auto",
    spark: Any = None,
    experiment: str | None = None,
    no_controls: bool = False,
    no_samples: bool = False,
    no_attach: bool = False,
    copy_metrics: bool = False,
) -> Explanation:
    """Edit each labelled segment of each image, record which edits change the prediction, and log a run.

    Args:
        model: `models:/NAME/3`, `models:/NAME@ALIAS`, `models:/m-ID`, `runs:/…`, a saved model's folder, or a function
            `f(images) -> scores or labels` of uint8 RGB pictures.
        data: A folder of images, flat or with class subfolders; a CSV or Parquet manifest; one image; an MLflow
            artifact URI of any of those; a data frame like a manifest; or uint8 arrays or PIL images.
        true_classes: For a list or an array of images, each one's class.
        test: A test, or the path of a test file. The next options each replace the test's whole value.
        segmenter: `KIND:ARG` texts, mappings as in the test file, or functions `f(image) -> [Segment]`.
        edit: Likewise; a function is `f(image, segment) -> image`.
        expect: The labels that the model is supposed to rely on, for all classes or by class.
        search: Beyond `single`: `labels` edits all segments of a label together, `sets` finds a small set that flips.
        preprocess: The pixel values that the model takes: 0-255, 0-1, or 0-1 normalised as for ImageNet.
        size: The model's input size, as `"HxW"`, `(height, width)` or one number.
        classes: The class names in id order, a file of them, or `"folders"` for the sorted folder names.
        limit: Explain a seeded sample of this many images, drawn across the classes.
        seed: Seeds the sample and every random edit.
        batch_size: Pictures in each call of the model. It changes no result.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`, for the classifier, the segmenters and diffusion.
        engine: Whether a torch model on the CPU is converted for ONNX Runtime: where that pays, always, or never.
        spark: A Spark master or a `SparkSession`, whose workers then do the editing and classifying.
        experiment: The MLflow experiment, created if need be. By default the active one.
        no_controls: Skip the transplants and moved masks, and with them the verdicts.
        no_samples: Keep all pixels out of the artifacts, for private data.
        no_attach: Leave the registry version as it is.
        copy_metrics: When attaching, also log the headline metrics to the version's training run.

    Raises:
        CofError: For bad input, as early as it can be seen.
    """
    check_positive(limit=limit, batch_size=batch_size)
    if engine not in ENGINES:
        raise CofError(f"--engine cannot be '{engine}'. {suggest(engine, ENGINES)}")
    if no_attach and copy_metrics:
        raise CofError("--copy-metrics is a part of attaching, so it cannot go with --no-attach.")
    test = resolve_test(
        test,
        segmenters=segmenter,
        edits=edit,
        expect=expect,
        search=search,
        seed=seed,
        controls=False if no_controls else None,
        preprocess=preprocess,
        size=size,
        classes=classes,
    )
    everything = open_data(data, true_classes)
    dataset = everything.sample(limit, test.seed)
    examples = example_images(dataset)
    reference = function_model(model) if callable(model) else resolve_model(str(model))
    test, cache = pin_models(test), Cache()
    segmentation, editor = Segmentation(test, cache.segmenter), Editor(test, cache.edit)
    segmentation.check([item.image_id for item in everything.items])

    files, clock = tempfile.TemporaryDirectory(prefix="cof-"), Clock()
    with ExitStack() as stack:
        stack.enter_context(using_device(device))
        cluster = None if spark is None else stack.enter_context(spark_context(spark))
        with clock("load"):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cof-model-")))
            source = model if callable(model) else download_model(reference, scratch)
            blueprint = Blueprint(
                model=source,
                uri=reference.uri,
                digest=path_digest(source) if isinstance(source, Path) else None,
                options=test.classifier,
                examples=examples,
                data_classes=dataset.classes,
                images=len(dataset.items),
                batch_size=batch_size,
                engine=engine,
            )
            classifier = blueprint.load()
        logger.info(f"{reference.title} ({reference.uri}): {classifier.recipe}")
        warnings = class_caveats(classifier, dataset, test)
        for warning in warnings:
            logger.warning(warning)

        explainer = Explainer(test, classifier, segmentation, editor, true_class_ids(classifier, dataset))
        if explainer.target:
            logger.info(f"Sets are searched toward '{explainer.target.name}'.")
        job = Job(reference, dataset, test, explainer, warnings, no_samples, Path(files.name))
        saved = SavedWork(job_key(explainer, blueprint.digest))
        with tracked_run(job.title, experiment) as run, saved.attempt(run.run_id, run.close_dead_run), disk_errors():
            record_start(run, job)
            workers = InProcess(explainer) if cluster is None else SparkWorkers(cluster, blueprint, explainer)
            with closing(workers):
                clock.seconds |= explain_dataset(explainer, dataset, job.folder, saved, workers)
            with clock("report"):
                record_result(run, job)
            record_speed(run, classifier.engine + ", through Spark" * (cluster is not None), clock.seconds)
        saved.discard()

    stored = StoredRun(run.run_id, files)
    if reference.version is None:
        logger.info(f"Not attached: {reference.uri} is not a registry version.")
    elif not no_attach:
        attach_new_run(stored, is_trial=limit is not None, copy_metrics=copy_metrics)
    return Explanation(stored, test)
