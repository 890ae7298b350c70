"""Keeps local paths out of a private run's test. They show the user's name, and how their disk is laid out.

The stored test names an entry of `LOCATIONS_FILE` in place of each, and that file lies beside it.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cof_mlflow._util.errors import CofError

LOCATIONS_FILE = "locations.json"
_ENTRY = f"{LOCATIONS_FILE}#"
_FOLDERS = re.compile(r"(?<=:)(?:[A-Za-z]:)?[/\\](?!/).*[/\\](?=.)")


def without_folders(name: str) -> str:
    """`texture:/home/me/grass.jpg` becomes `texture:grass.jpg`."""
    return _FOLDERS.sub("", name)


def entries_for(settings: Any) -> dict[str, str]:
    """Each path in these nested settings, by the name of its entry."""
    paths = dict.fromkeys(value for value in _values(settings) if isinstance(value, Path))
    return {f"{_ENTRY}{number}": str(path) for number, path in enumerate(paths, 1)}


def names_entries(test_file: Path) -> bool:
    return _ENTRY in test_file.read_text(encoding="utf-8")


def with_paths(settings: Any, test_file: Path) -> Any:
    if not any(isinstance(value, str) and value.startswith(_ENTRY) for value in _values(settings)):
        return settings
    if not (file := test_file.with_name(LOCATIONS_FILE)).is_file():
        raise CofError(f"{test_file} is from a run with --no-samples. Put that run's {LOCATIONS_FILE} beside it.")
    return replaced(settings, json.loads(file.read_bytes())["test"])


def replaced(settings: Any, texts: Mapping[str, str]) -> Any:
    if isinstance(settings, dict):
        return {key: replaced(value, texts) for key, value in settings.items()}
    if isinstance(settings, list):
        return [replaced(value, texts) for value in settings]
    return texts.get(settings, settings) if isinstance(settings, str) else settings


def _values(settings: Any) -> Iterator[Any]:
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _values(value)
    else:
        yield settings
