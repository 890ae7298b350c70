"""Addresses of pages in the MLflow UI, or in a Databricks workspace."""

import shlex
from importlib import import_module
from importlib.util import find_spec
from urllib.parse import quote

import mlflow
from mlflow.utils.uri import is_databricks_uri, is_http_uri

from cof_mlflow.tracking.errors import store_name
from cof_mlflow.tracking.unity_catalog import is_unity_catalog

REPORT = "/artifacts/report.html"  # Append this to the address of a run's page.


def _is_databricks() -> bool:
    return bool(is_databricks_uri(mlflow.get_tracking_uri()))


def run_page(experiment_id: str, run_id: str) -> str:
    """The address of the run's page, relative to the UI."""
    return f"{'/ml' if _is_databricks() else '#'}/experiments/{experiment_id}/runs/{run_id}"


def page_of(run_id: str) -> str:
    return run_page(mlflow.get_run(run_id).info.experiment_id, run_id)


def version_page(name: str, version: str) -> str:
    if _is_databricks() and is_unity_catalog():
        return f"/explore/data/models/{quote(name, safe='').replace('.', '/')}/version/{version}"
    return f"{'/ml' if _is_databricks() else '#'}/models/{quote(name, safe='')}/versions/{version}"


def link(page: str, path: str = "") -> str:
    """The address of a page, or of a `path` below it, with any workspace. MLflow's UI needs that to find it."""
    workspace = None
    if find_spec("mlflow.utils.workspace_context"):  # Older releases of MLflow have no workspaces.
        workspace = import_module("mlflow.utils.workspace_context").get_request_workspace()
    return page + path + (f"?workspace={quote(workspace, safe='')}" if workspace and workspace != "default" else "")


def web_address(page: str) -> str | None:
    """The page's full address, or None if the store is not an HTTP server."""
    return f"{store_name().replace('***@', '').rstrip('/')}/{page}" if is_http_uri(mlflow.get_tracking_uri()) else None


def where_to_see(page: str) -> str:
    """The page's full address, or else directions to it."""
    if address := web_address(page):
        return address
    if _is_databricks():
        return f"{page} in your workspace"
    return f"http://127.0.0.1:5000/{page} after `{ui_command()}`"


def ui_command() -> str:
    return f"mlflow ui --backend-store-uri {shlex.quote(store_name())}"
