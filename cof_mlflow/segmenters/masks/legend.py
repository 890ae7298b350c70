"""Reads a legend: the file that maps the values or colours of label PNGs to label names."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ImageColor

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.sheets import read_sheet, read_text
from cof_mlflow._util.yaml_text import read_yaml

_LEGEND_STEMS, _LEGEND_SUFFIXES = (
    ("legend", "labelmap", "labels", "classes", "class_dict"),
    (".json", ".yaml", ".yml", ".csv", ".tsv", ".txt"),
)
_NAME_COLUMNS, _INDEX_COLUMNS, _COLOUR_COLUMNS = (
    ("name", "label", "class"),
    ("index", "id", "value"),
    ("colour", "color", "rgb"),
)


_RGB, _SEPARATOR = r"(?P<code>\d+[\s,]+\d+[\s,]+\d+)", r"[\s:,;=]+"
_LINE_PATTERNS = (
    rf"(?P<name>.+?){_SEPARATOR}{_RGB}(:.*)?",  # CVAT writes this form.
    rf"{_RGB}{_SEPARATOR}(?P<name>.+)",  # CamVid uses this form.
    rf"(?P<code>\d+){_SEPARATOR}(?P<name>.+)",
    rf"(?P<name>.+?){_SEPARATOR}(?P<code>\d+|#[0-9a-fA-F]{{6}})",
)


class Legend(NamedTuple):
    by_index: dict[int, str]
    by_colour: dict[int, str]  # 0xRRGGBB


def legend_files(folder: Path) -> list[Path]:
    files = folder.iterdir()
    return [file for file in files if file.stem.lower() in _LEGEND_STEMS and file.suffix.lower() in _LEGEND_SUFFIXES]


def find_legend(folder: Path) -> Path:
    found = legend_files(folder)
    if len(found) != 1:
        raise CofError(
            f"{folder} must hold one legend, such as legend.csv, and holds: {format_names(f.name for f in found)}. "
            "Or name it in the test file: {kind: masks, path: …, legend: …}."
        )
    return found[0]


def read_legend(file: Path) -> Legend:
    read = {".csv": _from_sheet, ".tsv": _from_sheet, ".txt": _from_lines}.get(file.suffix.lower(), _from_mapping)
    legend = Legend({}, {})
    for code, name in read(file):
        code, name = _normalise_code(code), unicodedata.normalize("NFC", str(name).strip())
        if not name or not _is_code(code):
            raise CofError(f"{file} gives '{name}' the value '{code}'. Pair each name with an index, #rrggbb or R,G,B.")
        known, key = (legend.by_index, int(code)) if code.isdecimal() else (legend.by_colour, _pack_colour(code))
        if known.setdefault(key, name) != name:
            raise CofError(f"{file} gives {code} to both '{known[key]}' and '{name}'.")
    if not any(legend):
        raise CofError(f"{file} names no label.")
    return legend


def _from_mapping(file: Path) -> list[tuple[Any, Any]]:
    try:
        entries = json.loads(read_text(file)) if file.suffix.lower() == ".json" else read_yaml(file)
    except (ValueError, RecursionError) as error:
        raise CofError(f"{file} is not valid JSON: {error}.") from None
    if isinstance(entries, list) and all(isinstance(name, str) for name in entries):
        return list(enumerate(entries))
    if not isinstance(entries, dict):
        raise CofError(f"{file} must map each index or colour to a name, or list the names from index 0.")
    if all(_is_code(_normalise_code(key)) and not isinstance(value, list | dict) for key, value in entries.items()):
        return [(code, name or "") for code, name in entries.items()]
    return [(code, name) for name, code in entries.items()]


def _from_lines(file: Path) -> list[tuple[Any, Any]]:
    """Reads a text file with a name and an index or colour on each line, or with bare names numbered from 0."""
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip() and not line.startswith("#")]
    candidates = [[re.fullmatch(pattern, line) for line in lines] for pattern in _LINE_PATTERNS]
    for matches in candidates:
        if all(matches):
            return [(match["code"], match["name"]) for match in matches if match]
    closest = max(candidates, key=lambda matches: sum(map(bool, matches)))
    # If most lines are pairs, the others are mistakes. If few are, they are bare names that happen to contain a number.
    if 2 * sum(map(bool, closest)) >= len(lines):
        raise CofError(f"{file} pairs names with values, but not in the line '{lines[closest.index(None)]}'.")
    return list(enumerate(lines))


def _from_sheet(file: Path) -> list[tuple[Any, Any]]:
    header, rows, _ = read_sheet(file, lambda keys: len(keys) > 1 and any(key in _NAME_COLUMNS for key in keys))
    entries = []
    for cells in rows.values():
        row = dict(zip(header or ("index", "name"), [*cells, ""], strict=False))
        codes: list[Any] = [row[key] for key in (*_INDEX_COLUMNS, *_COLOUR_COLUMNS) if row.get(key)]
        codes += [[row[key] for key in keys] for keys in ("rgb", ("red", "green", "blue")) if set(keys) <= set(row)]
        entries += [(code, next(row[key] for key in _NAME_COLUMNS if key in row)) for code in codes or [""]]
    return entries


def _normalise_code(value: Any) -> str:
    """Normalises a label's code, which is an index or a colour, to text such as `3`, `#ff0000` or `255,0,0`."""
    return (
        ",".join(map(str, value))
        if isinstance(value, list)
        else re.sub(r"(?<=\d)[\s,]+(?=\d)", ",", str(value).strip(" ()[]").removesuffix(".0"))
    )


def _is_code(code: str) -> bool:
    if re.fullmatch(r"[0-9]{1,3}(,[0-9]{1,3}){2}", code):
        return max(map(int, code.split(","))) < 256
    return bool(re.fullmatch(r"[0-9]{1,10}|#[0-9a-fA-F]{6}", code))


def _pack_colour(code: str) -> int:
    red, green, blue = ImageColor.getrgb(code if code.startswith("#") else f"rgb({code})")[:3]
    return red << 16 | green << 8 | blue
