"""Reads the masks that a user gives for the subject: PNGs, COCO files, or LabelMe's files."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.files import visible_files
from cof_mlflow.core.segment import SUBJECT, Segment
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.masks.coco import read_coco
from cof_mlflow.segmenters.masks.index import MaskIndex, ReadSegments, Shape
from cof_mlflow.segmenters.masks.label_pngs import BinaryMask, read_label_png
from cof_mlflow.segmenters.masks.legend import Legend, find_legend, legend_files, read_legend
from cof_mlflow.segmenters.subject.binary_png import read_binary_png
from cof_mlflow.segmenters.subject.labelme import NO_SUBJECT, labelme_entry

# What tools add to an image's name to make its mask's, as in `12_mask.png` and `12.jpg.png`.
_ADDED_TO_NAME = re.compile(r"([_-](mask|seg|segmentation|label)|\.jpe?g|\.png)(?=\.png$)", re.IGNORECASE)


def subject_labels(found: Collection[str], expected: Collection[str]) -> list[str]:
    """Those that make up the subject: `subject` and the `expected` ones in any case, or else all that name a thing."""
    wanted = {label.casefold() for label in (SUBJECT, *expected)}
    named = [label for label in found if label.strip().casefold() in wanted]
    return sorted(named or (label for label in found if not NO_SUBJECT.fullmatch(label)))


def joined_mask(segments: Iterable[Segment], labels: Collection[str], shape: Shape) -> Mask:
    return np.any([np.zeros(shape, bool), *(one.mask for one in segments if one.label in labels)], axis=0)


def read_subject_masks(path: Path) -> MaskIndex:
    files = sorted(visible_files(path)) if path.is_dir() else [path]
    documents = [file for file in files if file.suffix.lower() == ".json"]
    if entries := dict(filter(None, map(partial(labelme_entry, root=path), documents))):
        return MaskIndex(path, entries)
    if path.is_file():
        if path.suffix.lower() == ".png":
            raise CofError(f"{path} is one mask. Give the folder that holds the masks of three or more images.")
        return read_coco(path)
    if coco := [file for file in documents if b'"annotations"' in file.read_bytes()]:
        return MaskIndex(path, _coco_entries(coco))
    return _read_pngs(path, [file for file in files if file.suffix.lower() == ".png"])


def _coco_entries(files: list[Path]) -> dict[str, ReadSegments]:
    by_file = {file: read_coco(file).entries for file in files}
    entries: dict[str, ReadSegments] = {}
    for own in by_file.values():
        if name := min(entries.keys() & own.keys(), default=None):
            listing = format_names((file for file in files if name in by_file[file]), 3)
            raise CofError(f"'{name}' is in several COCO files: {listing}. Give one of them.")
        entries |= own
    return entries


def _read_pngs(folder: Path, files: list[Path]) -> MaskIndex:
    if not files:
        raise CofError(f"{folder} holds no masks. Give a folder of PNGs or of LabelMe's files, or a COCO file.")
    pngs, image_name = {file.relative_to(folder).as_posix(): file for file in files}, partial(_ADDED_TO_NAME.sub, "")
    # With `12.png` beside `12_mask.png`, the folder holds the images too.
    suffixed = {name: file for name, file in pngs.items() if image_name(name) != name}
    pngs = suffixed if any(image_name(name) in pngs for name in suffixed) else pngs
    legend = read_legend(find_legend(folder)) if legend_files(folder) else Legend({}, {})
    return MaskIndex(folder, {name: partial(_read_png, file, legend) for name, file in pngs.items()}, image_name)


def _read_png(png: Path, legend: Legend, shape: Shape) -> list[Segment]:
    """A list of classes often lies beside binary masks. Its first name is not what their 0 means."""
    if legend.by_index.keys() <= {0} and not legend.by_colour:
        return read_binary_png(png, shape)
    try:
        return read_label_png(png, legend, shape)
    except BinaryMask:
        return read_binary_png(png, shape)
