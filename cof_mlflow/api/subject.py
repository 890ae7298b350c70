"""Lets a user show the subject by clicks, and keeps it with the registered model."""

import shlex
from pathlib import Path
from typing import Unpack

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError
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
from cof_mlflow.segmenters.discover.concept import decode_detectors, encode_detector
from cof_mlflow.segmenters.subject import is_subject_file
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
    if out and out.exists() and (out.is_dir() or not is_subject_file(out)):
        raise CofError(f"{out} exists and is no subject's file. Choose another --out.")
    run = _scan_of(reference, options)
    test = run.test if run else pin_models(default_scan(reference)[0])
    dataset = open_data_of_run(run, options["data"], "--data") if run else open_data(options["data"], test, reads=())
    kept = kept_subject(reference.name) if reference.version else None
    start = next((one for one in (kept and kept.subject, test.subject) if one and one.detector), None)
    with using_device(options["device"]):
        if start is None:
            blank = Discover.model_validate({"name": "discover"} | backbone_of(test))
            test = ShortcutTest(name=SCAN, segmenters=blank, seed=test.seed)
        test = fit_test(test, dataset)
        start, kind = start or test.subject, discover_of(test)
        assert start is not None and start.detector is not None
        sample = distinct_sample(dataset, kind.sample if kind else _SAMPLE, test.seed)[:_SAMPLE]
        items, features = read_features(Backbone(start.backbone, start.revision), sample, "Reading the images")
    concepts = kind.concepts if kind and kind.backbone == start.backbone else []
    editor = SubjectEditor(items, features, decode_detectors([start.detector])[:, 0], concepts)
    clicks, shown = ask_for_clicks(editor, reference.name, options["port"]), start.confirmed()
    if clicks:
        shown = start.model_copy(update={"source": "clicks", "detector": encode_detector(editor.detector(clicks))})
    if out:
        with atomically(out) as draft:
            draft.write_text(shown.as_file(), encoding="utf-8")
        logger.info(f"Wrote {out}. Give it to a scan as --subject.")
    if reference.version is None:
        return
    if run and run.test.subject and run.test.subject.identity() == shown.identity() and has_guessed_subject(run.test):
        review(Explanation(run), expect=SUBJECT)
        logger.info(f"Next: cof gate {shlex.quote(reference.uri)} --no-shortcuts")
    else:
        log_subject(shown, reference, run.info.experiment_id if run else None)
        logger.info(f"Next: cof scan --model {shlex.quote(reference.uri)} --data {shlex.quote(dataset.location)}")


def _scan_of(model: ModelRef, options: SubjectOptions) -> StoredRun | None:
    """The version's scan. With `data`, it need not have one."""
    try:
        return open_own_run(model.uri, options["name"] or SCAN)
    except CofError as error:
        if options["data"] is None:
            raise CofError(f"{model.title} has no scan whose images could be shown. Give --data. ({error})") from error
        return None
