"""Finds the registry version that a run explained. A model may have been renamed since, or its name used again."""

from collections.abc import Mapping
from contextlib import suppress

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cof_mlflow._util.errors import CofError
from cof_mlflow.tracking.errors import is_missing

# A run's tag. MLflow opens a comparison of runs on a plot of the params that differ, where a timestamp says nothing.
REGISTERED_AT = "cof_model_registered_at"


def params_of(run: Run) -> dict[str, str]:
    return run.data.params | {key: value for key, value in run.data.tags.items() if key == REGISTERED_AT}


def key_of_version(version: ModelVersion) -> str:
    """A version's number and the millisecond of its registration. Both survive a rename."""
    return f"{version.version}@{version.creation_timestamp}"


def key_of_run(params: Mapping[str, str]) -> str | None:
    """The key of the version that the run with these params explained, or None if that was no registry version."""
    number = str(params.get("cof_model_version", ""))
    return f"{number}@{params[REGISTERED_AT]}" if number.isdecimal() else None


def explained_version(params: Mapping[str, str]) -> ModelVersion:
    name, number, key = params["cof_model_name"], params["cof_model_version"], key_of_run(params)
    if (named := _version(name, number)) and key_of_version(named) == key:
        return named
    with suppress(MlflowException):  # Unity Catalog searches by name only.
        for version in mlflow.search_model_versions(filter_string=f"version_number = {int(number)}"):
            if key_of_version(version) == key:
                return MlflowClient().get_model_version(version.name, number)
    if named:
        raise CofError(f"{name} v{number} was registered again after this run, so it is another model.")
    raise CofError(f"This run explained {name} v{number}, which is no longer in the registry.")


def is_run_of(run: Run, version: ModelVersion) -> bool:
    """Two models can get a version in the same millisecond, and then only the name tells them apart."""
    params = params_of(run)
    if key_of_run(params) != key_of_version(version):
        return False
    other = params["cof_model_name"] != version.name and _version(params["cof_model_name"], version.version)
    return not (other and key_of_version(other) == key_of_version(version))


def _version(name: str, number: str) -> ModelVersion | None:
    try:
        return MlflowClient().get_model_version(name, number)
    except MlflowException as error:
        if is_missing(error):
            return None
        raise
