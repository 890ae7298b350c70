"""Closes the runs of commands that were killed, and so could not close them themselves.

A run has a marker in the cache until it is closed, and its process holds a lock on that.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from cof_mlflow._util.disk_cache import UNFINISHED
from cof_mlflow._util.files import cache_folder
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.scratch import remove_abandoned_folders
from cof_mlflow.tracking.errors import is_missing


@contextmanager
def marked_as_alive(run_id: str) -> Iterator[Path]:
    """Gives the marker, which is to be deleted once the run is closed."""
    marker = _markers() / f"{run_id}.run"
    with ExitStack() as stack:
        with suppress(OSError):  # A run works without a cache too.
            marker.parent.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_unused_lock, marker)
            stack.enter_context(FileLock(marker.with_suffix(".lock")))
            marker.touch()
        yield marker


def tidy_up() -> None:
    """After killed commands, it deletes their temporary folders and marks their runs in this store as failed."""
    remove_abandoned_folders()
    for marker in _markers().glob("*.run"):
        with suppress(OSError, MlflowException):  # The run is alive, or its store is still away.
            with FileLock(marker.with_suffix(".lock"), timeout=0):
                _close(marker.stem)
                marker.unlink()
            _remove_unused_lock(marker)


def _close(run_id: str) -> None:
    client = MlflowClient()
    try:
        if client.get_run(run_id).info.status == "RUNNING":
            client.set_tag(run_id, "cof_error", "Its command was killed, or lost the tracking server.")
            client.update_run(run_id, "FAILED")
    except MlflowException as error:
        if not is_missing(error) and error.error_code != "INVALID_PARAMETER_VALUE":  # It is deleted.
            raise


def _markers() -> Path:
    return cache_folder() / UNFINISHED / f"runs-{digest(mlflow.get_tracking_uri())}"


def _remove_unused_lock(marker: Path) -> None:
    with suppress(OSError):
        if not marker.exists():
            marker.with_suffix(".lock").unlink()
