"""Lists a folder: of images, flat or in class subfolders, perhaps under splits; or of a Hugging Face data set."""

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.files import IMAGE_SUFFIXES, is_visible, visible_files
from cof_mlflow._util.log import logger
from cof_mlflow.datasets.arrow import is_arrow_file, list_arrow_files
from cof_mlflow.datasets.columns import HOW_TO_NAME
from cof_mlflow.datasets.dataset import DatasetImage
from cof_mlflow.datasets.manifest import Scratch, list_table, text_table
from cof_mlflow.datasets.s3 import in_threads, list_objects
from cof_mlflow.datasets.settings import Columns
from cof_mlflow.datasets.splits import announce_splits, is_split
from cof_mlflow.imaging.dicom import MARKER_END, has_dicom_marker, is_dicom

_CLASS_LISTS = ("metadata.csv", "metadata.jsonl", "_classes.csv")  # As Hugging Face and Roboflow write them.
_MOST_ILLUSTRATIONS = 10  # A Hugging Face data set's page may have a few pictures of its own.


def is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES or is_dicom(file)


def list_image(file: Path) -> list[DatasetImage]:
    if not is_image(file):
        raise CofError(f"{file} is not a folder, a CSV or Parquet manifest, or an image ({', '.join(IMAGE_SUFFIXES)}).")
    return [DatasetImage(file.name, None, file)]


def list_folder(root: Path, named: Columns, scratch: Scratch) -> list[DatasetImage]:
    """Every image at any depth. Its class is the first folder below the root, or below its split."""
    images, others = list[Path](), list[Path]()
    for file in visible_files(root):
        (images if is_image(file) else others).append(file)
    tables = list(filter(is_arrow_file, others))
    has_shards = any(re.search(r"-\d{5}-of-\d{5}", file.name) for file in tables)
    if tables and len(images) <= (_MOST_ILLUSTRATIONS if has_shards else 0):
        if images:
            logger.info(f"Passed over the pictures beside the data set: {format_names(file.name for file in images)}.")
        return list_arrow_files(tables, root, named, scratch)
    class_lists = [file for file in others if file.name in _CLASS_LISTS]
    _report_other_files(root, others, has_images=bool(images))

    paths = [file.relative_to(root).parts for file in images]
    classes = _folder_classes(root, [parts[:-1] for parts in paths])
    items = {
        file: DatasetImage("/".join(parts), name, file)
        for file, parts, name in zip(images, paths, classes, strict=True)
    }
    has_class_folders = len(set(classes) - {None}) > 1 and not named.classes
    if class_lists and has_class_folders:
        logger.info(
            f"The true classes are the folders' names. To read them from {class_lists[0].name}, name its column "
            f"{HOW_TO_NAME}."
        )
    for file in class_lists if named.group or named.unit or not has_class_folders else ():
        for listed in _read_class_list(file, named, scratch):
            if (path := listed.file) and path in items:
                item = items[path] if has_class_folders or listed.true_class is None else listed
                items[path] = replace(item, image_id=items[path].image_id, group=listed.group, unit=listed.unit)
    return list(items.values())


def list_s3_folder(uri: str) -> list[DatasetImage] | None:
    """What `list_folder` would find in a copy of the folder. None for one file, or a folder with a table to read."""
    if (listed := list_objects(uri)) is None:
        return None
    objects = {Path(name): source for name, source in listed.items() if all(map(is_visible, name.split("/")))}
    if any(is_arrow_file(file) or file.name in _CLASS_LISTS for file in objects):
        return None

    def is_dicom_object(file: Path) -> bool:
        source = objects[file]
        return file.name != "DICOMDIR" and source.size >= MARKER_END and has_dicom_marker(source.head(MARKER_END))

    unknown = [file for file in objects if file.suffix.lower() not in IMAGE_SUFFIXES]
    others = [file for file, found in zip(unknown, in_threads(is_dicom_object, unknown), strict=True) if not found]
    images = list(objects.keys() - others)
    _report_other_files(uri, others, has_images=bool(images))
    classes = _folder_classes(uri, [file.parts[:-1] for file in images])
    return [DatasetImage(file.as_posix(), name, objects[file]) for file, name in zip(images, classes, strict=True)]


def _report_other_files(root: Path | str, others: list[Path], *, has_images: bool) -> None:
    suffixes = Counter(file.suffix.lower() or "without extension" for file in others if file.name not in _CLASS_LISTS)
    passed_over = format_names(f"{count} {suffix}" for suffix, count in suffixes.most_common())
    if not has_images:
        found = f" It holds other files: {passed_over}." if suffixes else ""
        raise CofError(f"{root} holds no images ({', '.join(IMAGE_SUFFIXES)}).{found}")
    if suffixes:
        logger.info(f"Passed over files that are not images: {passed_over}.")


def _read_class_list(file: Path, named: Columns, scratch: Scratch) -> list[DatasetImage]:
    """A file of that name may describe something else, so it has to be a manifest only if its columns were named."""
    try:
        return list_table(text_table(file, named), named, scratch)
    except CofError as error:
        if named != Columns():
            raise
        logger.warning(f"No true classes are read from {file.name}: {error}")
        return []


def _folder_classes(root: Path | str, folders: list[tuple[str, ...]]) -> list[str | None]:
    """`folders` lead from the root to each image. `train` beside `car` is a class, and beside `test` a split."""
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False)))
    for depth in dict.fromkeys([0, shared]):  # An archive often unpacks into one folder of its own.
        names = {parts[depth] for parts in folders if parts[depth:]}
        if names and all(map(is_split, names)) and (len(names) > 1 or all(parts[depth + 1 :] for parts in folders)):
            announce_splits(root, names)
            return [_class_below_split(parts[depth:]) for parts in folders]
        splits = {parts[depth] for parts in folders if parts[depth + 1 :] and is_split(parts[depth])}
        if splits and (rest := {name for name in names if not is_split(name)}):
            logger.warning(
                f"{root} seems to hold the splits {format_names(sorted(splits))}, but beside "
                f"{format_names(sorted(rest))} they are not read as splits. If the classes are the folders below "
                "them, give one split as the data."
            )
    return [next(iter(parts), None) for parts in folders]


def _class_below_split(folders: tuple[str, ...]) -> str | None:
    """Archives repeat the split, as in `train/train/cat`, and detection data has `train/images`."""
    below = folders[2:] if len(folders) > 2 and folders[0] == folders[1] else folders[1:]
    return next((name for name in below if name != "images"), None)
