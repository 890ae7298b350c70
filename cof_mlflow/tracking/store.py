"""The store that MLflow is pointed at, and its errors in our words."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.utils.uri import is_http_uri

from cof_mlflow.core.errors import CofError, describe
from cof_mlflow.core.secrets import redact_uri

REPORT = "/artifacts/report.html"  # After a run's page.


@contextmanager
def mlflow_errors(doing: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise CofError(f"Cannot {doing} in {store_name()}: {describe(error).partition(': ')[2]}{remedy}") from error


def is_missing(error: MlflowException) -> bool:
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")


def store_name() -> str:
    return redact_uri(mlflow.get_tracking_uri())


def run_page(experiment_id: str, run_id: str) -> str:
    """Relative to the MLflow UI."""
    return f"#/experiments/{experiment_id}/runs/{run_id}"


def page_of(run_id: str) -> str:
    return run_page(mlflow.get_run(run_id).info.experiment_id, run_id)


def where_to_see(page: str) -> str:
    if is_http_uri(mlflow.get_tracking_uri()):
        return f"{store_name().replace('***@', '').rstrip('/')}/{page}"
    if store_name().startswith("databricks"):
        return f"{page} in your workspace"
    return f"http://127.0.0.1:5000/{page} after `{ui_command()}`"


def ui_command() -> str:
    return f"mlflow ui --backend-store-uri {shlex.quote(store_name())}"
