"""What a gate can say. The codes are stable, docs/gate.md lists them, and `report/gate_text.py` has their sentences."""

from collections.abc import Iterable
from enum import Enum, StrEnum
from typing import Any


class Outcome(StrEnum):
    """The gravest comes first."""

    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"  # Only a lack of evidence stands in the way.
    PASSED = "passed"


_FAILED, _OPEN, _PASSED = Outcome


class Code(Enum):
    """Each has the check that gives it, and its outcome. Its name in lower case is the public code."""

    RUN_UNFINISHED = "evidence", _OPEN
    RUN_DELETED = "evidence", _OPEN
    IMAGES_SKIPPED = "evidence", _OPEN
    NO_SEGMENTS = "evidence", _OPEN
    EDITS_FAILED = "evidence", _OPEN
    MODEL_FAILED = "evidence", _OPEN
    MASKS_MISSING = "evidence", _OPEN
    CLASS_WITHOUT_MASKS = "evidence", _OPEN
    SEGMENTS_MISSING = "evidence", _OPEN
    CLASS_WITHOUT_IMAGES = "evidence", _OPEN
    SUBJECT_WITHOUT_MASK = "evidence", _OPEN
    SUBJECT_GUESSED = "evidence", _OPEN
    ONE_CLASS = "evidence", _OPEN
    GUESSING = "evidence", _OPEN
    ENDPOINT_UNVERIFIED = "evidence", _OPEN

    SHORTCUT = "no-shortcuts", _FAILED
    RELIED_ON = "no-shortcuts", _FAILED
    SUSPECTED = "no-shortcuts", _OPEN
    NO_VERDICTS = "no-shortcuts", _OPEN
    NOT_TESTED = "no-shortcuts", _OPEN
    ONLY_EXPECTED_TESTED = "no-shortcuts", _OPEN
    RELIES_ON_NOTHING = "no-shortcuts", _OPEN
    NO_SHORTCUT = "no-shortcuts", _PASSED

    OVER_LIMIT = "max", _FAILED
    LIMIT_CUE_UNKNOWN = "max", _OPEN
    LIMIT_EDITS_FAILED = "max", _OPEN
    LIMIT_TOO_FEW = "max", _OPEN
    LIMIT_UNCERTAIN = "max", _OPEN
    WITHIN_LIMIT = "max", _PASSED

    OVER_DROP = "max-drop", _FAILED
    NO_CONDITIONS = "max-drop", _OPEN
    WITHIN_DROP = "max-drop", _PASSED

    WORSE_FLIPS = "baseline", _FAILED
    WORSE_TRANSPLANTS = "baseline", _FAILED
    WORSE_CONDITION = "baseline", _FAILED
    WORSE_ACCURACY = "baseline", _FAILED
    BASELINE_CONTROLS_DIFFER = "baseline", _OPEN
    BASELINE_TOO_FEW = "baseline", _OPEN
    BASELINE_ACCURACY_MISSING = "baseline", _OPEN
    BASELINE_UNCERTAIN = "baseline", _OPEN
    NO_WORSE = "baseline", _PASSED

    STANDING_FINDING = "history", _FAILED
    STANDING_SUSPICION = "history", _OPEN
    HISTORY_LOST = "history", _OPEN
    LARGER_RUN = "history", _OPEN
    EARLIER_CUE_UNTESTED = "history", _OPEN

    def __new__(cls, check: str, outcome: Outcome) -> "Code":
        code = object.__new__(cls)
        code._value_ = len(cls.__members__)  # Codes with the same check and outcome must not become aliases.
        return code

    def __init__(self, check: str, outcome: Outcome) -> None:
        self.check, self.outcome = check, outcome


class Reason:
    """A code, with the facts that its sentence needs. Where it is about one cue, the fact `label` names that."""

    def __init__(self, code: Code, **facts: Any) -> None:
        self.code, self.facts = code, facts

    def __repr__(self) -> str:
        return f"Reason({self.code.name}, {self.facts})"


def gravest(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=list(Outcome).index, default=Outcome.PASSED)


def outcome_of(reasons: Iterable[Reason]) -> Outcome:
    return gravest(reason.code.outcome for reason in reasons)
