"""Errors, and the wording that their messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

from cof_mlflow._util.redaction import redact

_LONGEST_NAME = 1_000


class CofError(Exception):
    """A problem that the user can fix. The message names the culprit and the remedy."""


class ImageError(CofError):
    """One image cannot be explained. It is skipped, and the run goes on."""


class EditError(CofError):
    """One edit produced no usable picture. It is recorded as failed, and the run goes on."""


class BatchTooLarge(CofError):
    """The model cannot take so many pictures at once. A smaller batch is tried, if there is one."""


def describe(error: BaseException, limit: int = 400) -> str:
    """Formats any exception as one line, with credentials masked."""
    if isinstance(error, CofError):
        return redact(str(error))
    text = " ".join(redact(str(error)).split())
    return f"{type(error).__name__}: {text[:limit]}{'…' * (len(text) > limit)}".removesuffix(": ")


def format_names(names: Iterable[object], limit: int = 8) -> str:
    """Lists the first `limit` names, and says how many more there are."""
    listed = [str(name) for name in names]
    limit += len(listed) == limit + 1 > 2  # "And 1 more" would take as much room as the name.
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return (", ".join(listed[:limit]) or "none") + more


def suggest_name(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice closest to `word`, or lists the choices if none is close."""
    by_case = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), by_case, n=1, cutoff=0.7):
        return f"Did you mean '{by_case[close[0]]}'?"
    return f"Choose from: {format_names(by_case.values(), 12)}."


def require(module: str, extra: str | None) -> ModuleType:
    """Import an optional dependency, or say how to install it: with one of our extras, or else by its own name."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        remedy = (
            f'In your clone of cof-mlflow, run: pip install ".[{extra}]"' if extra else f"Run: pip install {module}"
        )
        raise CofError(f"This needs {error.name or module}, which is not installed. {remedy}") from error


def check_name_lengths(names: Iterable[str | None], what: str) -> None:
    """A name is repeated in every row of the tables, so a very long one would fill the memory."""
    for name in names:
        if name and len(name) > _LONGEST_NAME:
            raise CofError(
                f"The {what} '{name[:40]}…' has {len(name):,} characters, and the limit is {_LONGEST_NAME:,}."
            )


def check_positive(**numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < 1:
            raise CofError(f"--{name.replace('_', '-')} must be 1 or more, not {number}.")
