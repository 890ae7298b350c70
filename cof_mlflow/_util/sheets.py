"""Reads and writes CSV as spreadsheets do. Every cell is read as text, so that `001` and `NA` survive."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from bs4.dammit import UnicodeDammit

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.files import IMAGE_SUFFIXES
from cof_mlflow._util.log import logger

# The header is looked for in this many rows, because a title or Excel's `sep=` line may come before it.
_MAX_HEADER_ROW = 20
_FORMULA = r"'*(?:[\t\r]|\s*[=+\-@])"


class Sheet(NamedTuple):
    header: list[str] | None  # The column names, normalised by `column_key`. None if no row looks like a header.
    rows: dict[int, list[str]]  # The cells of each non-empty row, by line number.
    names: list[str]  # The column names as they are written.


def column_key(name: object) -> str:
    """Normalises a column name for matching: `Image_Path` and `image path` both become `imagepath`."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def read_text(file: Path) -> str:
    """Excel saves "CSV" in Windows' Western encoding, and "Unicode text" as UTF-16."""
    found = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    # Western words are not all accents. Four in a row, or a zero byte, mean that the encoding is another.
    text, is_western = found.unicode_markup or "", not str(found.original_encoding).startswith("utf")
    if "\0" in text or (is_western and re.search(r"[^\0-\x7f]{4}", text)):
        raise CofError(f"{file} is not in an encoding that can be told. Save it as UTF-8, or as 'CSV UTF-8'.")
    if is_western and (words := dict.fromkeys(word for word in re.split(r"[\s,;]", text) if not word.isascii())):
        logger.warning(
            f"{file} is not UTF-8, so it is read as Western text: {format_names(words, 4)}. If those words are "
            "garbled, save it as UTF-8, or as 'CSV UTF-8'."
        )
    return re.sub(r"\r\n?", "\n", text)


def read_sheet(file: Path, is_header: Callable[[list[str]], bool]) -> Sheet:
    """Reads a CSV file with any common delimiter. `is_header` recognises the header row by its column keys."""
    text = read_text(file)
    try:
        candidates = [_parse_rows(text, delimiter) for delimiter in ",;\t|"]
    except csv.Error as error:
        raise CofError(f"{file} is not valid CSV ({error}). Look for a quotation mark that is never closed.") from None
    headers = [
        (len(cells), line, rows)
        for rows in candidates
        for line, cells in list(rows.items())[:_MAX_HEADER_ROW]
        if is_header([column_key(cell) for cell in cells]) and not any(map(_is_image_name, cells))
    ]
    if not headers:
        return Sheet(None, max(candidates, key=lambda rows: min(map(len, rows.values()), default=0)), [])
    width, start, rows = max(headers, key=lambda found: found[0])
    body = {line: cells for line, cells in rows.items() if line > start and cells != rows[start]}
    for line, cells in body.items():
        if any("\n" in cell and (text.count('"') % 2 or _contains_image_name(cell)) for cell in cells):
            raise CofError(f"{file} has a quotation mark that is never closed, so the rows up to line {line} are one.")
        if len(cells) > width:
            raise CofError(
                f"{file}, line {line}, has {len(cells)} cells under {width} columns. "
                "Put quotation marks around a value that holds the separator."
            )
    return Sheet(
        [column_key(cell) for cell in rows[start]],
        {line: cells + [""] * (width - len(cells)) for line, cells in body.items()},
        rows[start],
    )


def _is_image_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _contains_image_name(cell: str) -> bool:
    return any(map(_is_image_name, re.split(r"[,;\t|\n]", cell)))


def _parse_rows(text: str, delimiter: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[reader.line_num] = cells
    return rows


def escape_formula(cell: Any) -> Any:
    """Text that would run as a formula gets a leading apostrophe. If it looks escaped, as `'=1`, it gets a second."""
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell


def unescape_formula(cell: str) -> str:
    return re.sub(f"^'(?={_FORMULA})", "", cell)


def as_csv(table: pd.DataFrame) -> str:
    """Formats a table as CSV that is safe to open in a spreadsheet."""
    texts = {
        name: column.map(escape_formula) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)
    }
    return table.assign(**texts).to_csv(index=False, lineterminator="\n")


def read_own_csv(file: Path, text_columns: list[str]) -> pd.DataFrame:
    """Reads back what `as_csv` wrote."""
    types = dict.fromkeys(text_columns, str)
    table = pd.read_csv(file, dtype=types, encoding="utf-8-sig", keep_default_na=False, na_values=[""])
    for name in table.columns.intersection(text_columns):
        table[name] = table[name].map(unescape_formula, na_action="ignore")
    return table
