"""Compares installed versions with those that a feature or a model needs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from cof_mlflow._util.errors import CofError


def is_at_least(package: str, least: str) -> bool:
    return Version(version(package)).release >= Version(least).release


def require_version(package: str, least: str, feature: str) -> None:
    if not is_at_least(package, least):
        raise CofError(f"{feature} needs {package} {least} or later, and {version(package)} is installed")


def unmet_requirements(lines: Iterable[str]) -> Iterator[str]:
    """Each line of a requirements file whose package is installed in another version, with that version."""
    for line in lines:
        with suppress(InvalidRequirement, PackageNotFoundError):
            wanted = Requirement(line)
            if not wanted.specifier.contains(installed := version(wanted.name), prereleases=True):
                yield f"{wanted.name}{wanted.specifier} (here {installed})"


def absent_requirements(lines: Iterable[str]) -> Iterator[str]:
    """Each line of a requirements file whose package is not installed."""
    for line in lines:
        try:
            with suppress(InvalidRequirement):
                version(Requirement(line).name)
        except PackageNotFoundError:
            yield line
