"""From a finding to a fixed, registered and tested version."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, check_positive, format_names
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.log import logger
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.balancer import check_cues, check_training_data, without_overlap
from cof_mlflow.api.compare import Comparison, compare
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explain import explain
from cof_mlflow.api.explanation import Explanation, open_own_run, open_run
from cof_mlflow.api.options import RepairOptions
from cof_mlflow.api.repair_rounds import Round, Rounds
from cof_mlflow.api.scan import scan
from cof_mlflow.config.shortcut_test import all_kinds, has_guessed_subject, with_subject
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.cues.conditions import BACKDROP, OTHER_SURROUNDINGS
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.build import build_pipeline, refuse_lost_functions
from cof_mlflow.engine.fitting import with_training_sample
from cof_mlflow.evidence.verdict import CONCERNS, FINDINGS
from cof_mlflow.repairing.cues import causes_first, repairable
from cof_mlflow.repairing.data import training_sample
from cof_mlflow.repairing.frameworks import check_trainable
from cof_mlflow.report.artifacts import draw_pictures
from cof_mlflow.report.formats import markdown_text
from cof_mlflow.report.repair_text import describe_changes, describe_test
from cof_mlflow.report.summary_text import wrapped
from cof_mlflow.report.wording import quoted
from cof_mlflow.tracking.data import open_data, reopen_data
from cof_mlflow.tracking.history import join_history
from cof_mlflow.tracking.kept_subject import kept_subject
from cof_mlflow.tracking.log_results import log_results, log_start, run_title
from cof_mlflow.tracking.models import ModelRef, download_model, resolve_model
from cof_mlflow.tracking.new_version import check_may_register, register_repaired
from cof_mlflow.tracking.registry import attach_new_run, version_of
from cof_mlflow.tracking.runs import tracked_run
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.versions import key_of_run

_NOTE, _LONGEST_NOTE = "mlflow.note.content", 1_000  # A version's description needs room for its tables too.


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
    if (minutes := options["time_budget"]) is not None and not minutes > 0:
        raise CofError(f"--time-budget must be more than 0 minutes, not {minutes:g}.")
    if not 0 <= (loss := options["max_accuracy_loss"] or 0) <= 1:
        raise CofError(f"--max-accuracy-loss {loss:g} is out of range. It runs from 0 to 1: write 20 points as 0.2.")
    stored = open_own_run(run, options["name"])
    parent = version_of(stored)
    old = resolve_model(f"models:/{parent.name}/{parent.version}")
    check_may_register(parent)
    with ScratchFolder() as scratch, using_device(options["device"]):
        (Path(scratch) / "old").mkdir()
        check_trainable(source := download_model(old, Path(scratch, "old")))
        refuse_lost_functions(all_kinds(stored.test), stored.lost_functions)
        held_out = reopen_data(stored, options["held_out"])
        stored = _with_kept_subject(stored, old, held_out, data, options)
        cues = _first_cues(stored, labels := [str(label) for label in as_list(options["label"])])
        training = open_data(data, stored.test, options["true_classes"], reads=["unit"])
        check_training_data(training)
        training = training_sample(training, held_out, stored.test.seed)
        if stored.summary.training_location:  # The new version is tested with donors from the training images too.
            held_out = with_training_sample(held_out, training, stored.test)
        with tracked_run(f"{old.title} · repair", None, stored.info.experiment_id) as writer:
            about = {"cof_repair_of": stored.run_id, "cof_training_digest": training.digest}
            writer.log_params(about | {"cof_training_images": len(training.items)})
            try:
                rounds = Rounds(stored, source, training, held_out, options)
                best = rounds.best(cues, left_alone=stored.verdicts.named(*FINDINGS) if labels else [])
            except CofError as error:
                cause = str(error).partition("\n")[0]
                writer.log_tags({_NOTE: markdown_text(f"This is a failed repair of {old.title}. {cause}")})
                raise
            trained = f"{best.fitted.stage.name} trained on balanced pictures"
            outcome = describe_test(best.cues, stored.verdicts, best.results.verdicts, best.accuracies)
            note = markdown_text(f"This is a repair of {old.title}, with {trained}. {outcome}".replace("`", "'"))
            note = note[:_LONGEST_NOTE]
            writer.log_tags({_NOTE: note})
            writer.log_params({"cof_repaired": format_names(best.cues), "cof_trained": best.fitted.stage.name})
            writer.log_table(best.table, "repair.json")
            version = register_repaired(best.folder, parent, writer.run_id, note)
        new = resolve_model(f"models:/{version.name}/{version.version}")
        logger.info(f"Registered {new.title}.")
        tested = _log_test(best, new, held_out, stored)

    changes = describe_changes(best.table, best.images_aside)
    summary = f"{new.title} is {old.title} with {trained}.\n\n{changes}\n\n{wrapped(outcome)}"
    explanation = Explanation(tested)
    comparison = compare(Explanation(stored), explanation)
    return Repair(new.uri, explanation, comparison, writer.run_id, best.table, summary)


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
        names = {name.replace(" ", "-"): name for name in stored.conditions["condition"]}
        labels = [names.get(label, label) for label in labels]
        if BACKDROP in labels and not stored.test.backdrop:
            raise CofError("The run has no backdrop to train for. Scan again with --backdrop and your photos.")
        return list(dict.fromkeys(SURROUNDINGS if label == OTHER_SURROUNDINGS else label for label in labels))
    if cues := repairable(stored.verdicts, stored.test):
        return causes_first(without_overlap(cues, stored.verdicts, stored.test), stored.verdicts, stored.test)
    if findings := stored.verdicts.named(*FINDINGS):
        raise CofError(
            f"The model relies on {quoted(findings)}, and that may be its subject. Say what the subject is with "
            f"`cof review {stored.run_id} --expect`, or choose the cue with --label."
        )
    raise CofError("The run has no finding to repair. To repair a cue that it only suspects, name that with --label.")


def _log_test(last: Round, model: ModelRef, held_out: Dataset, stored: StoredRun) -> StoredRun:
    test = last.results.test
    with tracked_run(run_title(model, test), None, stored.info.experiment_id) as run:
        identity = log_start(run, model, held_out, test, last.results.recipe, private=stored.summary.private)
        join_history(run, key_of_run(identity.params), len(last.results.verdicts.named(*CONCERNS)))
        pictures = None if stored.summary.private else partial(draw_pictures, held_out, build_pipeline(test).editor)
        log_results(run, identity, last.results, model.model_id, pictures)
    tested = StoredRun(run.run_id, last.files, test)
    attach_new_run(tested, is_trial=False, copy_metrics=False)
    return tested
