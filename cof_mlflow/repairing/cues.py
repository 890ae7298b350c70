"""Which cues a repair takes on, and whether they are gone afterwards."""

from collections.abc import Collection

from cof_mlflow.config.revising import revised_test
from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label, expected_labels
from cof_mlflow.core.segment import CueKind
from cof_mlflow.verdicts.verdict import FINDINGS, Verdict, Verdicts

_NEVER_THE_SUBJECT = (CueKind.ARTEFACT, CueKind.LOOK)
ALL_BACKGROUNDS = "all backgrounds"


def repairable(verdicts: Verdicts, test: ShortcutTest) -> list[str]:
    """The findings that no class expects. Until a review has named the subject, only marks and looks are safe."""
    findings = [label for label in verdicts.named(*FINDINGS) if label not in expected_labels(test.expect)]
    return [label for label in findings if test.expect or verdicts.kinds.get(label) in _NEVER_THE_SUBJECT]


def suspected_marks_and_looks(verdicts: Verdicts, test: ShortcutTest) -> list[str]:
    """They would hold the new version back at the gate, and balancing them risks nothing of the subject.

    One that is suspected only because its interval is wide needs more images, and no training.
    """
    rows = verdicts.labels[verdicts.labels["verdict"] == Verdict.SUSPECTED]
    rows = rows[(rows["effect"] - rows["control"] > test.tolerance / 2) | rows["by_scores"].fillna(False)]
    labels = (label for label in rows["label"] if label not in expected_labels(test.expect))
    return [label for label in labels if verdicts.kinds.get(label) in _NEVER_THE_SUBJECT]


def with_backgrounds_joined(cues: list[str], test: ShortcutTest) -> tuple[list[str], ShortcutTest]:
    """A scan cuts the scenery into many concepts. If only some were replaced, the model would turn to the others."""
    concepts, expected = concepts_by_label(test), expected_labels(test.expect)
    backgrounds = [label for label, one in concepts.items() if one.kind == CueKind.BACKGROUND and label not in expected]
    if not expected or set(cues).isdisjoint(backgrounds):
        return cues, test
    joined = list(dict.fromkeys(ALL_BACKGROUNDS if cue in backgrounds else cue for cue in cues))
    return joined, revised_test(test, {}, dict.fromkeys(backgrounds, ALL_BACKGROUNDS))


def still_swaying(verdicts: Verdicts, cues: Collection[str], tolerance: float) -> list[str]:
    """A cue that is suspected only because its interval is wide is not among them."""
    rows = verdicts.labels[verdicts.labels["label"].isin(cues)]
    is_suspected = (rows["verdict"] == Verdict.SUSPECTED) & (rows["effect"] - rows["control"] > tolerance)
    return list(rows.loc[rows["verdict"].isin(FINDINGS) | is_suspected, "label"])
