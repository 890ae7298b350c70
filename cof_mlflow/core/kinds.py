"""How a segmenter or an edit is written in a test: `KIND:ARG`, a mapping, or a function."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ValidationInfo, field_serializer, model_validator

from cof_mlflow.core.errors import CofError, suggest
from cof_mlflow.core.hashing import digest, path_digest
from cof_mlflow.core.options import ExistingPath, Options, is_stored
from cof_mlflow.core.plugins import function_digest, imported_neighbours, load_function


class Kind(Options):
    """One kind of segmenter or edit, with its settings."""

    argument: ClassVar[str | None] = None  # The setting that `KIND:ARG` carries.
    kind: str

    @classmethod
    def from_argument(cls, text: str) -> dict[str, Any]:
        if cls.argument is None:
            raise ValueError(f"{cls.model_fields['kind'].default} takes no argument, but got '{text}'")
        return {cls.argument: text}

    @classmethod
    def to_argument(cls, settings: dict[str, Any]) -> str:
        value = settings.get(cls.argument or "")
        return ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)

    def pinned(self) -> Self:
        """With each pretrained model at one commit, so that the stored test repeats the run."""
        return self

    def identity(self) -> dict[str, Any]:
        """What decides this kind's results, with files hashed by content.

        Defaults are left out, so that a release which adds a setting keeps the fingerprints of stored runs.
        """
        settings = self.model_dump(exclude_defaults=True, exclude={"name", "cache"}) | {"kind": self.kind}
        return {key: path_digest(value) if isinstance(value, Path) else value for key, value in settings.items()}


class Plugin(Kind):
    """A function of the user's: named in a file, or given in memory."""

    kind: str = "python"
    file: ExistingPath | None = None
    function: str | Callable[..., Any]
    cache: bool | None = (
        None  # Keep its results on disk; by default only a segmenter's, from a file, without `context`.
    )

    @classmethod
    def from_argument(cls, text: str) -> dict[str, Any]:
        file, _, function = text.rpartition(":")
        if not file.endswith(".py"):
            raise ValueError(f"write a plug-in as python:FILE.py:FUNCTION, not python:{text}")
        return {"file": file, "function": function}

    @classmethod
    def to_argument(cls, settings: dict[str, Any]) -> str:
        return ":".join(_name(settings[key]) for key in ("file", "function") if settings.get(key))

    @model_validator(mode="after")
    def _has_a_file(self, info: ValidationInfo) -> Self:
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
        return _name(function)

    def load(self) -> Callable[..., Any]:
        if callable(self.function):
            return self.function
        if self.file is None or not self.file.is_file():
            raise CofError(f"The plug-in '{self.function}' is not in a file on this machine, so it cannot run again.")
        return load_function(self.file, self.function)

    def neighbours(self) -> list[Path]:
        return imported_neighbours(self.file) if self.file else []

    def code_digest(self) -> str:
        return digest(self.identity(), [path_digest(file) for file in self.neighbours()])

    def identity(self) -> dict[str, Any]:
        if callable(self.function):
            return {"kind": self.kind, "function": function_digest(self.function)}
        return super().identity()


def _name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)


def parse_kind(value: Any, kinds: Iterable[type[Kind]], what: str, info: ValidationInfo) -> Any:
    """One entry of a test's `segmenters` or `edits`. Its name defaults to its `KIND:ARG` text."""
    if isinstance(value, Kind):
        return value
    if callable(value):
        value = {"kind": "python", "function": value}
    elif isinstance(value, dict) and len(value) == 1 and "kind" not in value:
        ((key, inner),) = value.items()  # `hue: 60`, which YAML reads as a mapping because of the space.
        value = inner | {"kind": key} if isinstance(inner, dict) else f"{key}:{'' if inner is None else inner}"
    argument = ""
    if isinstance(value, str):
        kind, _, argument = (part.strip() for part in value.partition(":"))
        value = {"kind": kind}
    if not isinstance(value, dict) or "kind" not in value:
        raise ValueError(f"write each {what} as KIND:ARG or as a mapping with a `kind`, not {value!r}")
    by_name = {kind.model_fields["kind"].default: kind for kind in kinds}
    name = str(value["kind"])
    if name not in by_name:
        raise ValueError(f"unknown {what} '{name}'. {suggest(name, by_name)}")
    chosen = by_name[name]
    settings = value | (chosen.from_argument(argument) if argument else {})
    text = f"{name}:{argument or chosen.to_argument(settings)}".removesuffix(":")
    return chosen.model_validate({"name": text} | settings, context=info.context)
