"""Reads COCO annotation files, in the panoptic or the instances format."""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from cof_mlflow._util.errors import CofError, ImageError, describe, format_names
from cof_mlflow.core.segment import Segment, check_segments, segment_of
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Region
from cof_mlflow.segmenters.masks.index import (
    MaskIndex,
    ReadSegments,
    Shape,
    check_size,
    open_mask,
    pack_colours,
    pixel_coordinates,
)


def read_coco(file: Path) -> MaskIndex:
    try:
        coco = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise CofError(
            f"{file} is not a COCO JSON file ({describe(error)}). For label PNGs, give their folder."
        ) from error
    try:
        labels = {str(category["id"]): str(category["name"]).removesuffix("-merged") for category in coco["categories"]}
        names = {str(image["id"]): image["file_name"] for image in coco["images"]}
        if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
            raise CofError(
                f"{file} lists several images as {format_names(repeated, 3)}. Name each by its path from the "
                f"data folder."
            )
        if any("segments_info" in annotation for annotation in coco["annotations"]):
            return MaskIndex(file, _panoptic_readers(file, coco["annotations"], names, labels))
        return MaskIndex(file, _instance_readers(coco, names, labels))
    except (KeyError, TypeError) as error:
        raise CofError(
            f"{file} is not in COCO format ({describe(error)}). It needs `images`, `annotations` and `categories`, "
            "and every id that an annotation names must be among them. For label PNGs, give their folder."
        ) from error


def _instance_readers(coco: dict[str, Any], names: dict[str, str], labels: dict[str, str]) -> dict[str, ReadSegments]:
    by_name: dict[str, list[tuple[str, dict[str, Any]]]] = {name: [] for name in names.values()}
    for annotation in coco["annotations"]:
        by_name[names[str(annotation["image_id"])]].append((labels[str(annotation["category_id"])], annotation))
    return {image["file_name"]: partial(read_instances, image, by_name[image["file_name"]]) for image in coco["images"]}


def _panoptic_readers(
    file: Path, annotations: list[dict[str, Any]], names: dict[str, str], labels: dict[str, str]
) -> dict[str, ReadSegments]:
    entries: dict[str, ReadSegments] = {}
    folder = file.with_suffix("")
    for annotation in annotations:
        segments = {int(info["id"]): labels[str(info["category_id"])] for info in annotation["segments_info"]}
        entries[names[str(annotation["image_id"])]] = partial(_read_png, folder / annotation["file_name"], segments)
    if not folder.is_dir():
        raise CofError(f"The PNG masks of {file.name} must be in the folder of the same name, {folder}.")
    return entries


def _read_png(png: Path, segments: dict[int, str], shape: Shape) -> list[Segment]:
    check_segments(len(segments))
    with open_mask(png, shape) as picture:
        ids = pack_colours(picture, "RGB")
    return [Segment(label, ids == segment_id) for segment_id, label in segments.items()]


def read_instances(image: dict[str, Any], annotations: list[tuple[str, dict[str, Any]]], shape: Shape) -> list[Segment]:
    """One image's segments. `image` is its entry in COCO's `images`, and each annotation is paired with its label."""
    check_segments(len(annotations))
    try:
        if image.get("height") and image.get("width"):
            check_size((int(image["height"]), int(image["width"])), shape)
        return [segment_of(label, _annotation_region(annotation, shape)) for label, annotation in annotations]
    except ImageError:
        raise
    except Exception as error:  # pycocotools raises plain Exception.
        raise ImageError(f"one of its annotations is not valid COCO ({describe(error)})") from error


def _annotation_region(annotation: dict[str, Any], shape: Shape) -> Region:
    segmentation = annotation.get("segmentation")
    if not segmentation or segmentation == [[]]:
        return rle.region(coco_mask.frPyObjects(pixel_coordinates([annotation["bbox"]]), *shape)[0])
    if isinstance(segmentation, dict):
        check_size(tuple(map(int, segmentation["size"])), shape)
        encoded = (
            coco_mask.frPyObjects(segmentation, *shape) if isinstance(segmentation["counts"], list) else segmentation
        )
        return rle.region(encoded)
    # pycocotools would read a two-point polygon as a box.
    polygons = [
        pixel_coordinates(points).tolist()
        for points in (segmentation if isinstance(segmentation[0], list) else [segmentation])
        if len(points) >= 6
    ]
    return (
        rle.region(coco_mask.merge(coco_mask.frPyObjects(polygons, *shape)))
        if polygons
        else Region.of(np.zeros(shape, bool))
    )
