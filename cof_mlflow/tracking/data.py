"""Opens data that may be given as an MLflow artifact URI, or that a run was made on."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mlflow

from cof_mlflow._util.errors import CofError, describe, format_names
from cof_mlflow._util.log import logger
from cof_mlflow._util.redaction import redact_uri
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.datasets import IN_MEMORY, DataLike, open_dataset, open_s3_folder
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.datasets.s3 import StorageError, can_read_directly
from cof_mlflow.datasets.settings import Columns
from cof_mlflow.report.formats import as_records
from cof_mlflow.tracking.stored_run import StoredRun


def open_data(
    data: DataLike,
    test: ShortcutTest,
    true_classes: Iterable[object] | None = None,
    *,
    reads: Collection[str] = ("group", "unit"),
) -> Dataset:
    """Like `open_dataset`, with the test's columns and window. Of its group and unit, only those in `reads` are read.

    A folder of images on S3 is read where it is. Any other URI is first downloaded to a temporary folder.
    """
    columns = test.columns.model_copy(update={key: None for key in ("group", "unit") if key not in reads})
    dataset = _open_anywhere(data, true_classes, columns).with_window(test.window)
    for key in reads:
        if (name := getattr(columns, key)) and not any(getattr(item, key) for item in dataset.items):
            raise CofError(
                f"The {key}s are read from the column '{name}', and {dataset.name} has no values under that name. "
                "Give a manifest that has."
            )
    return dataset


def _open_anywhere(data: DataLike, true_classes: Iterable[object] | None, columns: Columns) -> Dataset:
    if not (isinstance(data, str) and re.match(r"[a-z][\w+.-]+:/", data)):
        return open_dataset(data, true_classes, columns)
    uri = data.rstrip("/")
    if true_classes is None and can_read_directly(uri) and (in_place := _open_in_place(uri)):
        return in_place
    files = ScratchFolder()
    dataset = open_dataset(_download(uri, Path(files.name, "data")), true_classes, columns)
    if not any(item.file and item.file.exists() for item in dataset.items):
        parent, _, name = uri.rpartition("/")  # A manifest's paths are relative to its folder, so download that too.
        dataset = open_dataset(_download(parent, Path(files.name, "parent")) / name, None, columns)
    return replace(dataset, location=redact_uri(uri), files=(files, dataset.files))


def open_data_of_run(run: StoredRun, data: DataLike | None, flag: str, reads: Collection[str] = ()) -> Dataset:
    """`data`, or else the data at the run's own location. `flag` is the option by which a user gives `data`."""
    location = run.summary.data_location
    if data is None and (location == IN_MEMORY or not (":/" in location or Path(location).exists())):
        raise CofError(f"The run's images are not at hand ({location}). Give {flag}.")
    return open_data(location if data is None else data, run.test, reads=reads)


def reopen_data(run: StoredRun, data: DataLike | None) -> Dataset:
    """The run's own images, under their ids and with their classes. `data` holds them if they have moved."""
    found, images = open_data_of_run(run, data, "--held-out", ("group", "unit")), run.images
    by_id = {item.image_id: item for item in found.items}
    hashes = {row["image_id"]: row["content_hash"] for row in as_records(images)}
    if any(name not in by_id or by_id[name].content_hash != content for name, content in hashes.items()):
        by_content = {item.content_hash: item for item in found.items}
        by_id = {name: by_content[content] for name, content in hashes.items() if content in by_content}
    if missing := [name for name in hashes if name not in by_id]:
        raise CofError(
            f"{found.location} does not hold {format_names(missing, 3)} as the run saw them. "
            "Give --held-out the originals."
        )
    items = [_as_in_run(by_id[row["image_id"]], row) for row in as_records(images)]
    return Dataset.of(items, name=run.summary.data_name, location=found.location, files=found.files)


def _as_in_run(item: DatasetImage, row: dict[str, Any]) -> DatasetImage:
    """Arrays come without classes, which the run has kept."""
    if item.true_class is not None:
        return replace(item, image_id=row["image_id"])
    classes = None if row["true_classes"] is None else tuple(row["true_classes"])
    return replace(item, image_id=row["image_id"], true_class=row["true_class"], true_classes=classes)


def _open_in_place(uri: str) -> Dataset | None:
    try:
        return open_s3_folder(uri)
    except StorageError as error:
        if not find_spec("boto3"):
            raise
        # MLflow's client, boto3, knows more ways to sign in, and takes private certificates.
        logger.warning(f"Trying to download the data through MLflow, because pyarrow failed: {error}")
        return None


def _download(uri: str, folder: Path) -> Path:
    try:
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
    except Exception as error:  # Each storage client has its own exception types.
        raise CofError(f"Cannot download {redact_uri(uri)}: {describe(error)}") from error
