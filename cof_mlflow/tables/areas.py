"""Which images have which labels, and how much of each image those cover.

The masks are nearly all of a segment table's size, so they stay in their file.
"""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from cof_mlflow.core.schema import joined, read_in_parts, read_with_training
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Region


def read_areas(*files: Path) -> pd.DataFrame:
    """Each segment's `label`, `image_id` and `area`, as a share of its image."""
    return joined(_without_masks(part) for file in files for part in read_in_parts(file))


def _without_masks(segments: pd.DataFrame) -> pd.DataFrame:
    areas = [rle.area(mask) / math.prod(mask["size"]) for mask in segments["mask"]]
    return segments[["label", "image_id"]].assign(area=np.array(areas, float))


def label_areas(areas: pd.DataFrame) -> pd.DataFrame:
    """A row for each named label and each image that has it, with the `area` that it covers there."""
    return areas[areas["label"] != UNRECOGNISED].groupby(["label", "image_id"], as_index=False)["area"].sum()


def read_regions(folder: Path, label: str, image_ids: Collection[str]) -> dict[str, Region]:
    """All of the label in each of a few images, which may be training images."""
    if not len(image_ids):
        return {}
    rows = read_with_training(folder / "segments.parquet", [("label", "==", label), ("image_id", "in", {*image_ids})])
    return {
        image_id: rle.region(rle.union([mask | {"size": list(mask["size"])} for mask in masks]))
        for image_id, masks in rows.groupby("image_id")["mask"]
    }
