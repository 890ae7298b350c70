"""Reads the masks that a user gives for the subject: PNGs, a COCO file, or LabelMe's files."""

import io
import json
import re
from base64 import b64decode
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from cof_mlflow._util.errors import CofError, ImageError, describe
from cof_mlflow._util.files import visible_files
from cof_mlflow.core.segment import SUBJECT, Segment
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.masks.coco import read_coco
from cof_mlflow.segmenters.masks.index import MaskIndex, ReadSegments, Shape, check_size
from cof_mlflow.segmenters.masks.label_pngs import read_label_pngs
from cof_mlflow.segmenters.masks.legend import legend_files

_NO_SUBJECT = re.compile(r"_*(background|unlabell?ed|void|ignore|surroundings)_*", re.IGNORECASE)
# What tools add to an image's name to make its mask's, as in `12_mask.png` and `12.jpg.png`.
_ADDED_TO_NAME = re.compile(r"([_-](mask|seg|segmentation|label)|\.jpe?g|\.png)(?=\.png$)", re.IGNORECASE)


def subject_labels(found: Collection[str], expected: Collection[str]) -> list[str]:
    """Those that make up the subject: `subject` and the `expected` ones, or else all that name a thing."""
    wanted = {SUBJECT, *expected}.intersection(found)
    return sorted(wanted or (label for label in found if not _NO_SUBJECT.fullmatch(label)))


def joined_mask(segments: Iterable[Segment], labels: Collection[str], shape: Shape) -> Mask:
    return np.any([np.zeros(shape, bool), *(one.mask for one in segments if one.label in labels)], axis=0)


def read_subject_masks(path: Path) -> MaskIndex:
    files = list(visible_files(path)) if path.is_dir() else [path]
    documents = [file for file in files if file.suffix.lower() == ".json"]
    if entries := dict(filter(None, map(partial(_labelme_entry, root=path), documents))):
        return MaskIndex(path, entries)
    if path.is_file():
        if path.suffix.lower() == ".png":
            raise CofError(f"{path} is one mask. Give the folder that holds the masks of three or more images.")
        return read_coco(path)
    if coco := [file for file in documents if b'"annotations"' in file.read_bytes()]:
        return read_coco(coco[0])
    if legend_files(path):
        return read_label_pngs(path, None)
    pngs = {file.relative_to(path).as_posix(): file for file in files if file.suffix.lower() == ".png"}
    if not pngs:
        raise CofError(f"{path} holds no masks. Give a folder of PNGs or of LabelMe's files, or a COCO file.")
    readers: dict[str, ReadSegments] = {name: partial(_read_binary_png, file) for name, file in pngs.items()}
    return MaskIndex(path, readers, partial(_ADDED_TO_NAME.sub, ""))


def _read_binary_png(png: Path, shape: Shape) -> list[Segment]:
    """Any value but 0 is the subject. In a picture with transparent parts, all that is not transparent is."""
    try:
        with Image.open(png) as picture:
            check_size(picture.size[::-1], shape)
            values, has_alpha = np.atleast_3d(np.asarray(picture)), "A" in picture.getbands()
    except (OSError, Image.DecompressionBombError) as error:
        raise ImageError(f"its mask {png.name} cannot be read ({describe(error)})") from error
    if has_alpha:
        values = values[..., :-1] if values[..., -1].all() else values[..., -1:]
    return [Segment(SUBJECT, values.max(axis=2) > 0)]


def _labelme_entry(file: Path, root: Path) -> tuple[str, ReadSegments] | None:
    """LabelMe names its file after the image, and the `imagePath` inside starts from wherever that was saved."""
    content = file.read_bytes()
    if b'"shapes"' not in content:
        return None
    try:
        document = json.loads(content)
    except ValueError as error:
        raise CofError(f"{file} is no valid JSON ({describe(error)}).") from error
    name = file.name if file == root else file.relative_to(root).as_posix()
    return name, partial(_read_labelme, file.name, document | {"imageData": None})


def _read_labelme(name: str, document: dict[str, Any], shape: Shape) -> list[Segment]:
    try:
        check_size((int(document["imageHeight"]), int(document["imageWidth"])), shape)
        return [Segment(str(drawn["label"]), _labelme_mask(drawn, shape)) for drawn in document["shapes"]]
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise ImageError(f"{name} is not as LabelMe writes it ({describe(error)})") from error


def _labelme_mask(drawn: dict[str, Any], shape: Shape) -> Mask:
    """A point or a line has no area, and gives an empty mask."""
    canvas, points = Image.new("1", (shape[1], shape[0])), np.array(drawn["points"], float)
    pen, kind = ImageDraw.Draw(canvas), drawn.get("shape_type") or "polygon"
    if kind in ("polygon", "oriented_rectangle"):
        pen.polygon(points.ravel().tolist(), 1)
    elif kind == "rectangle":
        pen.rectangle([*points.min(axis=0), *points.max(axis=0)], 1)
    elif kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        pen.ellipse([*points[0] - radius, *points[0] + radius], 1)
    elif kind == "mask":
        piece = np.asarray(Image.open(io.BytesIO(b64decode(drawn["mask"])))) > 0
        canvas.paste(Image.fromarray(piece), tuple(points[0].astype(int).tolist()))
    return np.asarray(canvas)
