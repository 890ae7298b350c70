"""Which cues a repair takes on, and whether they are gone afterwards."""

from collections.abc import Collection

from cof_mlflow.config.shortcut_test import ShortcutTest, expected_labels
from cof_mlflow.core.segment import CueKind
from cof_mlflow.verdicts.verdict import FINDINGS, Verdict, Verdicts

_NEVER_THE_SUBJECT = (CueKind.ARTEFACT, CueKind.LOOK)


def repairable(verdicts: Verdicts, test: ShortcutTest) -> list[str]:
    """The findings that no class expects. Until a review has named the subject, only marks and looks are safe."""
    findings = [label for label in verdicts.named(*FINDINGS) if label not in expected_labels(test.expect)]
    return [label for label in findings if test.expect or verdicts.kinds.get(label) in _NEVER_THE_SUBJECT]


def suspected_marks_and_looks(verdicts: Verdicts) -> list[str]:
    """They would hold the new version back at the gate, and balancing them risks nothing of the subject."""
    return [label for label in verdicts.named(Verdict.SUSPECTED) if verdicts.kinds.get(label) in _NEVER_THE_SUBJECT]


def still_swaying(verdicts: Verdicts, cues: Collection[str], tolerance: float) -> list[str]:
    """A cue that is suspected only because its interval is wide is not among them."""
    rows = verdicts.labels[verdicts.labels["label"].isin(cues)]
    is_suspected = (rows["verdict"] == Verdict.SUSPECTED) & (rows["effect"] - rows["control"] > tolerance)
    return list(rows.loc[rows["verdict"].isin(FINDINGS) | is_suspected, "label"])
