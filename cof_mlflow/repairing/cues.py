"""Which cues a repair takes on."""

from collections.abc import Iterable

from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label, discover_of, expected_labels, probe_labels
from cof_mlflow.core.schema import TRAINING_EDIT
from cof_mlflow.core.segment import SMALL_KINDS, SURROUNDINGS, CueKind
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.fitting import fit_test
from cof_mlflow.evidence.verdict import FINDINGS, Verdict, Verdicts

_NEVER_THE_SUBJECT = (CueKind.ARTEFACT, CueKind.LOOK, CueKind.PROBE)


def repairable(verdicts: Verdicts, test: ShortcutTest, among: Iterable[Verdict] = FINDINGS) -> list[str]:
    """The cues with one of these verdicts that no class expects.

    Until a review has named the subject, only marks and looks are safe.
    """
    labels = [label for label in verdicts.named(*among) if label not in expected_labels(test.expect)]
    return [label for label in labels if test.expect or _is_not_the_subject(verdicts, label)]


def causes_first(cues: list[str], verdicts: Verdicts, test: ShortcutTest) -> list[str]:
    """Leaves out the findings that often go with another's cause. If they stay, a later round takes them on.

    A probe may only resemble a cue that the data has. The surroundings carry any mark or look that leads the findings.
    """
    cues = [cue for cue in cues if cue not in probe_labels(test)] or cues
    return [cue for cue in cues if cue != SURROUNDINGS] if verdicts.kinds.get(cues[0]) in _NEVER_THE_SUBJECT else cues


def _is_not_the_subject(verdicts: Verdicts, label: str) -> bool:
    """Nor is a small thing that the training images have, and that hardly any held-out image has."""
    row, kind = verdicts.labels.set_index("label").loc[label], verdicts.kinds.get(label)
    is_only_trained_on = (
        kind == CueKind.DETAIL and row["evidence_edit"] == TRAINING_EDIT and 4 * row["images"] < row["copies"]
    )
    return kind in _NEVER_THE_SUBJECT or bool(is_only_trained_on)


def with_marks_behind_probes(cues: list[str], test: ShortcutTest, training: Dataset) -> tuple[list[str], ShortcutTest]:
    """The marks that only the training images have, if a probe is among the cues, and the test with their concepts.

    A probe only resembles what the model has learned. With it alone balanced, the model could learn to tell the two
    apart, pass the test, and keep its shortcut.
    """
    if set(cues).isdisjoint(probe_labels(test)) or not (kind := discover_of(test)):
        return [], test
    known, fitted = concepts_by_label(test), fit_test(test, training.sample(kind.sample, test.seed), add_new=True)
    marks = (label for label, concept in concepts_by_label(fitted).items() if concept.kind in SMALL_KINDS)
    return [label for label in marks if label not in known], fitted


def with_backgrounds_joined(cues: list[str], test: ShortcutTest) -> list[str]:
    """A scan cuts the scenery into many concepts. If only some were replaced, the model would turn to the others."""
    concepts, expected = concepts_by_label(test), expected_labels(test.expect)
    backgrounds = [label for label, one in concepts.items() if one.kind == CueKind.BACKGROUND and label not in expected]
    return list(dict.fromkeys(SURROUNDINGS if expected and cue in backgrounds else cue for cue in cues))
