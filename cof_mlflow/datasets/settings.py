"""The settings that say how to read the data."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from cof_mlflow._util.settings import OneOrMore, Settings


def _split_pair(given: Any) -> Any:
    pair = re.split(r"\s*,\s*|\s+", given.strip("[]() ")) if isinstance(given, str) else given
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ValueError(f"give the values that become black and white, as in [0, 4095], not {given!r}")
    return pair


def _check_order(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError(f"the lower value comes first, and these are {window[0]:g} and {window[1]:g}")
    return window


WindowSetting = Annotated[tuple[float, float], BeforeValidator(_split_pair), AfterValidator(_check_order)]


class Columns(Settings):
    """The test file's `columns:` block, for a manifest whose column names are not the usual ones."""

    image: str | None = None
    classes: OneOrMore[str] = []  # One column of names or ids, or a column of 0 and 1 for each class.
    group: str | None = None  # Such as the site or the scanner. Accuracy and cues are given for each of its values.
    unit: str | None = None  # Such as the patient. Images with one value are treated as one.
