"""A run's images and result rows. A large run's rows stay in their file, and are summed a piece at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, reduce
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cof_mlflow.core.schema import count_rows, read_table
from cof_mlflow.tables.multilabel import ClassViews, class_names
from cof_mlflow.tables.selection import single_edits, with_whole_run_columns

ROWS_PER_PIECE = 50_000
_SCORES_PER_ROW = 10  # So many scores cost about as much memory as the rest of a row, while they are summed.


class Piece(NamedTuple):
    """Some of a run's images, with all of their result rows. So a count of images adds up over the pieces."""

    results: pd.DataFrame
    images: pd.DataFrame


class RunTables:
    """`results` are the rows themselves, or their file, which must then outlive this object.

    A small run is one piece.
    """

    def __init__(self, results: pd.DataFrame | Path, images: pd.DataFrame) -> None:
        self._all_classes = class_names(images)
        if isinstance(results, Path) and count_rows(results) <= self._rows_per_piece:
            results = read_table(results)
        self._results, self.images = results, images

    @cached_property
    def results(self) -> pd.DataFrame:
        """All rows at once, which take about 400 bytes each. Nothing that a new run does may ask for this."""
        return read_table(self._results) if isinstance(self._results, Path) else self._results

    def pieces(self) -> Iterator[Piece]:
        if not isinstance(self._results, Path):
            yield Piece(self._results, self.images)
            return
        size = max(1, self._rows_per_piece * len(self.images) // count_rows(self._results))
        for start in range(0, len(self.images), size):
            images = self._images_for_pieces.iloc[start : start + size]
            if self._all_classes and images["error"].notna().all():  # These have no scores, and no rows.
                continue
            first, last = images["image_id"].iloc[[0, -1]]
            # The edits were written in this order too, so Parquet's statistics skip nearly all of the file.
            yield Piece(read_table(self._results, [("image_id", ">=", first), ("image_id", "<=", last)]), images)

    def piece_with(self, image_ids: Collection[str]) -> Piece:
        """One piece that has at least these images."""
        if not isinstance(self._results, Path):
            return Piece(self._results, self.images)
        images = self._images_for_pieces
        wanted = {*image_ids} or {images["image_id"].iloc[0]}  # Arrow cannot tell the type of an empty set.
        return Piece(read_table(self._results, [("image_id", "in", wanted)]), images[images["image_id"].isin(wanted)])

    def gather(self, rows_of: Callable[[Piece], pd.DataFrame]) -> pd.DataFrame:
        """The few rows that `rows_of` takes from each piece, one after the other."""
        return pd.concat(map(rows_of, self.pieces()))

    def total(self, sums_of: Callable[[Piece], pd.DataFrame]) -> pd.DataFrame:
        """Adds up the tables that `sums_of` makes of the pieces, by their index."""
        return added(map(sums_of, self.pieces()))

    @cached_property
    def multilabel_classes(self) -> list[str]:
        """The classes that a multi-label model gives to some picture, and at least one. Other models have none."""
        given = {name for piece in self.pieces() for name in ClassViews(*piece).names} if self._all_classes else ()
        return [name for name in self._all_classes if name in given] or self._all_classes[:1]

    @cached_property
    def by_edit(self) -> pd.DataFrame:
        """For each `label` and `edit`: the single edits that were `tried`, those that were `made`, and the `flips`."""
        return self.total(lambda piece: _count_edits(piece, ["label", "edit"])).reset_index()

    @cached_property
    def by_image(self) -> pd.DataFrame:
        """The same counts for each `image_id` that has an edit."""
        return self.gather(lambda piece: _count_edits(piece, ["image_id"]).reset_index())

    @property
    def _rows_per_piece(self) -> int:
        """A multi-label model's rows hold a score for each class, so fewer fit."""
        return ROWS_PER_PIECE * _SCORES_PER_ROW // (_SCORES_PER_ROW + len(self._all_classes))

    @cached_property
    def _images_for_pieces(self) -> pd.DataFrame:
        images = with_whole_run_columns(self.images)
        return images if images["image_id"].is_monotonic_increasing else images.sort_values("image_id")


def added(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """The sum of the tables by their index, which may hold nulls. Only the sum so far is kept."""

    def add(one: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
        both = pd.concat([table for table in (one, other) if len(table)] or [one])
        return both.groupby(level=list(range(both.index.nlevels)), dropna=False).sum()

    return reduce(add, tables)


def _count_edits(piece: Piece, keys: list[str]) -> pd.DataFrame:
    grouped = single_edits(piece.results).groupby(keys)
    return grouped.agg(tried=("made", "size"), made=("made", "sum"), flips=("flip", "sum"))
