"""Lists the images to explain, whether they come from a folder, a manifest or memory."""

import functools
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.files import HEIC_SUFFIXES
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.datasets.arrays import list_arrays
from cof_mlflow.datasets.arrow import is_arrow_file, is_hugging_face, list_arrow_files, list_hugging_face
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.datasets.folder import list_folder, list_image, list_s3_folder
from cof_mlflow.datasets.manifest import TEXT_SUFFIXES, Scratch, frame_table, list_table, text_table
from cof_mlflow.datasets.settings import Columns
from cof_mlflow.imaging.decode import enable_heic

DataLike: TypeAlias = str | PathLike[str] | pd.DataFrame | Iterable[Any] | Mapping[str, Any] | Dataset
IN_MEMORY = "memory"


def open_dataset(
    data: DataLike, true_classes: Iterable[object] | None = None, columns: Columns | None = None
) -> Dataset:
    """List the images of a folder, a manifest, a file or an array. Nothing is decoded yet."""
    if isinstance(data, Dataset):
        return data
    files = functools.cache(ScratchFolder)

    def scratch() -> Path:
        return Path(files().name)

    name = location = IN_MEMORY
    columns = columns or Columns()
    if true_classes is not None and (isinstance(data, str | PathLike | pd.DataFrame) or is_hugging_face(data)):
        raise CofError("`true_classes` goes with a list or an array. A folder or a table states its own classes.")
    if isinstance(data, str | PathLike):
        path = Path(data).expanduser().resolve()
        name, location = path.name, str(path)
        if not path.exists():
            raise CofError(f"{path} does not exist. Give --data a folder of images, a manifest or one image.")
        items = _list_path(path, columns, scratch)
    elif isinstance(data, pd.DataFrame):
        items = list_table(frame_table(data), columns, scratch)
    else:
        items = list_hugging_face(data, columns, scratch) if is_hugging_face(data) else list_arrays(data, true_classes)
    return _dataset_of(items, name, location, files)


def open_s3_folder(uri: str) -> Dataset | None:
    """List a folder of images on S3, which stay there. None for other data, which has to be downloaded."""
    items = list_s3_folder(uri)
    return None if items is None else _dataset_of(items, uri.rpartition("/")[2], uri)


def _dataset_of(items: list[DatasetImage], name: str, location: str, files: object = None) -> Dataset:
    if any(item.image_id.lower().endswith(HEIC_SUFFIXES) for item in items):
        enable_heic()  # This reports a missing `heic` extra now, and not hours into the run.
    return Dataset.of(items, name=name, location=location, files=files)


def _list_path(path: Path, columns: Columns, scratch: Scratch) -> list[DatasetImage]:
    if path.is_dir():
        return list_folder(path, columns, scratch)
    if is_arrow_file(path):
        return list_arrow_files([path], path, columns, scratch)
    if path.suffix.lower() in TEXT_SUFFIXES:
        return list_table(text_table(path, columns), columns, scratch)
    return list_image(path)
