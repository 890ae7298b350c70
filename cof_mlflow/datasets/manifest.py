"""Reads a manifest: a table of images, as paths or bytes, and optionally their classes."""

import json
import os
import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cof_mlflow._util.errors import CofError, describe, format_names
from cof_mlflow._util.files import IMAGE_SUFFIXES, visible_files
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.sheets import column_key, read_sheet, read_text, unescape_formula
from cof_mlflow.datasets.columns import ID_COLUMNS, IMAGE_COLUMNS, Layout, find_layout, read_classes, read_column
from cof_mlflow.datasets.dataset import DatasetImage, class_text, image_with_classes
from cof_mlflow.datasets.locating import locate_files
from cof_mlflow.datasets.settings import Columns

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")
_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?(total[es]?|totaal|sum|summe|gesamt\w*|count|合计|总计)([ :(][^/\\]*)?")

Scratch = Callable[[], Path]  # Gives the folder to which images that are held as bytes are written.


class Table(NamedTuple):
    name: str  # What messages call it.
    header: Sequence[str]
    rows: Iterable[tuple[str, Sequence[Any]]]  # Each row's cells, after its place for messages, such as `line 3`.
    file: Path | None = None  # Paths start at its folder, or else at the working directory.


class _Row(NamedTuple):
    place: str
    name: str | None  # The path, or the id of an image that is held as bytes.
    file: Path | None  # Where those bytes were written.


def text_table(file: Path, named: Columns) -> Table:
    if file.suffix.lower() in (".json", ".jsonl"):
        return _json_table(file)
    usual = _image_keys(named)
    header, rows, names = read_sheet(file, lambda keys: not usual.isdisjoint(keys))
    if header is None:
        if rows and all(len(cells) == 1 and _is_path_and_number(cells[0]) for cells in rows.values()):
            rows = {line: cells[0].rsplit(maxsplit=1) for line, cells in rows.items()}  # As Caffe's lists have it.
        line, first = next(iter(rows.items()), (0, [""]))
        is_headerless = first[0].lower().endswith(IMAGE_SUFFIXES) and all(len(cells) <= 2 for cells in rows.values())
        if not is_headerless and (image := next((c for c in first if c.lower().endswith(IMAGE_SUFFIXES)), None)):
            raise CofError(f"{file}, line {line}, names the image {image}. Add a line above it that names the columns.")
        names = ["path", "class"] if is_headerless else first
        rows = {number: cells for number, cells in rows.items() if is_headerless or number != line}
    padded = ((f"line {line}", [*map(unescape_formula, cells), *[""] * len(names)]) for line, cells in rows.items())
    return Table(str(file), names, padded, file)


def _image_keys(named: Columns) -> set[str]:
    """The keys of the columns that may name an image."""
    return {column_key(named.image)} if named.image else {*IMAGE_COLUMNS, *ID_COLUMNS}


def _is_path_and_number(line: str) -> bool:
    path, _, number = line.rpartition(" ")
    return number.isdecimal() and path.lower().endswith(IMAGE_SUFFIXES)


def _json_table(file: Path) -> Table:
    text = read_text(file)
    try:
        records = json.loads(text) if text.lstrip()[:1] == "[" else list(map(json.loads, text.strip().splitlines()))
    except (ValueError, RecursionError) as error:
        raise CofError(f"{file} is neither a JSON list nor JSON lines ({describe(error)}).") from None
    if not all(isinstance(record, dict) for record in records):
        raise CofError(f'{file} must hold a record for each image, such as {{"path": "a.jpg", "class": "horse"}}.')
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = ((f"record {number}", list(map(record.get, header))) for number, record in enumerate(records, start=1))
    return Table(str(file), header, rows, file)


def frame_table(frame: pd.DataFrame) -> Table:
    rows = ((f"row {number}", list(row)) for number, row in enumerate(frame.itertuples(index=False)))
    return Table("The data frame", list(map(str, frame.columns)), rows)


def list_table(table: Table, named: Columns, scratch: Scratch, *, allow_same_names: bool = False) -> list[DatasetImage]:
    """With `allow_same_names`, images that are held as bytes and share a name get their row's number too."""
    remaining = _without_totals(table, named)
    first = next(remaining, None)
    layout = find_layout(table.name, table.header, first[1] if first else [], named)
    rows, others = [], [list[Any]() for _ in layout.others]
    for number, (place, cells) in enumerate(chain(filter(None, [first]), remaining)):
        row = _image_of(table, place, cells, layout, number, scratch)
        if row.name is not None or any(
            class_text(str(cells[column] or "")) not in (None, "nan") for column in layout.others
        ):
            rows.append(row)
            for column, values in zip(layout.others, others, strict=True):
                cell = cells[column]
                cell = cell.get("choices") if isinstance(cell, dict) else cell  # As Label Studio lists several classes.
                values.append(None if isinstance(cell, bytes) else cell)
    columns = {table.header[column]: values for column, values in zip(layout.others, others, strict=True)}
    groups, units = (read_column(table.name, columns, name) or [None] * len(rows) for name in (named.group, named.unit))
    classes = read_classes(table.name, columns, len(rows), named)

    paths = [str(row.name) for row in rows if row.name is not None and row.file is None]
    located = iter(locate_files(paths, table.file.parent if table.file else Path.cwd(), table.file))
    items: dict[str, DatasetImage] = {}
    for number, (row, true_classes) in enumerate(zip(rows, classes, strict=True)):
        if row.name is None:
            if true_classes:
                raise CofError(f"{table.name}, {row.place}, has the class '{true_classes}' and no image.")
            continue
        image_id, file = (row.name, row.file) if row.file else next(located)
        if allow_same_names and row.file and image_id in items:
            image_id = f"{number:06}/{image_id}"
        item = image_with_classes(image_id, true_classes, file)
        item.group, item.unit = groups[number], _unit_digest(units[number])
        earlier = items.setdefault(item.image_id, item)
        if (earlier.group, earlier.unit) != (item.group, item.unit):
            raise CofError(f"{table.name}, {row.place}, lists {item.image_id} again, with another group or unit.")
        if earlier is not item and (earlier.true_class, earlier.content_hash) != (item.true_class, item.content_hash):
            raise CofError(
                f"{table.name}, {row.place}, lists {item.image_id} again, with another class or other bytes."
            )
    if not items:
        raise CofError(f"{table.name} lists no images.")
    return list(items.values())


def _unit_digest(text: str | None) -> str | None:
    """One patient may be typed as `p01` and as `P01`. Taking two units for one only widens the intervals."""
    key = unicodedata.normalize("NFKC", text or "").casefold()
    return None if key in ("", "nan", "n/a", "#n/a") else digest(key)


def _without_totals(table: Table, named: Columns) -> Iterator[tuple[str, Sequence[Any]]]:
    """A class may be called `total loss`, so such a row is kept if another of its cells is an image's bare name."""
    usual = _image_keys(named)
    columns = [number for number, name in enumerate(table.header) if column_key(name) in usual]
    stems = cache(lambda: {file.stem for file in visible_files(table.file.parent)} if table.file else set())
    for place, cells in table.rows:
        if _looks_like_total(cells) and not any(Path(str(cells[column])).name in stems() for column in columns):
            logger.info(f"{table.name}, {place}, is passed over as a row of totals.")
        else:
            yield place, cells


def _looks_like_total(cells: Sequence[Any]) -> bool:
    """Whether a row starts with a spreadsheet's word for a sum, and has no image."""
    filled = [cell for cell in cells if not isinstance(cell, float | None) and not (isinstance(cell, str) and not cell)]
    return bool(filled and isinstance(filled[0], str) and _TOTAL.fullmatch(filled[0])) and not any(
        isinstance(cell, bytes | dict | os.PathLike) or str(cell).lower().endswith(IMAGE_SUFFIXES) for cell in filled
    )


def _image_of(table: Table, place: str, cells: Sequence[Any], layout: Layout, number: int, scratch: Scratch) -> _Row:
    values = [part for column in layout.images for part in _cell_values(cells[column])]
    paths = {str(value) for value in values if isinstance(value, str | os.PathLike) and str(value)}
    content = next((value for value in values if isinstance(value, bytes | bytearray)), None)
    if len(paths) > 1:
        raise CofError(
            f"{table.name}, {place}, names several images: {format_names(sorted(paths))}. Choose with --image-column."
        )
    if content is None:
        numbers = (str(cells[column]) for column in layout.images if isinstance(cells[column], int))
        return _Row(place, next(chain(paths, numbers), None), None)
    file_names = (cells[column] for column in layout.file_names if isinstance(cells[column], str) and cells[column])
    name = next((class_text(cells[column]) for column in layout.ids), None) or next(
        chain(paths, file_names), f"{number:06}"
    )
    # The bytes are written to disk, so that memory use does not grow with the table.
    suffix = Path(name).suffix if Path(name).suffix.lower() in IMAGE_SUFFIXES else ""
    with tempfile.NamedTemporaryFile(suffix=suffix, dir=scratch(), delete=False) as file:
        file.write(content)
    return _Row(place, name.replace("\\", "/"), Path(file.name))


def _cell_values(cell: Any) -> Iterator[Any]:
    """The values in one cell. Hugging Face's datasets store an image as `{"bytes": …, "path": …}`."""
    yield from cell.values() if isinstance(cell, dict) else [cell]
