"""The settings of a `python:` segmenter or edit, which calls a function that the user wrote."""

import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationInfo, field_serializer, model_validator

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import digest, path_digest
from cof_mlflow._util.settings import ExistingPath, is_stored
from cof_mlflow.kinds.base import Kind
from cof_mlflow.kinds.function_digest import function_digest
from cof_mlflow.kinds.functions import imported_neighbours, load_function


class Plugin(Kind):
    """A user's function, either named in a Python file or passed as an object."""

    kind: str = "python"
    file: ExistingPath | None = None
    function: str | Callable[..., Any]
    # Whether to cache its results on disk. That is off by default, since no key can see the files that it reads.
    cache: bool | None = None

    @classmethod
    def from_argument(cls, kind: str, text: str) -> dict[str, Any]:
        file, _, function = text.rpartition(":")
        if not file.endswith(".py"):
            raise ValueError(f"write a plug-in as python:FILE.py:FUNCTION, not python:{text}")
        return {"file": file, "function": function}

    @classmethod
    def to_argument(cls, settings: dict[str, Any]) -> str:
        return ":".join(_display_name(settings[key]) for key in ("file", "function") if settings.get(key))

    @model_validator(mode="after")
    def _check_file(self, info: ValidationInfo) -> Self:
        if isinstance(self.function, str) and self.file is None and not is_stored(info):
            raise ValueError(f"the plug-in '{self.function}' needs the `file` that defines it")
        if self.cache and callable(self.function):
            raise ValueError("only a plug-in in a file can be cached, since nothing shows when one in memory changes")
        return self

    @field_serializer("file", when_used="json")
    def _defining_file(self, file: Path | None) -> str | None:
        if inspect.isfunction(self.function) and self.function.__qualname__.isidentifier():
            file = Path(self.function.__code__.co_filename).resolve()
        return str(file) if file and file.is_file() else None

    @field_serializer("function", when_used="json")
    def _function_name(self, function: str | Callable[..., Any]) -> str:
        return _display_name(function)

    def load(self) -> Callable[..., Any]:
        if callable(self.function):
            return self.function
        if self.file is None or not self.file.is_file():
            raise CofError(f"The plug-in '{self.function}' is not in a file on this machine, so it cannot run again.")
        return load_function(self.file, self.function)

    def code_digest(self) -> str:
        return digest(self.identity())

    def identity(self) -> dict[str, Any]:
        if callable(self.function):
            return {"kind": self.kind, "function": self._function_digest}
        helpers = [path_digest(file) for file in imported_neighbours(self.file)] if self.file else []
        return super().identity() | ({"helpers": helpers} if helpers else {})

    @cached_property
    def _function_digest(self) -> str:
        """It is taken once, because calling a function may change the values that it holds."""
        return function_digest(self.function)


def _display_name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
