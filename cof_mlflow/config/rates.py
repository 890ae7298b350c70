"""Reads the `LABEL=RATE` values of `--max` and `--allow`."""

import math
from collections.abc import Mapping, Sequence

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.settings import as_list


def read_rate(text: object) -> float:
    """As in `0.05` or `5%`. It is NaN for anything else."""
    text = str(text).strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def rates_by_label(given: str | Sequence[str] | Mapping[str, float], flag: str) -> dict[str, float]:
    """Of two rates for one label, the lower holds."""
    entries = [f"{label}={rate}" for label, rate in given.items()] if isinstance(given, Mapping) else as_list(given)
    rates: dict[str, float] = {}
    for entry in entries:
        label, _, text = (part.strip() for part in str(entry).rpartition("="))
        if not label or not 0 <= (rate := read_rate(text)) <= 1:
            raise CofError(f"{flag} takes LABEL=RATE with a rate from 0 to 1, as in watermark=0.05, not '{entry}'.")
        rates[label] = min(rate, rates.get(label, 1))
    return rates
