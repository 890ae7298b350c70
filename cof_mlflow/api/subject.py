"""Lets a user show the subject by clicks, and keeps it with the registered model."""

import shlex
import tempfile
from pathlib import Path
from typing import Unpack

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, describe
from cof_mlflow._util.files import atomically, disk_errors
from cof_mlflow._util.log import logger
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_own_run
from cof_mlflow.api.options import SubjectOptions
from cof_mlflow.api.review import review
from cof_mlflow.api.scan import default_scan
from cof_mlflow.config.overrides import pin_models
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, has_guessed_subject
from cof_mlflow.core.segment import SUBJECT
from cof_mlflow.engine.fitting import backbone_of, distinct_sample, fit_test, read_features
from cof_mlflow.report.subject_editor import SubjectEditor
from cof_mlflow.report.subject_page import ask_for_clicks
from cof_mlflow.segmenters.discover import Discover
from cof_mlflow.segmenters.discover.backbone import Backbone
from cof_mlflow.segmenters.discover.concept import encode_detector
from cof_mlflow.segmenters.subject import Subject, is_subject_file
from cof_mlflow.tracking.concepts import SCAN
from cof_mlflow.tracking.data import open_data, open_data_of_run
from cof_mlflow.tracking.kept_subject import kept_subject, log_subject
from cof_mlflow.tracking.models import ModelRef, resolve_model
from cof_mlflow.tracking.stored_run import StoredRun

_SAMPLE = 200


@takes_options
@disk_errors()
def subject(model: str, **options: Unpack[SubjectOptions]) -> None:
    """Open a local page on which you confirm or correct the subject, and wait until you save it there.

    Later scans of any version of the model use it, and so does `repair`.

    Args:
        model: A registered version, as `models:/NAME/3`.

    Example:
        >>> cof.subject("models:/animals/1", data="photos", out="subject.json")  # doctest: +SKIP
    """
    reference, out = resolve_model(model), Path(options["out"]).expanduser() if options["out"] else None
    if reference.version is None and not out:
        raise CofError(f"{model} is no registry version, so its subject cannot be kept. Give --out FILE.")
    if out:
        _check_out(out)
    run = _scan_of(reference, options)
    test = run.test if run else pin_models(default_scan(reference)[0])
    dataset = open_data_of_run(run, options["data"], "--data") if run else open_data(options["data"], test, reads=())
    kept = kept_subject(reference.name) if reference.version else None
    known = [one for one in (kept and kept.subject, test.subject) if one]
    start = next((one for one in known if one.detector), None)
    with using_device(options["device"]):
        if start is None:
            blank = Discover.model_validate({"name": "discover"} | backbone_of(test))
            test = ShortcutTest(name=SCAN, segmenters=blank, seed=test.seed)
        test = fit_test(test, dataset)
        start, kind = start or test.subject, discover_of(test)
        assert start is not None
        start = start.without_lost_masks()
        sample = distinct_sample(dataset, kind.sample if kind else _SAMPLE, test.seed)[:_SAMPLE]
        items, features = read_features(Backbone(start.backbone, start.revision), sample, "Reading the images")
    concepts = kind.concepts if kind and kind.backbone == start.backbone else []
    editor, notice = SubjectEditor(items, features, start, concepts), _notice(known[0] if known else start)
    if notice:
        logger.info(notice)
    clicks, shown = ask_for_clicks(editor, reference.name, notice, options["port"]), start.confirmed()
    if clicks:
        shown = start.model_copy(update={"source": "clicks", "detector": encode_detector(editor.detector(clicks))})
    try:
        if reference.version is not None:
            _keep(shown, kept.subject if kept else None, reference, run, dataset.location)
    finally:  # If either the registry or the disk fails, the other still has the clicks.
        if out:
            _write(shown, out)


def _check_out(out: Path) -> None:
    try:
        if out.exists() and (out.is_dir() or not is_subject_file(out)):
            raise CofError(f"{out} exists and is no subject's file. Choose another --out.")
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise CofError(f"Cannot write {out} ({describe(error)}). Choose another --out.") from error


def _write(shown: Subject, out: Path) -> None:
    try:
        with atomically(out) as draft:
            draft.write_text(shown.as_file(), encoding="utf-8")
    except OSError as error:
        raise CofError(f"Cannot write {out} ({describe(error)}).") from error
    logger.info(f"Wrote {out}. A scan takes it as --subject.")


def _notice(current: Subject) -> str:
    """What the user should know about the subject that the model has, before clicking."""
    if not current.detector:
        now = "the whole picture (--subject all)" if current.source == "all" else "your masks of all the images"
        return f"The subject is now {now}. The page cannot start from that, and saving replaces it."
    if current.masks or current.path:
        return "A blue outline is a mask that you gave. Scans use it as it is, and clicks change only the others."
    return ""


def _keep(shown: Subject, kept: Subject | None, model: ModelRef, run: StoredRun | None, data: str) -> None:
    guess = run.test.subject if run and has_guessed_subject(run.test) else None
    confirms = guess is not None and guess.identity() == shown.identity()
    if not confirms or (kept and kept.source != "confirmed guess"):  # A review keeps it too, but not over a shown one.
        log_subject(shown, model, run.info.experiment_id if run else None)
    if run and confirms:
        review(Explanation(run), expect=SUBJECT)
        logger.info(f"Next: cof gate {shlex.quote(model.uri)} --no-shortcuts")
    else:
        logger.info(f"Next: cof scan --model {shlex.quote(model.uri)} --data {shlex.quote(data)}")


def _scan_of(model: ModelRef, options: SubjectOptions) -> StoredRun | None:
    """The version's scan. With `data`, it need not have one."""
    try:
        return open_own_run(model.uri, options["name"] or SCAN)
    except CofError as error:
        if options["data"] is None:
            raise CofError(f"{model.title} has no scan whose images could be shown. Give --data. ({error})") from error
        return None
