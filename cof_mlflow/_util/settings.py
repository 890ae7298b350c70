"""The base class of all user settings, with strict keys, paths relative to their file, and readable errors."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo
from pydantic import model_validator as validates_model

from cof_mlflow._util.errors import CofError, suggest_name

T = TypeVar("T")


class Settings(BaseModel):
    """Immutable settings. An unknown key is an error, and a key without a value is the same as no key."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    def hashable_settings(self, exclude: set[str] | None = None) -> dict[str, Any]:
        """A default may be 0 where a file gives 0.0, and both must have one fingerprint."""
        settings = self.model_dump(exclude=exclude)
        return {key: int(one) if isinstance(one, float) and one.is_integer() else one for key, one in settings.items()}

    @validates_model(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields and cls.model_config["extra"] == "forbid":
                raise ValueError(f"unknown option '{key}'. {suggest_name(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


def as_list(value: Any) -> list[Any]:
    """Turns one value, several values or None into a list."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict | BaseModel):
        return list(value)
    return [value]


def locate(path: str | Path, info: ValidationInfo) -> Path:
    """Makes a user's path absolute. A relative path starts at the folder of the file that it was written in."""
    folder = (info.context or {}).get("folder", Path())
    return Path(folder, Path(str(path).replace("\\", "/")).expanduser()).resolve()


def is_stored(info: ValidationInfo) -> bool:
    """Whether the settings being validated come from a finished run, whose files may be on another machine."""
    return bool((info.context or {}).get("stored"))


def _resolve_existing(path: Path, info: ValidationInfo) -> Path:
    if is_stored(info):
        return path
    found = locate(path, info)
    if not found.exists():
        raise ValueError(f"{found} does not exist")
    return found


ExistingPath = Annotated[Path, AfterValidator(_resolve_existing)]
OneOrMore = Annotated[list[T], BeforeValidator(as_list)]


def validation_error(error: ValidationError, source: str) -> CofError:
    """Turns pydantic's errors into one `CofError` that names each offending key."""
    problems = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"] if not isinstance(part, int) and "[" not in part)
        what = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            what += f", not {problem['input']!r}"
        problems.append(f"{where}: {what}" if where else what)
    return CofError(f"{source}: {'; '.join(dict.fromkeys(problems))}")
