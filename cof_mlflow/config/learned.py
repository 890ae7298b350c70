"""Keeps a test file short enough to edit. What a scan has learned, and any probe's picture, go in a file beside it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cof_mlflow._util.errors import CofError, describe

LEARNED_KEY, _SUFFIX = "learned", ".learned.json"
_SECTIONS = ("segmenters", "subject", "probes")
_BULKY_KEYS = ("detectors", "detector", "colours", "opaque", "masks", "png")


def set_aside(options: dict[str, Any], file: Path) -> tuple[dict[str, Any], dict[Path, str]]:
    """The options with a short name in place of each bulky value, and the text of the file that has those."""
    values: dict[str, Any] = {}

    def name_of(value: Any) -> str:
        values[name := f"{LEARNED_KEY}-{len(values) + 1}"] = value
        return name

    short = options | _replaced({key: options[key] for key in _SECTIONS}, name_of)
    beside = file.with_name(file.stem + _SUFFIX)
    return (short | {LEARNED_KEY: beside.name}, {beside: json.dumps(values)}) if values else (options, {})


def put_back(options: dict[str, Any], file: Path) -> dict[str, Any]:
    if LEARNED_KEY not in options:
        return options
    options, beside = (
        {key: options[key] for key in options if key != LEARNED_KEY},
        file.parent / str(options[LEARNED_KEY]),
    )
    try:
        values = dict(json.loads(beside.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise CofError(
            f"{file} needs {beside}, which cannot be read ({describe(error)}). Keep the two together."
        ) from None
    return dict(_replaced(options, lambda name: values.get(name, name) if isinstance(name, str) else name))


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_replaced(one, replace) for one in value]
    if not isinstance(value, dict):
        return value
    return {key: replace(one) if key in _BULKY_KEYS and one else _replaced(one, replace) for key, one in value.items()}
