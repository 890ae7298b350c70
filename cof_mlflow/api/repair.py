"""From a finding to a fixed, registered and tested version."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

import pandas as pd

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, check_positive, format_names
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.hashing import path_digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.balancer import check_cues, check_training_data, make_balancer, without_overlap
from cof_mlflow.api.compare import Comparison, compare
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explain import explain
from cof_mlflow.api.explanation import Explanation, open_own_run, open_run
from cof_mlflow.api.options import RepairOptions
from cof_mlflow.api.scan import scan
from cof_mlflow.classifiers.loading import ClassifierSpec
from cof_mlflow.config.shortcut_test import all_kinds, has_guessed_subject, with_subject
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.build import build_pipeline, refuse_lost_functions
from cof_mlflow.engine.compute import RunResults, compute_results
from cof_mlflow.engine.fitting import with_training_sample
from cof_mlflow.engine.preflight import class_warnings, example_images, true_class_ids
from cof_mlflow.evidence.verdict import CONCERNS, FINDINGS
from cof_mlflow.gating.evidence import check_predictions
from cof_mlflow.repairing.cues import (
    repairable,
    still_swaying,
    suspected_marks_and_looks,
    with_backgrounds_joined,
    with_marks_behind_probes,
)
from cof_mlflow.repairing.data import check_classes_match, check_pixels_differ, training_sample
from cof_mlflow.repairing.frameworks import check_trainable, open_trainer
from cof_mlflow.repairing.pictures import Pictures
from cof_mlflow.repairing.stages import Fitted, balanced_accuracy, fit
from cof_mlflow.report.artifacts import draw_pictures
from cof_mlflow.report.gate_text import describe_reason
from cof_mlflow.report.repair_text import MEASURES, describe_changes, describe_test
from cof_mlflow.report.wording import quoted
from cof_mlflow.tracking.data import open_data, reopen_data
from cof_mlflow.tracking.history import join_history
from cof_mlflow.tracking.kept_subject import kept_subject
from cof_mlflow.tracking.log_results import log_results, log_start, run_title
from cof_mlflow.tracking.models import ModelRef, download_model, resolve_model
from cof_mlflow.tracking.new_version import register_repaired
from cof_mlflow.tracking.registry import attach_new_run, version_of
from cof_mlflow.tracking.runs import tracked_run
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.versions import key_of_run

_MAX_BALANCED_LOSS = 0.05  # In accuracy on balanced pictures, where the shortcut was no use to the old model.


@dataclass(frozen=True, eq=False)
class Repair:
    """What `repair` returns.

    Attributes:
        model_uri: The new version, as `models:/NAME/N`.
        explanation: The run's test, made on the new version with the run's held-out images.
        comparison: The old version against the new.
        run_id: The run that trained it.
        table: For each repaired `label`, on training images that were set aside: its `sway`, and the accuracy
            `with_cue`, `without_cue` and in the `worst_class`. Their columns end in `_before` and `_after`.
        summary: What changed, in a few lines.
    """

    model_uri: str
    explanation: Explanation
    comparison: Comparison
    run_id: str
    table: pd.DataFrame
    summary: str

    def __str__(self) -> str:
        return self.summary


class RepairFailed(CofError):
    """The training ran, and its model was not good enough to register."""


class _Round(NamedTuple):
    cues: list[str]
    fitted: Fitted
    images_aside: int
    folder: Path  # Of the model.
    results: RunResults  # On the held-out images.
    files: tempfile.TemporaryDirectory[str]  # It holds their tables.

    @property
    def table(self) -> pd.DataFrame:
        before, after = (table[list(MEASURES)] for table in (self.fitted.before, self.fitted.after))
        return before.add_suffix("_before").join(after.add_suffix("_after")).rename_axis("label").reset_index()


@takes_options
@disk_errors()
def repair(run: str | Explanation, data: DataLike, **options: Unpack[RepairOptions]) -> Repair:
    """Train the run's model until its shortcuts no longer sway it, test it, and register it as a new version.

    It moves no alias, and never changes the old version.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`. Its model must be PyTorch, transformers or Keras.
        data: The training images with their classes, in any form that `explain` takes. None may be one of the run's.

    Raises:
        CofError: For bad input, and if the repair failed. Then nothing is registered.

    Example:
        >>> fixed = cof.repair("models:/network/1", "train")
        >>> fixed.model_uri, fixed.explanation.findings.empty
        ('models:/network/2', True)
    """
    check_positive(rounds=options["rounds"])
    if not 0 <= (loss := options["max_accuracy_loss"]) <= 1:
        raise CofError(f"--max-accuracy-loss {loss:g} is out of range. It runs from 0 to 1: write 20 points as 0.2.")
    stored = open_own_run(run, options["name"])
    parent = version_of(stored)
    old = resolve_model(f"models:/{parent.name}/{parent.version}")
    with tempfile.TemporaryDirectory(prefix="cof-repair-") as scratch, using_device(options["device"]):
        (Path(scratch) / "old").mkdir()
        check_trainable(source := download_model(old, Path(scratch, "old")))
        refuse_lost_functions(all_kinds(stored.test), stored.lost_functions)
        held_out = reopen_data(stored, options["held_out"])
        stored = _with_kept_subject(stored, old, held_out, data, options)
        cues = _first_cues(stored, [str(label) for label in as_list(options["label"])])
        training = open_data(data, stored.test, options["true_classes"], reads=["unit"])
        check_training_data(training)
        training = training_sample(training, held_out, stored.test.seed)
        if stored.summary.training_location:  # The new version is tested with donors from the training images too.
            held_out = with_training_sample(held_out, training, stored.test)
        with tracked_run(f"{old.title} · repair", None, stored.info.experiment_id) as writer:
            about = {"cof_repair_of": stored.run_id, "cof_training_digest": training.digest}
            writer.log_params(about | {"cof_training_images": len(training.items)})
            last = _repair_in_rounds(stored, source, cues, training, held_out, options)
            writer.log_params({"cof_repaired": format_names(last.cues), "cof_trained": last.fitted.trained})
            writer.log_table(last.table, "repair.json")
            version = register_repaired(last.folder, parent, writer.run_id)
        new = resolve_model(f"models:/{version.name}/{version.version}")
        logger.info(f"Registered {new.title}.")
        tested = _log_test(last, new, held_out, stored)

    accuracies = [one.metrics.get("cof_accuracy") for one in (stored, tested)]
    summary = [
        f"{new.title} is {old.title} with {last.fitted.trained} trained on balanced pictures.",
        describe_changes(last.table, last.images_aside),
        describe_test(last.cues, stored.verdicts, tested.verdicts, accuracies),
    ]
    explanation = Explanation(tested)
    comparison = compare(Explanation(stored), explanation)
    return Repair(new.uri, explanation, comparison, writer.run_id, last.table, "\n\n".join(summary))


def _with_kept_subject(
    stored: StoredRun, model: ModelRef, held_out: Dataset, training: DataLike, options: RepairOptions
) -> StoredRun:
    """The run, or a new one if the user has shown another subject since. Its findings depend on the subject."""
    kept, own = kept_subject(model.name), stored.test.subject
    if (
        kept is None
        or own is None
        or (own.identity() == kept.subject.identity() and not has_guessed_subject(stored.test))
    ):
        return stored
    logger.info(f"{model.title} is tested again, with the subject that is now kept with the model.")
    again = partial(scan, train=training) if stored.summary.training_location else partial(explain)
    test, private = with_subject(stored.test, kept.subject), stored.summary.private
    return open_run(again(model.uri, held_out, test=test, no_samples=private, device=options["device"]))


def _first_cues(stored: StoredRun, labels: list[str]) -> list[str]:
    check_cues(labels, stored.test)
    if labels:
        return list(dict.fromkeys(labels))
    if cues := repairable(stored.verdicts, stored.test):
        cues = without_overlap(cues, stored.verdicts, stored.test)
        return [*cues, *suspected_marks_and_looks(stored.verdicts, stored.test)]
    if findings := stored.verdicts.named(*FINDINGS):
        raise CofError(
            f"The model relies on {quoted(findings)}, and that may be its subject. Say what the subject is with "
            f"`cof review {stored.run_id} --expect`, or choose the cue with --label."
        )
    raise CofError("The run has no finding to repair. To repair a cue that it only suspects, name that with --label.")


def _repair_in_rounds(
    stored: StoredRun, source: Path, cues: list[str], training: Dataset, held_out: Dataset, options: RepairOptions
) -> _Round:
    """A fixed cue can uncover another. The next round then trains on, with all cues so far."""
    done, good = None, None  # A good round has left only suspicions, so it serves if the next one fails.
    for number in range(1, options["rounds"] + 1):
        logger.info(f"Round {number}: repairing {quoted(cues, 8)}.")
        done = _train_and_test(stored, source, cues, training, held_out, options, done and done.fitted)
        verdicts = done.results.verdicts
        # With --label, the findings that the run had already were left alone on purpose.
        known = {*cues, *stored.verdicts.named(*FINDINGS), *(verdicts.parts["label"] if SURROUNDINGS in cues else ())}
        uncovered = [label for label in repairable(verdicts, stored.test) if label not in known]
        suspected = [label for label in suspected_marks_and_looks(verdicts, stored.test) if label not in known]
        if cause := _why_failed(done) or _lost_accuracy(done, stored, options["max_accuracy_loss"]):
            break
        good, cause = (
            None if uncovered else done,
            f"The last round uncovered {quoted(uncovered)}. Allow more with --rounds.",
        )
        if not (uncovered or suspected):
            break
        cues = [*cues, *uncovered, *suspected]
    assert done is not None
    if good is None:
        changes = describe_changes(done.table, done.images_aside)
        raise RepairFailed(f"The repair failed, so nothing was registered. {cause}\n\n{changes}")
    return good


def _why_failed(done: _Round) -> str | None:
    if left := still_swaying(done.results.verdicts, done.cues, done.results.test.tolerance):
        return f"The model still relies on {quoted(left)} on the held-out images."
    if balanced_accuracy(done.fitted.after) < balanced_accuracy(done.fitted.before) - _MAX_BALANCED_LOSS:
        return "The model has become less accurate even where the cue is of no use."
    for problem in check_predictions(done.results.tables):
        return f"Without the cue, it has learned nothing else. {describe_reason(problem)}"
    return None


def _lost_accuracy(done: _Round, stored: StoredRun, most: float) -> str | None:
    """Edited pictures cannot show that a repair does no harm, since the new model has trained on their like."""
    old, new = stored.metrics.get("cof_accuracy"), done.results.metrics.get("cof_accuracy")
    if old is None or new is None or old - new <= most:
        return None
    return (
        f"Accuracy on the held-out images falls from {old:.1%} to {new:.1%}. The masks may cut into the subject, or "
        "the training images may be too few to learn it. If the old accuracy was owed to the shortcut, allow the fall "
        "with --max-accuracy-loss."
    )


def _train_and_test(
    stored: StoredRun,
    source: Path,
    cues: list[str],
    training: Dataset,
    held_out: Dataset,
    options: RepairOptions,
    earlier: Fitted | None,
) -> _Round:
    test, examples = stored.test, example_images(held_out)
    spec = ClassifierSpec(
        source, stored.summary.model_uri, None, test.classifier, examples, held_out.classes, 0, None, "original"
    )
    classifier = spec.load()
    class_ids, trainer = true_class_ids(classifier, training), open_trainer(classifier, source)
    check_classes_match(training, class_ids, classifier.names)
    if classifier.threshold is None and any(len(item.classes) != 1 for item in training.items):
        raise CofError("Some training images have several classes or none, and the model gives exactly one.")
    marks, to_balance = with_marks_behind_probes(cues, test, training)
    balanced = with_backgrounds_joined([*cues, *marks], to_balance)
    balancer = make_balancer(stored, balanced, training, options["segmenter"], to_balance)
    check_pixels_differ(balancer.sources, held_out)
    pictures = Pictures(balancer, classifier, class_ids, test.seed)
    fitted = fit(trainer, classifier, pictures, earlier)

    # The saved files are what is tested, since they are what will be registered.
    folder = Path(shutil.copytree(source, Path(tempfile.mkdtemp(dir=source.parent), "model")))
    trainer.save(folder)
    saved = replace(spec, model=folder, digest=path_digest(folder), images=len(held_out.items), engine="auto").load()
    files = tempfile.TemporaryDirectory(prefix="cof-")
    results = compute_results(saved, held_out, test, Path(files.name))
    results = replace(
        results, warnings=[*spec.version_warnings, *class_warnings(saved, held_out, test), *results.warnings]
    )
    return _Round(cues, fitted, len(pictures.aside), folder, results, files)


def _log_test(last: _Round, model: ModelRef, held_out: Dataset, stored: StoredRun) -> StoredRun:
    test = last.results.test
    with tracked_run(run_title(model, test), None, stored.info.experiment_id) as run:
        identity = log_start(run, model, held_out, test, last.results.recipe)
        join_history(run, key_of_run(identity.params), len(last.results.verdicts.named(*CONCERNS)))
        pictures = None if stored.summary.private else partial(draw_pictures, held_out, build_pipeline(test).editor)
        log_results(run, identity, last.results, model.model_id, pictures)
    tested = StoredRun(run.run_id, last.files, test)
    attach_new_run(tested, is_trial=False, copy_metrics=False)
    return tested
