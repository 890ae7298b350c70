"""Resolves a model URI to one fixed model: its files, its logged model and its registry version."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from cof_mlflow._util.errors import CofError, format_names, suggest_name
from cof_mlflow._util.log import logger
from cof_mlflow._util.redaction import redact_uri
from cof_mlflow.tracking.checkpoints import refuse_checkpoint
from cof_mlflow.tracking.errors import is_missing, mlflow_errors, store_name
from cof_mlflow.tracking.unity_catalog import is_unity_catalog

NO_MODEL = "none"
_URI_FORMS = "models:/NAME/3, models:/NAME@ALIAS, models:/m-ID or runs:/RUN/NAME"


@dataclass(frozen=True)
class ModelRef:
    uri: str  # This is never an alias, which could move during the run.
    name: str
    version: str | None = None  # None for a model that is not in the registry.
    model_id: str | None = None
    registered_at: int | None = None  # Tells this version from a later one with the same name and number.

    @property
    def title(self) -> str:
        return f"{self.name} v{self.version}" if self.version else self.name


def resolve_model(uri: str) -> ModelRef:
    if uri.startswith(("http://", "https://")):
        raise CofError(f"--model takes {_URI_FORMS}. For a served model, give --endpoint {redact_uri(uri)}.")
    with mlflow_errors(f"find the model {uri}"):
        if uri.startswith("models:/") and not re.fullmatch(r"models:/m-\w+/?", uri):
            return _ref_to_version(find_version(uri))
        if ":/" not in uri and not Path(uri, "MLmodel").is_file():
            refuse_checkpoint(uri, uri)
            raise CofError(f"'{uri}' is not a model. Write {_URI_FORMS}, or give a folder with an MLmodel file.")
        model = _read_mlmodel(uri, uri)
        name, versions = _registrations(model, uri)
        if len(versions) == 1:
            return _ref_to_version(versions[0])
    if versions:
        named = format_names(map(_uri_of, versions))
        logger.warning(f"{uri} is registered several times ({named}). Name one of them to attach the result.")
    return ModelRef(uri, name, None, model.model_id)


def find_version(uri: str) -> ModelVersion:
    """The registry version that `models:/NAME/NUMBER`, `…@ALIAS`, `…/latest` or `…/STAGE` means now."""
    match = re.fullmatch(r"models:/([^/]+)([/@])([^/@]+)/?", uri)
    if match is None:
        raise CofError(f"'{uri}' names no model version. Write {_URI_FORMS}.")
    name, separator, selector = match.groups()
    client = MlflowClient()
    registered = _registered_model(client, name)
    if separator == "@" and selector != "latest":
        if selector not in registered.aliases and is_unity_catalog():
            selector = selector.lower()  # That is how it stores aliases.
        if selector not in registered.aliases:
            raise CofError(
                f"The model '{name}' has no alias '{selector}'. Its aliases: {format_names(registered.aliases)}."
            )
        return client.get_model_version(name, registered.aliases[selector])
    if selector.isdecimal():
        try:
            return client.get_model_version(name, selector)
        except MlflowException as error:
            if not is_missing(error):
                raise
    # Unity Catalog has no stages, and lists no latest versions.
    latest = sorted(
        registered.latest_versions or all_versions(name), key=lambda version: int(version.version), reverse=True
    )
    for version in latest:
        if selector.lower() in ("latest", str(version.current_stage).lower()):
            return version
    newest = f" The latest is {latest[0].version}." if latest else ""
    raise CofError(f"The model '{name}' has no version '{selector}'.{newest}")


def experiment_of(model: ModelRef) -> str | None:
    """The id of the experiment that the model was logged in, if that is in this store and still in use."""
    client = MlflowClient()
    with suppress(MlflowException):
        if logged := _logged_model(model.model_id):
            experiment_id = logged.experiment_id
        elif model.version and (run_id := client.get_model_version(model.name, model.version).run_id):
            experiment_id = client.get_run(run_id).info.experiment_id
        else:
            return None
        return str(experiment_id) if client.get_experiment(experiment_id).lifecycle_stage == "active" else None
    return None


def _registrations(model: Model, uri: str) -> tuple[str, list[ModelVersion]]:
    """A name for a model that was given by id or by path, and the registry versions that point at it."""
    client = MlflowClient()
    if (logged := _logged_model(model.model_id)) is None:
        model.model_id = None
        return Path(uri).name, []
    versions = {}
    for entry in json.loads(logged.tags.get("mlflow.modelVersions", "[]")):
        try:
            versions[entry["name"], str(entry["version"])] = client.get_model_version(entry["name"], entry["version"])
        except MlflowException as error:
            if not is_missing(error):  # The tag outlives a deleted version.
                raise
    # A name that was deleted and registered again has other models under the same numbers.
    matching = [version for version in versions.values() if Model.load(_uri_of(version)).model_id == model.model_id]
    return logged.name, matching


def _logged_model(model_id: str | None) -> LoggedModel | None:
    """None if this tracking store does not know the id, and so would refuse metrics that are logged against it.

    That is so for a model from another store, with a separate registry, and on an MLflow 2 server.
    """
    try:
        return MlflowClient().get_logged_model(model_id) if model_id else None
    except MlflowException as error:
        if is_missing(error) or error.error_code == "ENDPOINT_NOT_FOUND":
            return None
        raise


def _read_mlmodel(uri: str, source: str) -> Model:
    try:
        return Model.load(uri)
    except (MlflowException, OSError):
        refuse_checkpoint(uri, source)
        raise


def _uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def _ref_to_version(version: ModelVersion) -> ModelRef:
    model_id = _read_mlmodel(_uri_of(version), str(version.source)).model_id
    model_id = model_id if _logged_model(model_id) else None
    return ModelRef(_uri_of(version), version.name, str(version.version), model_id, version.creation_timestamp)


def no_model(data_name: str) -> ModelRef:
    """What a scan of the data alone records in place of a model."""
    return ModelRef(NO_MODEL, data_name)


def function_model(function: object) -> ModelRef:
    name = getattr(function, "__name__", type(function).__name__)
    return ModelRef(f"python:{name}", name)


def served_model(endpoint: str) -> ModelRef:
    """What a run records of a served model that no --model names."""
    return ModelRef(redact_uri(endpoint), urlsplit(endpoint).netloc.rpartition("@")[2] or "endpoint")


def download_description(model: ModelRef, scratch: Path) -> Path:
    """A folder with only the model's MLmodel file."""
    with mlflow_errors(f"read {model.uri}"):
        Model.load(model.uri).save(scratch / "MLmodel")
    return scratch


def download_model(model: ModelRef, scratch: Path) -> Path:
    if Path(model.uri).is_dir():
        return Path(model.uri)
    with mlflow_errors(f"download {model.uri}"):
        return Path(mlflow.artifacts.download_artifacts(model.uri, dst_path=str(scratch)))


def all_versions(name: str) -> list[ModelVersion]:
    """A registered model's versions, the oldest first."""
    client = MlflowClient()
    with mlflow_errors(f"list the versions of {name}"):
        _registered_model(client, name)
        # A filter has no way to escape a quote, so a wildcard stands for it. Unity Catalog has neither.
        pattern = re.sub(r"""['"\\]""", "_", name)
        found = mlflow.search_model_versions(filter_string=f"name {'=' if pattern == name else 'LIKE'} '{pattern}'")
        # A search leaves out the aliases, and in Unity Catalog the tags too.
        numbers = sorted(int(version.version) for version in found if version.name == name)
        return [client.get_model_version(name, str(number)) for number in numbers]


def _registered_model(client: MlflowClient, name: str) -> RegisteredModel:
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if not is_missing(error):
            raise
        names = [model.name for model in client.search_registered_models(max_results=200)]
        hint = suggest_name(name, names) if names else "It has no registered models: is MLFLOW_TRACKING_URI set?"
        raise CofError(f"There is no model '{name}' in {store_name()}. {hint}") from None


def model_tag(model_name: str, key: str) -> str | None:
    with mlflow_errors(f"read the model {model_name}"):
        return MlflowClient().get_registered_model(model_name).tags.get(key)
