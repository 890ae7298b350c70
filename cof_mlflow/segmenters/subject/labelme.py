"""Reads LabelMe's files, of which each holds the shapes of one image."""

import io
import json
import re
from base64 import b64decode
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from cof_mlflow._util.errors import CofError, ImageError, describe, format_names
from cof_mlflow.core.segment import SUBJECT, Segment
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.masks.index import ReadSegments, Shape, check_size, pixel_coordinates

NO_SUBJECT = re.compile(r"_*(background|unlabell?ed|void|ignore|surroundings)_*", re.IGNORECASE)
_POLYGONS = ("polygon", "oriented_rectangle", "rotation")
_WITH_AREA = (*_POLYGONS, "rectangle", "circle", "mask")


def labelme_entry(file: Path, root: Path) -> tuple[str, ReadSegments] | None:
    """LabelMe names its file after the image, and the `imagePath` inside starts from wherever that was saved."""
    content = file.read_bytes()
    if b'"shapes"' not in content:
        return None
    try:
        document = json.loads(content)
    except ValueError as error:
        raise CofError(f"{file} is no valid JSON ({describe(error)}).") from error
    if isinstance(document, list) and any(isinstance(one, dict) for one in document):
        raise CofError(f"{file} holds a list. LabelMe writes one file for each image, with one object in it.")
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    name = file.name if file == root else file.relative_to(root).as_posix()
    return name, partial(_read_labelme, file.name, document | {"imageData": None})


def _read_labelme(name: str, document: dict[str, Any], shape: Shape) -> list[Segment]:
    segments, without_area = [], {}
    try:
        check_size((int(document["imageHeight"]), int(document["imageWidth"])), shape)
        for drawn in document["shapes"]:
            label, kind = str(drawn["label"]), str(drawn.get("shape_type") or "polygon")
            if kind in _WITH_AREA:
                segments.append(Segment(label, _mask(kind, drawn, shape)))
            else:
                without_area[label.casefold()] = kind
    except (LookupError, TypeError, ValueError, OverflowError, OSError) as error:
        raise ImageError(f"{name} is not as LabelMe writes it ({describe(error)})") from error
    lacking = without_area.keys() - {segment.label.casefold() for segment in segments}
    if SUBJECT in lacking or (lacking and all(NO_SUBJECT.fullmatch(segment.label) for segment in segments)):
        kinds = format_names(sorted(set(without_area.values())))
        raise ImageError(f"{name} has the subject only as a {kinds}, which has no area. Draw a polygon")
    return _with_holes(segments)


def _with_holes(segments: list[Segment]) -> list[Segment]:
    """A polygon cannot have a hole, so LabelMe's users draw one as `_background_`: over the shape, or inside it."""
    holes = {place: one.mask for place, one in enumerate(segments) if NO_SUBJECT.fullmatch(one.label)}
    cut = []
    for place, segment in enumerate(segments):
        mask = segment.mask
        for hole_place, hole in holes.items():
            is_inside, surrounds = not (hole & ~segment.mask).any(), not (segment.mask & ~hole).any()
            if (hole_place > place or is_inside) and not surrounds:
                mask = mask & ~hole
        cut.append(Segment(segment.label, mask))
    return cut


def _mask(kind: str, drawn: dict[str, Any], shape: Shape) -> Mask:
    canvas, points = Image.new("1", (shape[1], shape[0])), pixel_coordinates(drawn["points"]).reshape(-1, 2)
    if len(points) < 2:
        raise ValueError(f"a {kind} needs more than one point")
    pen = ImageDraw.Draw(canvas)
    if kind in _POLYGONS:
        pen.polygon(points.ravel().tolist(), 1)
    elif kind == "rectangle":
        pen.rectangle([*points.min(axis=0), *points.max(axis=0)], 1)
    elif kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        pen.ellipse([*points[0] - radius, *points[0] + radius], 1)
    else:
        piece = np.asarray(Image.open(io.BytesIO(b64decode(drawn["mask"])))) > 0
        canvas.paste(Image.fromarray(piece), tuple(points[0].astype(int).tolist()))
    return np.asarray(canvas)
