"""Looks for the shortcuts that nobody has named, with a model or in the data alone."""

from pathlib import Path
from typing import Any, Unpack

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.log import logger
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options, values_by_test_key
from cof_mlflow.api.explain import ModelLike, TestLike, prepare, run_test
from cof_mlflow.api.explanation import Explanation
from cof_mlflow.api.options import ExplainOptions, ScanOptions
from cof_mlflow.config.overrides import resolve_test
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, has_own_subject, with_subject
from cof_mlflow.cues.conditions import DEFAULT
from cof_mlflow.datasets import DataLike
from cof_mlflow.engine.build import build_pipeline
from cof_mlflow.engine.fitting import fit_test
from cof_mlflow.engine.preflight import example_images
from cof_mlflow.engine.survey import survey_dataset
from cof_mlflow.report.concepts import save_examples
from cof_mlflow.tracking.concepts import SCAN
from cof_mlflow.tracking.kept_review import kept_review
from cof_mlflow.tracking.kept_subject import keep_subject, kept_subject
from cof_mlflow.tracking.log_results import log_start, log_survey, run_title
from cof_mlflow.tracking.models import ModelRef, no_model, resolve_model
from cof_mlflow.tracking.runs import tracked_run
from cof_mlflow.tracking.stored_run import StoredRun


@takes_options
def scan(model: ModelLike | None, data: DataLike, **options: Unpack[ScanOptions]) -> Explanation:
    """Learn what recurs in the images, test the model on that and on the looks of the whole picture, and log a run.

    A `test` adds to the built-in one. If `review` wrote it, its concepts are kept, and new data is searched for more.
    Without one, the scan starts from the registered model's last review. The subject is the one that is given, or
    else the one that is kept with the model, or else a guess.

    Args:
        model: As for `explain`. With neither it nor an `endpoint`, the scan says which cues give the class away.
        data: As for `explain`.

    Example:
        >>> run = cof.scan(None, "photos", segmenter="grid:1")
        >>> run.finding
        "'look-warmth' (a colour cast) gives the class 'horse' away: its images are warmer than the others ..."
    """
    reference = None if model is None or callable(model) else resolve_model(str(model))
    if options["test"] is None and not as_list(options["segmenter"]):
        test, notes = default_scan(reference)
    else:
        test, notes = _scan_test(options["test"]), {}
    stated = resolve_test(test, **values_by_test_key(ExplainOptions, options))
    shows_subject = options["subject"] is not None
    if not shows_subject and (notes or not stated.subject) and not has_own_subject(stated):
        test, notes = _with_kept_subject(test, notes, reference)
    for note in notes.values():
        logger.info(note)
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
    run = run_test(model, data, options, test, add_concepts=add_concepts, notes=notes, train=options["train"])
    if reference and reference.version and not options["no_attach"]:
        if shows_subject:
            keep_subject(run.run_id, reference.name)
        elif stated.subject and options["test"] is not None:
            _keep_subject_of_test(run, reference.name)
    return run


def _keep_subject_of_test(run: Explanation, model_name: str) -> None:
    """A test file may be older than the model's subject, so it never replaces that. Nor is its guess kept."""
    own, kept = run.test.subject, kept_subject(model_name)
    assert own is not None
    if kept is None and own.source not in ("guess", "confirmed guess"):
        keep_subject(run.run_id, model_name)
    elif kept and kept.subject.identity() != own.identity():
        logger.warning(
            f"This run used the subject in its test, and {model_name} keeps another. {kept.description} "
            "Only --subject or `cof subject` replaces that."
        )


def default_scan(model: ModelRef | None) -> tuple[ShortcutTest, dict[str, str]]:
    """The built-in test, which starts from the model's last review, and the summary's note on that."""
    review = kept_review(model.name) if model and model.version else None
    return (review.test, {"Review": review.description}) if review else (_scan_test(None), {})


def _with_kept_subject(
    test: ShortcutTest, notes: dict[str, str], model: ModelRef | None
) -> tuple[ShortcutTest, dict[str, str]]:
    if kept := kept_subject(model.name) if model and model.version else None:
        note = f"The subject is the one that is kept with the model. {kept.description}"
        return with_subject(test, kept.subject), notes | {"Subject": note}
    return test, notes


def _scan_test(given: TestLike) -> ShortcutTest:
    """The given test with concepts, and with all the looks and probes unless it names its own."""
    if given is None:
        return ShortcutTest(name=SCAN, segmenters="discover", looks="all", probes="all", conditions=DEFAULT)
    test = given if isinstance(given, ShortcutTest) else ShortcutTest.from_file(given)
    stated: dict[str, Any] = {key: getattr(test, key) for key in test.model_fields_set}
    if discover_of(test) is None:
        stated["segmenters"] = [*stated.get("segmenters", []), "discover"]
    return ShortcutTest(**{"name": SCAN, "looks": "all", "probes": "all", "conditions": DEFAULT} | stated)


@disk_errors()
def _scan_data(data: DataLike, options: ExplainOptions, test: ShortcutTest, add_concepts: bool) -> Explanation:
    if options["spark"] is not None:
        raise CofError("--spark shares out a model's work, and this scan has no --model. Use --limit for large data.")
    test, dataset, _ = prepare(data, options, test)
    example_images(dataset)
    model, files = no_model(dataset.name), ScratchFolder()
    with using_device(options["device"]), tracked_run(run_title(model, test), options["experiment"]) as run:
        run.try_artifact_store(test)
        test = fit_test(test, dataset, add_new=add_concepts)
        identity = log_start(run, model, dataset, test, "no model", private=options["no_samples"])
        survey = survey_dataset(dataset, test, build_pipeline(test).segmentation, Path(files.name))
        for warning in survey.warnings:
            logger.warning(warning)
        if not options["no_samples"]:
            save_examples(test, dataset, survey.folder)
        log_survey(run, identity, survey, private=options["no_samples"])
    return Explanation(StoredRun(run.run_id, files, test))
