"""Reads a folder with a PNG mask for each image, in which each label has its own value or colour."""

from functools import partial, reduce
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cof_mlflow._util.errors import CofError, ImageError, format_names
from cof_mlflow._util.files import visible_files
from cof_mlflow.core.segment import Segment, check_segments
from cof_mlflow.segmenters.masks.index import MaskIndex, ReadSegments, Shape, open_mask, pack_colours
from cof_mlflow.segmenters.masks.legend import Legend, find_legend, read_legend

VOC_BORDER_INDEX, VOC_BORDER_COLOUR = 255, 0xE0E0C0  # Pascal VOC draws this around each object.
_UNLABELLED_INDICES, _UNLABELLED_COLOURS = (0, VOC_BORDER_INDEX), (0x000000, VOC_BORDER_COLOUR)


class BinaryMask(ImageError):
    """The PNG has only 0 and 255, and so is not what its legend describes."""


def read_label_pngs(folder: Path, legend_file: Path | None) -> MaskIndex:
    legend = read_legend(legend_file or find_legend(folder))
    entries: dict[str, ReadSegments] = {
        file.relative_to(folder).as_posix(): partial(read_label_png, file, legend)
        for file in visible_files(folder)
        if file.suffix.lower() == ".png"
    }
    if not entries:
        raise CofError(f"{folder} holds no PNG masks.")
    return MaskIndex(folder, entries)


def read_label_png(png: Path, legend: Legend, shape: Shape) -> list[Segment]:
    with open_mask(png, shape) as picture:
        values, coloured = _pixel_values(picture, legend)
    names, unlabelled = (legend.by_colour, _UNLABELLED_COLOURS) if coloured else (legend.by_index, _UNLABELLED_INDICES)
    # `pd.unique` hashes, which is far faster than sorting a large mask.
    present = sorted(pd.unique(values.ravel()).tolist())
    if unknown := [value for value in present if value not in names and value not in unlabelled]:
        listed = format_names((f"#{value:06x}" if coloured else value for value in unknown), 4)
        raise ImageError(
            f"its mask {png.name} has values that the legend lacks: {listed}. A smoothed mask has such values"
        )
    by_label: dict[str, list[int]] = {}
    for value in filter(names.__contains__, present):
        by_label.setdefault(names[value], []).append(value)
    # Here 255 is the foreground of a binary mask, and not Pascal VOC's border.
    if set(present) - {0} == {255} and not coloured and 255 not in names:
        raise BinaryMask(f"its mask {png.name} marks pixels with 255, which the legend lacks")
    check_segments(len(by_label))
    return [
        Segment(label, reduce(np.logical_or, (values == code for code in codes))) for label, codes in by_label.items()
    ]


def _pixel_values(picture: Image.Image, legend: Legend) -> tuple[np.ndarray, bool]:
    """Each pixel's index or packed colour, and True if the values are colours."""
    if legend.by_index and len(picture.getbands()) == 1:
        indices = np.asarray(picture)
        return indices.astype(np.uint8) if picture.mode == "1" else indices, False
    colours = pack_colours(picture, "BGR")
    # These are grey indices that were saved as RGB.
    if legend.by_index and not legend.by_colour and (colours % 0x010101 == 0).all():
        return colours.astype(np.uint8), False
    return colours, True
