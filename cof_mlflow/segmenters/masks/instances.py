"""The annotations of COCO instances: run-length encoding, polygons, or bare boxes."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from cof_mlflow.core import rle
from cof_mlflow.core.errors import ImageError, describe
from cof_mlflow.core.limits import check_segments
from cof_mlflow.core.region import Region
from cof_mlflow.core.segment import Segment, segment_of
from cof_mlflow.segmenters.masks.index import Shape, check_size


def read_instances(image: dict[str, Any], annotations: list[tuple[str, dict[str, Any]]], shape: Shape) -> list[Segment]:
    """`image` is the entry in `images`, and each annotation comes with its label."""
    check_segments(len(annotations))
    try:
        if image.get("height") and image.get("width"):
            check_size((int(image["height"]), int(image["width"])), shape)
        return [segment_of(label, _region(annotation, shape)) for label, annotation in annotations]
    except ImageError:
        raise
    except Exception as error:  # pycocotools raises plain Exception.
        raise ImageError(f"one of its annotations is not valid COCO ({describe(error)})") from error


def _region(annotation: dict[str, Any], shape: Shape) -> Region:
    drawn = annotation.get("segmentation")
    if not drawn or drawn == [[]]:
        return rle.region(coco_mask.frPyObjects(np.array([annotation["bbox"]], float), *shape)[0])
    if isinstance(drawn, dict):
        check_size(tuple(map(int, drawn["size"])), shape)
        encoded = coco_mask.frPyObjects(drawn, *shape) if isinstance(drawn["counts"], list) else drawn
        return rle.region(encoded)
    # pycocotools would read a two-point polygon as a box.
    polygons = [points for points in (drawn if isinstance(drawn[0], list) else [drawn]) if len(points) >= 6]
    return (
        rle.region(coco_mask.merge(coco_mask.frPyObjects(polygons, *shape)))
        if polygons
        else Region.of(np.zeros(shape, bool))
    )
