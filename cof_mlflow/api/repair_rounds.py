"""The rounds of a repair. Each trains the model, saves it, and tests the saved files on the held-out images."""

import math
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import path_digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.api.balancer import make_balancer
from cof_mlflow.api.options import RepairOptions
from cof_mlflow.classifiers.loading import ClassifierSpec, planned_pictures
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.compute import RunResults, compute_results
from cof_mlflow.engine.preflight import class_warnings, example_images, true_class_ids
from cof_mlflow.evidence.rule import ENOUGH_COPIES
from cof_mlflow.evidence.sways import cue_sways
from cof_mlflow.evidence.verdict import CONCERNS, Verdict
from cof_mlflow.gating.evidence import check_predictions
from cof_mlflow.repairing.cues import repairable, with_backgrounds_joined, with_marks_behind_probes
from cof_mlflow.repairing.data import check_classes_match, check_pixels_differ
from cof_mlflow.repairing.frameworks import open_trainer
from cof_mlflow.repairing.judging import UNCHANGED, accuracy_changes, has_helped, owed_to
from cof_mlflow.repairing.pictures import Pictures
from cof_mlflow.repairing.saved_files import save_repaired
from cof_mlflow.repairing.stages import Fitted, balanced_accuracy, fit
from cof_mlflow.report.gate_text import describe_reason
from cof_mlflow.report.repair_text import MEASURES, describe_changes, describe_loss
from cof_mlflow.report.wording import quoted
from cof_mlflow.tracking.stored_run import StoredRun

_MAX_BALANCED_LOSS = 0.05  # In accuracy on balanced pictures, where the shortcut was no use to the old model.
_SLIGHT_LOSS = 0.02  # In accuracy. After a larger one, deeper layers are tried too.


class RepairFailed(CofError):
    """The training ran, and its model was not good enough to register."""


class Round(NamedTuple):
    cues: list[str]
    fitted: Fitted
    images_aside: int
    folder: Path  # Of the model.
    results: RunResults  # On the held-out images.
    accuracies: pd.DataFrame  # What `accuracy_changes` returns.
    files: ScratchFolder  # It holds the tables of the `results`.

    @property
    def table(self) -> pd.DataFrame:
        before, after = (table[list(MEASURES)] for table in (self.fitted.before, self.fitted.after))
        return before.add_suffix("_before").join(after.add_suffix("_after")).rename_axis("label").reset_index()

    @property
    def findings(self) -> list[str]:
        return repairable(self.results.verdicts, self.results.test)

    @property
    def suspected(self) -> list[str]:
        return repairable(self.results.verdicts, self.results.test, [Verdict.SUSPECTED])

    @property
    def accuracy_loss(self) -> float:
        """The larger of that on the held-out images, and that on the set-aside ones once they are balanced."""
        when_balanced = self.fitted.before["unedited"].max() - balanced_accuracy(self.fitted.after)
        return float(max(when_balanced, -self.accuracies["change"].get(UNCHANGED, 0)))

    @property
    def merit(self) -> tuple[int, float]:
        """The fewest findings, and then the accuracy, less what a repaired cue and a suspected one could add to it."""
        rows = cue_sways(self.results.verdicts)
        is_telling = (rows["trials"] >= ENOUGH_COPIES) | rows["verdict"].isin(CONCERNS)
        sways = rows.loc[is_telling, "sway"].fillna(0).clip(0)
        others = [label for label in self.suspected if label not in self.cues]
        owed = sum(max(sways[sways.index.isin(labels)], default=0) for labels in (self.cues, others))
        return -len(self.findings), self.accuracies["candidate"].get(UNCHANGED, 0) - owed / 2


class Rounds:
    def __init__(
        self, stored: StoredRun, source: Path, training: Dataset, held_out: Dataset, options: RepairOptions
    ) -> None:
        """`source` is the old model's folder. The time budget starts here."""
        self._stored, self._source, self._training, self._held_out = stored, source, training, held_out
        self._options, self._deadline = options, time.monotonic() + 60 * (options["time_budget"] or math.inf)

    def best(self, cues: list[str], left_alone: list[str]) -> Round:
        """The best round, among those that helped and did no harm.

        A further round takes on the findings that a fixed cue has uncovered, but not those `left_alone`. Or it trains
        deeper layers against the same cues, if one of them may still be there, a suspicion is new, or accuracy has
        fallen.
        """
        good, done = list[Round](), None
        for number in range(1, self._options["rounds"] + 1):
            logger.info(f"Round {number}: repairing {quoted(cues, 8)}.")
            started, done = time.monotonic(), self._train_and_test(cues, done and done.fitted)
            cause = self._why_refused(done)
            good += [] if cause else [done]
            repaired = {*cues, *(done.results.verdicts.parts["label"] if SURROUNDINGS in cues else ())}
            uncovered = [] if cause else [label for label in done.findings if label not in (*repaired, *left_alone)]
            has_fallen = done.accuracy_loss > _SLIGHT_LOSS
            untouched = set(self._stored.verdicts.named(*CONCERNS)) - repaired
            is_unfinished = cause or has_fallen or not untouched.issuperset([*done.findings, *done.suspected])
            seconds = 0 if uncovered else done.fitted.deeper_seconds
            if seconds is None or not (uncovered or is_unfinished):
                break
            if 2 * time.monotonic() - started + seconds > self._deadline:
                logger.info("The time budget leaves no room for another round.")
                break
            cues = [*cues, *uncovered]
        assert done is not None
        if not good:
            changes = describe_changes(done.table, done.images_aside)
            raise RepairFailed(f"The repair failed, so nothing was registered. {cause}\n\n{changes}")
        return max(good, key=lambda one: one.merit)

    def _why_refused(self, done: Round) -> str | None:
        stored, accuracies = self._stored, done.accuracies
        if not has_helped(done.cues, stored, done.results, accuracies):
            left = [cue for cue in done.cues if cue in done.results.verdicts.named(*CONCERNS)]
            problem = f"still relies on {quoted(left)}" if left else f"is not clearly better under {quoted(done.cues)}"
            return f"The model {problem} on the held-out images."
        if balanced_accuracy(done.fitted.after) < balanced_accuracy(done.fitted.before) - _MAX_BALANCED_LOSS:
            return "The model has become less accurate even where the cue is of no use."
        for reason in check_predictions(done.results.tables):
            return f"Without the cue, it has learned nothing else. {describe_reason(reason)}"
        owed = owed_to(with_backgrounds_joined(done.cues, stored.test), stored, stored.trials, stored.areas)
        for row in accuracies[accuracies["high"] < -owed].nsmallest(1, "change").itertuples():
            return (
                f"{describe_loss(row)} The cues account for {100 * owed:.0f} points at most. The masks may cut into "
                "the subject, or the training images may be too few to learn it."
            )
        most = self._options["max_accuracy_loss"]
        for row in accuracies[accuracies.index == UNCHANGED].itertuples():
            if most is not None and -row.change > most:
                return f"{describe_loss(row)} That is more than --max-accuracy-loss allows."
        return None

    def _train_and_test(self, cues: list[str], earlier: Fitted | None) -> Round:
        stored, source, training, held_out = self._stored, self._source, self._training, self._held_out
        test, examples = stored.test, example_images(held_out)
        spec = ClassifierSpec(
            source, stored.summary.model_uri, None, test.classifier, examples, held_out.classes, 0, None, "original"
        )
        classifier = spec.load()
        class_ids, trainer = true_class_ids(classifier, training), open_trainer(classifier, source)
        check_classes_match(training, class_ids, classifier.names)
        if classifier.threshold is None and any(len(item.classes) != 1 for item in training.items):
            raise CofError("Some training images have several classes or none, and the model gives exactly one.")
        if earlier is None:  # A model that cannot be saved and served is refused before the long work.
            shutil.rmtree(save_repaired(trainer, source, is_trial=True))
        marks, to_balance = with_marks_behind_probes(cues, test, training)
        balanced = with_backgrounds_joined([*cues, *marks], to_balance)
        balancer = make_balancer(stored, balanced, training, self._options["segmenter"], to_balance)
        check_pixels_differ(balancer.sources, held_out)
        pictures = Pictures(balancer, classifier, class_ids, test.seed)
        fitted = fit(trainer, classifier, pictures, earlier, self._deadline)

        # The saved files are what is tested, since they are what will be registered.
        folder, files = save_repaired(trainer, source), ScratchFolder()
        planned = planned_pictures(len(held_out.items), test.controls)
        spec = replace(spec, model=folder, digest=path_digest(folder), pictures=planned, engine="auto")
        if classifier.output_kind == "logits" and classifier.threshold is None:  # New ones may happen to lie in 0-1.
            spec = replace(spec, settings=spec.settings.model_copy(update={"outputs": "logits"}))
        results = compute_results(saved := spec.load(), held_out, test, Path(files.name))
        warnings = [*spec.version_warnings, *class_warnings(saved, held_out, test), *results.warnings]
        results = replace(results, warnings=warnings)
        return Round(cues, fitted, len(pictures.aside), folder, results, accuracy_changes(stored, results), files)
