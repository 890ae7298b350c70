"""The model's answers to the pictures of the trials, looked up by what each picture is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import logit

from cof_mlflow.tables.multilabel import class_names, is_absence, opposite

Row = Mapping[str, Any]
_LEAST_PROBABILITY = 1e-12


class RowKey(NamedTuple):
    """It identifies the result row of one picture, or the rows of one edit of each of a cue's segments."""

    role: str
    label: str
    edit: str
    image_id: str
    donor_id: str | None = None
    source_id: str | None = None
    kept: tuple[str, ...] = ()  # For the context, the cues that it lies around.


COLUMNS = [
    *RowKey._fields,
    *("segment", "error", "counterfactual", "pulled", "donor_margin", "original_classes", "edited_scores"),
    *("edited_class", "ranked_classes", "class_ranks"),
]


class Answers:
    """A `side` is the class whose answer counts. It matters only for a multi-label model."""

    def __init__(self, images: pd.DataFrame) -> None:
        self._rows: dict[RowKey, list[Row]] = defaultdict(list)
        self._class_numbers = {name: number for number, name in enumerate(class_names(images))}
        self._threshold = images["threshold"].max()

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            kept = () if row["kept"] is None else tuple(row["kept"])
            self._rows[RowKey(*(row[name] for name in RowKey._fields))._replace(kept=kept)].append(row)

    def was_tried(self, key: RowKey) -> bool:
        return key in self._rows

    def rows(self, key: RowKey) -> list[Row]:
        """Those in which the edit was made and the model answered."""
        return [row for row in self._rows.get(key, ()) if row["error"] is None]

    def flips(self, rows: Sequence[Row], side: str | None) -> bool:
        """Whether any of these pictures changed the prediction."""
        if side is None or not self._class_numbers:
            return any(row["counterfactual"] for row in rows)
        name = opposite(side) if is_absence(side) else side
        return any((self._score(row, name) >= self._threshold) != (name in row["original_classes"]) for row in rows)

    def pulls(self, row: Row, side: str | None) -> bool:
        """Whether the picture got its donor's class."""
        return self.flips([row], side) if self._class_numbers else bool(row["pulled"])

    def gives(self, row: Row, side: str) -> bool:
        """Whether the picture got a class that its image lacked."""
        return self.flips([row], side) if self._class_numbers else bool(row["edited_class"] == side)

    def has_scores(self, row: Row) -> bool:
        return bool(self._class_numbers) or row["donor_margin"] is not None

    def lead(self, row: Row, side: str | None) -> float:
        """By how much the donor's class wins, as a log ratio. It is negative where the class loses."""
        if side is None or not self._class_numbers:
            return float(row["donor_margin"])
        score = self._score(row, opposite(side) if is_absence(side) else side)
        lead = logit(min(max(score, _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY)) - logit(self._threshold)
        return float(-lead if is_absence(side) else lead)

    def _score(self, row: Row, name: str) -> float:
        return float(row["edited_scores"][self._class_numbers[name]])
