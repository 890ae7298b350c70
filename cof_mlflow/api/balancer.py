"""Sets up the balancing of training data from a run, for `augment` and `repair`."""

from functools import partial
from typing import Any

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.settings import as_list
from cof_mlflow.balancing.balance import Balancer
from cof_mlflow.balancing.sources import by_class, read_sources
from cof_mlflow.balancing.subjects import SubjectGuard
from cof_mlflow.config.shortcut_test import ShortcutTest, cue_kinds, discover_of, expected_labels, lifted_marks
from cof_mlflow.core.segment import CONTEXT, SMALL_KINDS, SURROUNDINGS, UNRECOGNISED
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.probes import probes_by_label
from cof_mlflow.cues.under_condition import Conditions
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.build import rebuild_editor, refuse_lost_functions
from cof_mlflow.engine.cache import cached_segmenter
from cof_mlflow.engine.segmentation import Segmentation
from cof_mlflow.evidence.verdict import Verdicts
from cof_mlflow.tracking.concepts import with_stored_concepts
from cof_mlflow.tracking.stored_run import StoredRun

_PRETRAINED_SEGMENTERS = ("prompt", "panoptic", "discover")


def check_cues(labels: list[str], test: ShortcutTest) -> None:
    if refused := [label for label in labels if label in (*expected_labels(test.expect), UNRECOGNISED, CONTEXT)]:
        raise CofError(f"{format_names(refused)} cannot be a cue: expected and unrecognised segments are never edited.")


def without_overlap(cues: list[str], verdicts: Verdicts, test: ShortcutTest) -> list[str]:
    """Either the surroundings or their parts: in a scan the whole, and otherwise the parts that the user has named."""
    parts = [cue for cue in cues if cue in set(verdicts.parts["label"])]
    if SURROUNDINGS not in cues or not parts:
        return cues
    return [cue for cue in cues if cue not in (parts if discover_of(test) else [SURROUNDINGS])]


def check_training_data(dataset: Dataset) -> None:
    if without_class := [item.image_id for item in dataset.items if item.true_class is None]:
        raise CofError(
            f"Training images need a class, such as a subfolder, and these have none: {format_names(without_class, 3)}."
        )
    if len(names := {item.true_class for item in dataset.items}) < 2:
        raise CofError(f"A cue is balanced between classes, and {dataset.name} has one: {format_names(names)}.")


def make_balancer(
    stored: StoredRun, cues: list[str], dataset: Dataset, segmenter: Any, test: ShortcutTest | None = None
) -> Balancer:
    """`segmenter` replaces the run's, unless it is empty. So does `test`."""
    test, probes = test or stored.test, probes_by_label(stored.test.probes)
    conditions = Conditions(test.conditions, test.backdrop, test.seed)
    under = {cue: conditions.needs_subject[cue] for cue in cues if cue in conditions.needs_subject}
    regions = [cue for cue in cues if cue not in (*LOOKS, *probes, *under)]
    edits = {cue: [kind.name for kind in test.edits_by_label.get(cue, test.edits)] for cue in regions}
    if without_edit := [cue for cue, names in edits.items() if not names]:
        raise CofError(f"The run's test has no edit for {format_names(without_edit)}, so nothing can remove it.")
    names = {name for names in edits.values() for name in names}
    make_editor = partial(rebuild_editor, test, names, stored.lost_functions)
    make_editor()  # An edit that cannot be built is reported before the long work.

    if not regions and not any(under.values()):  # Looks, probes and most conditions need no masks.
        test = test.model_copy(update={"segmenters": [], "subject": None})
    elif as_list(segmenter):
        test = test.model_copy(update={"segmenters": ShortcutTest(segmenters=segmenter).segmenters})
        test = with_stored_concepts(test)
        if (kind := discover_of(test)) and not kind.is_fitted:
            raise CofError("New concepts would not be the run's cues. Leave out --segmenter, or give discover:RUN.")
    else:
        refuse_lost_functions(test.segmenters, stored.lost_functions)
    in_data = [cue for cue in cues if cue not in (*probes, *under)]
    sources = read_sources(dataset, Segmentation(test, cached_segmenter), in_data, expected_labels(test.expect))
    masks_are_guesses = any(kind.kind in _PRETRAINED_SEGMENTERS for kind in test.segmenters)
    marks = {cue for cue in regions if cue_kinds(test).get(cue) in SMALL_KINDS}
    only_marks = not under and marks.issuperset(regions)
    guard = SubjectGuard(by_class(sources), expected_labels(test.expect), masks_are_guesses, marks, only_marks)
    return Balancer(
        sources, cues, guard, make_editor, test.seed, probes, conditions if under else None, lifted_marks(test)
    )
