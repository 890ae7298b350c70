"""The phrases that a concept's name is chosen from."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from cof_mlflow._util.settings import locate
from cof_mlflow._util.sheets import read_text

PHRASES_FILE = Path(__file__).with_name("phrases.txt")
_MAX_PHRASES = 2_000  # Each takes a fifth of a second, the first time that it is used.


def built_in_phrases() -> list[str]:
    return _phrases_in(read_text(PHRASES_FILE))


def phrases_for_marks_only() -> list[str]:
    return _phrases_in(read_text(PHRASES_FILE).partition("# The phrases above are for marks only.")[0])


def _phrases_in(text: str) -> list[str]:
    """One on each line. A line that starts with `# ` is a comment."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    return list(dict.fromkeys(line for line in lines if line and not line.startswith("# ")))


def _read_if_file(given: Any, info: ValidationInfo) -> Any:
    if not isinstance(given, str | PathLike):
        return given
    if not (file := locate(Path(given), info)).is_file():
        raise ValueError(f"{file} is no file")
    return _phrases_in(read_text(file))


Vocabulary = Annotated[list[str], Field(max_length=_MAX_PHRASES), BeforeValidator(_read_if_file)]
