"""The base class of every segmenter's and edit's settings, and the registry that finds them by name."""

import pkgutil
from functools import cached_property
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import ValidationInfo

from cof_mlflow._util.errors import suggest_name
from cof_mlflow._util.hashing import path_digest
from cof_mlflow._util.settings import Settings, is_stored


class Kind(Settings):
    """One kind of segmenter or edit, with its settings."""

    argument: ClassVar[str | None] = None  # The name of the setting that `ARG` sets in the short form `KIND:ARG`.
    method_version: ClassVar[int] = 1  # Increase it when the same settings would give other masks or pictures.

    kind: str
    name: str  # The name used in result tables and messages. It defaults to the `KIND:ARG` text.

    @classmethod
    def from_argument(cls, kind: str, text: str) -> dict[str, Any]:
        """The settings that the text `KIND:ARG` stands for."""
        if cls.argument is None:
            raise ValueError(f"{kind} takes no argument, but got '{text}'")
        return {cls.argument: text}

    @classmethod
    def to_argument(cls, settings: dict[str, Any]) -> str:
        """The `ARG` of the `KIND:ARG` text that stands for these settings."""
        value = settings.get(cls.argument or "")
        return ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)

    def pinned(self) -> Self:
        """These settings with each pretrained model fixed at one commit, so that the stored test repeats the run."""
        return self

    def identity(self) -> dict[str, Any]:
        """The settings that determine this kind's results, with each file replaced by a hash of its content."""
        settings = self.hashable_settings(exclude={"name", "cache"})
        return {key: path_digest(value) if isinstance(value, Path) else value for key, value in settings.items()}


KindType = TypeVar("KindType", bound=type[Kind])


class Registry:
    """Finds the kinds of segmenter, or of edit, by name: the built-in ones, and those that other packages add.

    Args:
        noun: `segmenter` or `edit`, for messages.
        package: The package of the built-in kinds. Its modules are imported on first use, and each registers its
            own kind. Other packages add theirs under the entry point group of the same name.
        installed: The settings class for a kind that another package adds.
    """

    def __init__(self, noun: str, package: str, installed: type[Kind]) -> None:
        self._noun, self._package, self._installed = noun, package, installed
        self._registered: dict[str, type[Kind]] = {}

    def register(self, kind: KindType) -> KindType:
        """A class decorator that registers a kind. Tests refer to it by the default of its `kind` field."""
        settings: type[Kind] = kind
        self._registered[settings.model_fields["kind"].default] = settings
        return kind

    @cached_property
    def built_in(self) -> dict[str, type[Kind]]:
        for module in pkgutil.iter_modules(import_module(self._package).__path__, f"{self._package}."):
            import_module(module.name)
        return self._registered

    def parse(self, value: Any, info: ValidationInfo) -> Any:
        """Parses one entry of a test's `segmenters` or `edits`. The entry's name defaults to its `KIND:ARG` text."""
        if isinstance(value, Kind):
            return value
        if callable(value):
            value = {"kind": "python", "function": value}
        elif isinstance(value, dict) and len(value) == 1 and "kind" not in value:
            ((key, inner),) = value.items()  # YAML reads `hue: 60` as a mapping, because of the space.
            value = inner | {"kind": key} if isinstance(inner, dict) else f"{key}:{'' if inner is None else inner}"
        argument = ""
        if isinstance(value, str):
            kind, _, argument = (part.strip() for part in value.partition(":"))
            value = {"kind": kind}
        if not isinstance(value, dict) or "kind" not in value:
            raise ValueError(f"write each {self._noun} as KIND:ARG or as a mapping with a `kind`, not {value!r}")
        name = str(value["kind"])
        settings_class = self._settings_class(name, info)
        settings = value | (settings_class.from_argument(name, argument) if argument else {})
        text = f"{name}:{argument or settings_class.to_argument(settings)}".removesuffix(":")
        return settings_class.model_validate({"name": text} | settings, context=info.context)

    def _settings_class(self, name: str, info: ValidationInfo) -> type[Kind]:
        if name in self.built_in:
            return self.built_in[name]
        installed = entry_points(group=self._package).names
        # A stored run must open even where the package that made its segments is not installed.
        if name in installed or is_stored(info):
            return self._installed
        raise ValueError(f"unknown {self._noun} '{name}'. {suggest_name(name, sorted({*self.built_in, *installed}))}")
