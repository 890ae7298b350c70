"""Small phrases that the sentences and tables share."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from cof_mlflow.config.shortcut_test import ShortcutTest, edit_kinds
from cof_mlflow.core.schema import BACKDROP_EDIT, INPAINT_EDIT, LOOK_EDIT, PROBE_EDIT, TRAINING_EDIT
from cof_mlflow.cues.looks import cue_names
from cof_mlflow.cues.probes import probe_names
from cof_mlflow.edits.inpaint import Inpaint
from cof_mlflow.report.summary import ConceptSummary


def count(number: float, noun: str) -> str:
    """As in `1 class`, `3 classes` and `2 copies`."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,.0f} {noun if number == 1 else plural}"


def time_of(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M} UTC"


def quoted(names: Iterable[str], limit: int = 3) -> str:
    """As in `'rock', 'water' and 'sand'`, and `'rock', 'water', 'sand' and 4 more`."""
    return listed([f"'{name}'" for name in names], limit)


def listed(parts: list[str], limit: int = 3) -> str:
    parts = [*parts[:limit], f"{len(parts) - limit} more"] if len(parts) > limit + 1 else parts
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def cue_name(label: str, concepts: list[ConceptSummary]) -> str:
    """The label in quotes, and for a look, or a concept that nobody has named, what it probably is."""
    guesses = cue_names([label], {one.label: one.guess for one in concepts if one.is_nameless}) | probe_names([label])
    return with_name(label, guesses, "'{}'")


def with_name(label: str, names: Mapping[str, str], template: str = "{}") -> str:
    """As in `concept-1 (a ruler)`."""
    return template.format(label) + (f" ({names[label]})" if label in names else "")


def edit_effects(test: ShortcutTest) -> dict[str, str]:
    """What each edit does, by its name."""
    ours = {INPAINT_EDIT: Inpaint.effect, LOOK_EDIT: "gives a whole image the look of another class"}
    ours |= {BACKDROP_EDIT: "replaces a region by its negative, or by soft clouds"}
    ours |= {PROBE_EDIT: "adds a known artefact to an image", TRAINING_EDIT: "pastes in a training image's copy"}
    return ours | {name: kind.effect for name, kind in edit_kinds(test).items()}


def describe_condition(row: Any) -> str:
    """As in `dim light: accuracy 81% (-16 points, -22 to -10), most in 'glass'`."""
    change = f"{100 * row.change:+z.0f} points, {100 * row.low:+z.0f} to {100 * row.high:+z.0f}"
    cost = (
        f"{row.changed:.0%} of the predictions change"
        if pd.isna(row.accuracy)
        else f"accuracy {row.accuracy:.0%} ({change})"
    )
    return f"{row.condition}: {cost}" + (f", most in '{row.worst_class}'" if pd.notna(row.worst_class) else "")


def is_true(value: Any) -> bool:
    """A stored flag may be null."""
    return bool(pd.notna(value) and value)


def is_by_scores(row: Any) -> bool:
    return is_true(row.by_scores)


def rounded_up(share: float) -> float:
    """To a whole percent. A printed bound then still holds, and lies on the same side of the tolerance."""
    return math.nan if pd.isna(share) else math.ceil(100 * share) / 100


def sway(row: Any) -> tuple[float, float, float]:
    """The number that decides the verdict of a row with `EVIDENCE_COLUMNS`, and the ends of its 95% interval."""
    value, low, high = row.effect - row.control, row.gain_low, row.gain_high
    if is_by_scores(row):
        value, low, high = row.score_gain, row.score_gain_low, row.score_gain_high
    return value, -rounded_up(-low), rounded_up(high)
