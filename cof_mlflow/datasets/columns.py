"""Finds the columns of a manifest that hold its images and its classes, and reads the classes from their cells."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cof_mlflow._util.errors import CofError, format_names, suggest_name
from cof_mlflow._util.files import IMAGE_SUFFIXES
from cof_mlflow._util.log import logger
from cof_mlflow._util.sheets import column_key
from cof_mlflow.datasets.dataset import class_text
from cof_mlflow.datasets.settings import Columns
from cof_mlflow.datasets.splits import is_split

IMAGE_COLUMNS = (
    *("path", "image", "file", "filename", "filepath", "imagepath", "imagefile", "imagename", "img", "imgpath"),
    *("bytes", "imagebytes", "content"),
)
_NAMING_COLUMNS = ("imageid", "id")  # These name an image that is held as bytes.
ID_COLUMNS = (*_NAMING_COLUMNS, "imgid", "idcode", "isicid", "imageindex")
CLASS_COLUMNS = ("class", "label", "trueclass", "classname", "target", "category")
_OTHER_CLASS_COLUMNS = (
    "classid",
    "labelname",
    "labelid",
    "categoryid",
    "choice",
    "species",
    "breed",
    "diagnosis",
    "dx",
)
_SEVERAL_CLASS_COLUMNS = ("labels", "classes", "categories", "findinglabels", "choices")
_TAGS = "tags"  # These may be mere keywords, so any other class column comes first.
_PRESENT, _ABSENT, _UNSURE = ("1", "true"), ("0", "false"), ("-1", "")
_BOOKKEEPING = re.compile(r"(k|cv)?fold(id|\d+)?|split|subset|set|partition|is(train|val|test)\w*|index|unnamed\d+")
HOW_TO_NAME = "with --class-column, or `columns: {classes: NAME}` in the test file"


class Layout(NamedTuple):
    """Each field holds the positions of some columns."""

    images: list[int]
    ids: list[int]
    file_names: list[int]
    others: list[int]


def find_layout(source: str, header: Sequence[str], first_row: Sequence[Any], named: Columns) -> Layout:
    """The images are in a column with a usual name, or else one of file names, or else one of ids."""
    keys = list(map(column_key, header))
    ids = [column for column, key in enumerate(keys) if key in ID_COLUMNS]
    usual = [column for column, key in enumerate(keys) if key in IMAGE_COLUMNS]
    images = (
        _positions(source, header, [named.image] if named.image else [])
        or usual
        or [column for column, cell in enumerate(first_row[: len(keys)]) if _holds_image(cell)]
        or ids[:1]
    )
    if not images:
        raise CofError(
            f"{source} has no column of images among: {format_names(header)}. Name it with --image-column, or "
            "call it `path` or `image`."
        )
    naming = [column for column in ids if keys[column] in _NAMING_COLUMNS]
    return Layout(images, naming, usual, [column for column in range(len(keys)) if column not in images])


def _holds_image(cell: Any) -> bool:
    if isinstance(cell, dict):
        return cell.keys() == {"bytes", "path"}
    return isinstance(cell, str) and cell.lower().endswith(IMAGE_SUFFIXES)


def _positions(source: str, header: Sequence[str], names: Sequence[str]) -> list[int]:
    keys = list(map(column_key, header))
    for name in names:
        if column_key(name) not in keys:
            raise CofError(f"{source} has no column '{name}'. {suggest_name(name, header)}")
    return [keys.index(column_key(name)) for name in names]


def read_column(source: str, columns: dict[str, list[Any]], name: str | None) -> list[str | None] | None:
    """The named column as text, with None for a blank cell."""
    if name is None:
        return None
    (position,) = _positions(source, header := list(columns), [name])
    if any(map(np.ndim, cells := columns[header[position]])):
        raise CofError(f"In {source}, '{name}' holds lists. Give each image one value there.")
    # pandas writes 12 as 12.0 once a column has a blank.
    return [
        text and unicodedata.normalize("NFC", re.sub(r"^(\d+)\.0$", r"\1", text)) for text in map(class_text, cells)
    ]


def read_classes(source: str, columns: dict[str, list[Any]], rows: int, named: Columns) -> list[Any]:
    """Each row's class, or its list of classes, or None. `columns` are all that hold no images, by name."""
    header = list(columns)
    taken = {column_key(name) for name in (named.group, named.unit) if name}
    chosen = [header[position] for position in _positions(source, header, named.classes)]
    chosen = chosen or _guess(source, columns, taken)
    if not chosen:
        if others := [name for name in header if name and column_key(name) not in ID_COLUMNS]:
            logger.info(
                f"{source} has no true classes. If one of {format_names(others)} holds them, name it {HOW_TO_NAME}."
            )
        return [None] * rows
    if len(chosen) == 1:
        return _split_classes(chosen[0], columns[chosen[0]])
    if mixed := [name for name in chosen if not _is_flags(columns[name])]:
        raise CofError(f"Of several class columns, each must hold only 0 and 1. In {source}, '{mixed[0]}' does not.")
    flags = {name: list(map(_flag, columns[name])) for name in chosen}
    if unsure := [name for name in chosen if not set(flags[name]).isdisjoint(_UNSURE)]:
        logger.info(f"A blank or -1 under {format_names(unsure)} is read as 0: the image does not have that class.")
    return [[name for name in chosen if flags[name][row] in _PRESENT] for row in range(rows)]


def _guess(source: str, columns: dict[str, list[Any]], taken: set[str]) -> list[str]:
    """The columns whose keys are `taken` hold something else, unless their name says that they hold classes."""
    if len(found := [name for name in columns if column_key(name) in CLASS_COLUMNS]) > 1:
        raise CofError(f"{source} has several class columns: {format_names(found)}. Choose one {HOW_TO_NAME}.")
    for keys in ((*_OTHER_CLASS_COLUMNS, *_SEVERAL_CLASS_COLUMNS), (_TAGS,)):
        found = found or [name for name in columns if column_key(name) in keys]
    if found:
        found = [name for name in found if not column_key(name).endswith("id")] or found
        return found if len(found) == 1 else []
    splits = [name for name in columns if is_split(column_key(name))]
    if list(map(column_key, splits)) == ["train"]:  # With no other split beside it, this is the vehicle.
        splits = []
    possible = [
        name for name in columns if name and name not in splits and not _BOOKKEEPING.fullmatch(column_key(name))
    ]
    possible = [name for name in possible if column_key(name) not in taken]
    guessed = [name for name in possible if _is_flags(columns[name]) and any(map(_flag, columns[name]))]
    for name in possible if guessed else []:
        strays = [cell for cell in columns[name] if not _is_flags([cell])]
        if 0 < len(strays) < sum(_flag(cell) in (*_PRESENT, *_ABSENT) for cell in columns[name]):
            logger.warning(f"In {source}, '{name}' is not read as a class: it holds '{strays[0]}' beside 0 and 1.")
    if len(guessed) < 2:
        guessed = [name for name in possible if len(columns) == 1 and _may_be_classes(columns[name])]
    if guessed:
        logger.info(f"The true classes are read from {format_names(guessed)}. To change that, name them {HOW_TO_NAME}.")
    return guessed


def _flag(cell: Any) -> str:
    """`1.0` and `1,00` become `1`, and a missing value becomes empty."""
    text = str(cell).lower()
    with suppress(ValueError):
        text = f"{float(text.replace(',', '.')):g}"
    return "" if text in ("nan", "none", "<na>", "na", "n/a", "null", "-") else text


def _is_flags(cells: list[Any]) -> bool:
    return all(_flag(cell) in (*_PRESENT, *_ABSENT, *_UNSURE) for cell in cells)


def _may_be_classes(cells: list[Any]) -> bool:
    values = set(map(str, cells))
    return 1 < len(values) <= len(cells) / 2 and not all(map(is_split, values))


def _split_classes(column: str, cells: list[Any]) -> list[Any]:
    cells = [_from_json(cell) if isinstance(cell, str) and cell.startswith(("[", "{")) else cell for cell in cells]
    cells = [
        list(cell) if hasattr(cell, "__len__") and not isinstance(cell, str) else class_text(cell) for cell in cells
    ]
    if _is_multi_hot([cell for cell in cells if cell is not None]):
        logger.info(f"The lists under '{column}' are read as a 0 or 1 for each class, in the order of the class ids.")
        return [cell and np.flatnonzero(cell).tolist() for cell in cells]
    if separator := _separator(column, {cell for cell in cells if isinstance(cell, str)}):
        logger.info(f"The cells under '{column}' are read as several classes, separated by '{separator}'.")
        return [cell.split(separator) if isinstance(cell, str) else cell for cell in cells]
    return cells


def _is_multi_hot(cells: list[Any]) -> bool:
    return bool(cells) and all(
        isinstance(cell, list) and len(cell) == len(cells[0]) > 1 and all(value in (0, 1) for value in cell)
        for cell in cells
    )


def _separator(column: str, texts: set[str]) -> str | None:
    """A space separates classes only if both its sides also stand alone, so `hot dog` stays whole beside `dog`."""
    if column_key(column) not in (*_SEVERAL_CLASS_COLUMNS, _TAGS):
        parts = {part.strip() for text in texts if "|" in text for part in text.split("|")}
        if parts and parts.isdisjoint(texts):
            logger.info(f"Each cell under '{column}' is read as one class. To split them at '|', call it `labels`.")
            return None
        return "|" if parts else None
    if mark := next((mark for mark in "|;," if any(mark in text for text in texts)), None):
        return mark
    phrases = sorted(text.split() for text in texts if " " in text)
    halves = ({" ".join(words[:at]), " ".join(words[at:])} for words in phrases for at in range(1, len(words)))
    if phrases and (all("".join(words).isdecimal() for words in phrases) or any(pair <= texts for pair in halves)):
        return " "
    if phrases:
        logger.info(f"'{' '.join(phrases[0])}' under '{column}' is read as one class. Separate several with '|'.")
    return None


def _from_json(text: str) -> Any:
    """A list as JSON or as pandas or NumPy writes one, or Label Studio's `{"choices": […]}`."""
    if re.fullmatch(r"\[\s*(\d+\.?\s+)*\d+\.?\s*\]", text):
        return list(map(int, re.findall(r"\d+", text)))
    for form in (text, re.sub(r"'([^']*)'", lambda match: json.dumps(match[1]), text)):
        try:
            value = json.loads(form)
        except (ValueError, RecursionError):
            continue
        return value.get("choices", text) if isinstance(value, dict) else value
    return text
