"""Looks for the shortcuts that nobody has named, with a model or in the data alone."""

import tempfile
from pathlib import Path
from typing import Any, Unpack

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explain import ModelLike, TestLike, prepare, run_test
from cof_mlflow.api.explanation import Explanation
from cof_mlflow.api.options import ExplainOptions, ScanOptions
from cof_mlflow.config.overrides import resolve_test
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of
from cof_mlflow.datasets import DataLike
from cof_mlflow.execution.preflight import example_images
from cof_mlflow.execution.survey import survey_dataset
from cof_mlflow.pipeline.build import build_pipeline
from cof_mlflow.pipeline.fitting import fit_concepts
from cof_mlflow.report.concepts import save_examples
from cof_mlflow.tracking.concepts import SCAN
from cof_mlflow.tracking.kept_review import KeptReview, kept_review
from cof_mlflow.tracking.log_results import log_start, log_survey, run_title
from cof_mlflow.tracking.models import no_model, resolve_model
from cof_mlflow.tracking.runs import tracked_run
from cof_mlflow.tracking.stored_run import StoredRun


@takes_options
def scan(model: ModelLike | None, data: DataLike, **options: Unpack[ScanOptions]) -> Explanation:
    """Learn what recurs in the images, test the model on that and on the looks of the whole picture, and log a run.

    A `test` adds to the built-in one. If `review` wrote it, its concepts are kept, and new data is searched for more.
    Without one, the scan starts from the registered model's last review.

    Args:
        model: As for `explain`. With neither it nor an `endpoint`, the scan says which cues give the class away.
        data: As for `explain`.

    Example:
        >>> run = cof.scan(None, "photos", segmenter="grid:1")
        >>> run.finding
        "'look-warmth' (a colour cast) gives the class 'horse' away: its images are warmer than the others ..."
    """
    review = None if options["test"] is not None or as_list(options["segmenter"]) else _review_of(model)
    test = review.test if review else _scan_test(options["test"])
    if review:
        logger.info(review.description)
    probes = as_list(options["probe"])
    if probes and all(Path(probe).expanduser().is_file() for probe in probes):  # Pictures alone are added.
        probes = [*test.probes, *probes]
    test = resolve_test(test, vocabulary=options["vocabulary"], probes=probes)
    flagged = discover_of(resolve_test(test, segmenters=options["segmenter"]))
    add_concepts = not (flagged and flagged.run)  # `discover:RUN` asks for just that run's concepts.
    if model is None and options["endpoint"] is None:
        if options["train"] is not None or as_list(options["probe"]):
            raise CofError("--train and --probe test a model. To scan the training images alone, give them as --data.")
        return _scan_data(data, options, test, add_concepts)
    notes = {"Review": review.description} if review else {}
    return run_test(model, data, options, test, add_concepts=add_concepts, notes=notes, train=options["train"])


def _review_of(model: ModelLike | None) -> KeptReview | None:
    reference = None if model is None or callable(model) else resolve_model(str(model))
    return kept_review(reference.name) if reference and reference.version else None


def _scan_test(given: TestLike) -> ShortcutTest:
    """The given test with concepts, and with all the looks and probes unless it names its own."""
    if given is None:
        return ShortcutTest(name=SCAN, segmenters="discover", looks="all", probes="all")
    test = given if isinstance(given, ShortcutTest) else ShortcutTest.from_file(given)
    stated: dict[str, Any] = {key: getattr(test, key) for key in test.model_fields_set}
    if discover_of(test) is None:
        stated["segmenters"] = [*stated.get("segmenters", []), "discover"]
    return ShortcutTest(**{"name": SCAN, "looks": "all", "probes": "all"} | stated)


@disk_errors()
def _scan_data(data: DataLike, options: ExplainOptions, test: ShortcutTest, add_concepts: bool) -> Explanation:
    if options["spark"] is not None:
        raise CofError("--spark shares out a model's work, and this scan has no --model. Use --limit for large data.")
    test, dataset, _ = prepare(data, options, test)
    example_images(dataset)
    model, files = no_model(dataset.name), tempfile.TemporaryDirectory(prefix="cof-")
    with using_device(options["device"]), tracked_run(run_title(model, test), options["experiment"]) as run:
        run.try_artifact_store(test)
        test = fit_concepts(test, dataset, add_new=add_concepts)
        identity = log_start(run, model, dataset, test, "no model")
        survey = survey_dataset(dataset, test, build_pipeline(test).segmentation, Path(files.name))
        for warning in survey.warnings:
            logger.warning(warning)
        if not options["no_samples"]:
            save_examples(test, dataset, survey.folder)
        log_survey(run, identity, survey, private=options["no_samples"])
    return Explanation(StoredRun(run.run_id, files, test))
