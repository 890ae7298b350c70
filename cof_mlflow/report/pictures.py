"""Draws a counterfactual as the paper does: the original, the segment, and the edited image."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cof_mlflow.imaging.region import Mask, Patch, Region, RGBImage
from cof_mlflow.imaging.resizing import Resizer
from cof_mlflow.report.captions import captions
from cof_mlflow.report.formats import printable

PANEL, _MARGIN, _LINE_HEIGHT = 320, 12, 20


class Panels(NamedTuple):
    original: RGBImage
    outlined: RGBImage
    edited: RGBImage
    control: RGBImage | None = None


def fit(image: RGBImage, side: int) -> RGBImage:
    return fitter(image, side)(None)


def fitter(image: RGBImage, side: int) -> Callable[[Patch | None], RGBImage]:
    """A function that scales the image, with or without a patch, so that its longer side is `side`.

    A smaller image is enlarged without smoothing, so that its pixels stay visible.
    """
    scale = side / max(image.shape[:2])
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    if scale < 1:
        return Resizer(image, height, width)
    return lambda patch: cv2.resize(
        patch.onto(image) if patch else image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT
    )


def fitted_mask(region: Region, shape: tuple[int, ...]) -> Mask:
    """The region's mask, scaled to a picture of this shape. It holds every pixel that the region touches."""
    rows, columns = (
        slice(part.start * new // old, -(-part.stop * new // old))
        for part, new, old in zip(region.window, shape, region.shape, strict=False)
    )
    size = columns.stop - columns.start, rows.stop - rows.start
    inside = cv2.resize(region.inside.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 0
    return Region(shape[:2], (rows, columns), inside).mask


def outlined(picture: RGBImage, region: Region) -> RGBImage:
    """The segment at full brightness inside a yellow line, and the rest dimmed. `picture` is the fitted image."""
    inside = fitted_mask(region, picture.shape)
    picture = np.where(inside[..., None], picture, picture // 3)
    contours, _ = cv2.findContours(inside.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(picture, contours, -1, (255, 221, 0), 2)


@functools.cache
def font(bold: bool = False) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"DejaVuSans{'-Bold' * bold}.ttf"), 14)


def shorten(text: str, width: float, bold: bool = False) -> str:
    """`text` as one line, cut in the middle to fit into `width` pixels."""
    text = printable(text)[:120]
    start, end = text[: -len(text) // 3], text[-len(text) // 3 :]  # A caption ends with its result.
    while font(bold).getlength(text) > width and len(start) + len(end) > 1:
        start, end = (start[:-1], end) if len(start) > len(end) else (start, end[1:])
        text = f"{start}…{end}"
    return text


def captioned_row(panels: Sequence[tuple[RGBImage, str, str]], side: int = PANEL) -> Image.Image:
    """Pictures side by side, each under a heading and a line of detail."""
    top = _MARGIN + 2 * _LINE_HEIGHT + 4
    height = top + max(picture.shape[0] for picture, _, _ in panels) + _MARGIN
    sheet = Image.new("RGB", (_MARGIN + len(panels) * (side + _MARGIN), height), "white")
    draw = ImageDraw.Draw(sheet)
    for index, (picture, *lines) in enumerate(panels):
        left = _MARGIN + index * (side + _MARGIN)
        sheet.paste(Image.fromarray(picture), (left, top))
        for number, line in enumerate(lines):
            bold = number == 0
            draw.text((left, _MARGIN + number * _LINE_HEIGHT), shorten(line, side, bold), "#1b1f24", font(bold))
    return sheet


def draw_counterfactual(panels: Panels, row: dict, side: int = PANEL) -> Image.Image:
    """The panels side by side, with captions from `row`, the edit's row of the result table."""
    pairs = zip(panels, captions(row), strict=False)
    return captioned_row([(fit(picture, side), *caption) for picture, caption in pairs if picture is not None], side)


def stacked(rows: Sequence[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)), "white")
    top = 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet
