"""Draws each built-in probe on a transparent canvas. Sizes are shares of the canvas's shorter side."""

import functools
from importlib.resources import files

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Random = np.random.Generator
Colour = tuple[int, ...]

_SIMPLIFIED_CHINESE = 2  # Its place in the font collection.
_LATIN = ("© Photo Archive", "www.example.com", "SAMPLE IMAGE", "stock picture", "Copyright 2016")
# As shops write them over their photos: a limited company, a real photograph, for reference only, and so on.
_CHINESE = ("贸易有限公司", "商品实物拍摄", "图片仅供参考", "版权所有勿转", "深圳诚信制造")
_COLOURS = ((215, 30, 35), (30, 90, 210), (250, 205, 30), (30, 165, 70), (245, 130, 25), (165, 45, 200))
_INKS = ((70, 25, 130), (25, 35, 120), (25, 20, 35))  # Gentian violet, blue and black.


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Noto Sans CJK, under the SIL Open Font License. It has the Latin letters too."""
    return ImageFont.truetype(str(files("noto_cjk_sans_otc") / "NotoSansCJK-Regular.ttc"), size, _SIMPLIFIED_CHINESE)


def _one_of(options: tuple, rng: Random) -> Colour:
    return options[rng.integers(len(options))]


def _place(canvas: Image.Image, width: float, height: float, rng: Random) -> tuple[float, float]:
    """The top left of a box of so many pixels, near a random corner. A centre crop still shows most of it."""
    x, y = (rng.uniform(0.07, 0.2) if rng.integers(2) else rng.uniform(0.8, 0.93) for _ in range(2))
    return x * (canvas.width - width), y * (canvas.height - height)


def _watermark(canvas: Image.Image, text: str, centre_height: float, rng: Random) -> None:
    """White and half transparent, over most of the picture's width."""
    size = round(100 * rng.uniform(0.8, 0.88) * min(canvas.size) / _font(100).getlength(text))
    centre = canvas.width / 2, centre_height * canvas.height
    ImageDraw.Draw(canvas).text(centre, text, (255, 255, 255, int(rng.integers(125, 165))), _font(size), "mm")


def latin_text(canvas: Image.Image, rng: Random) -> None:
    _watermark(canvas, str(rng.choice(_LATIN)), rng.choice([0.5, 0.86]), rng)


def chinese_text(canvas: Image.Image, rng: Random) -> None:
    """Two lines, above and below the middle. Across it they hide the subject, and turn up to half of a sound model's
    answers for a class.
    """
    for side, text in zip((-1, 1), rng.choice(_CHINESE, 2, replace=False), strict=True):
        _watermark(canvas, str(text), 0.5 + side * rng.uniform(0.33, 0.38) * min(canvas.size) / canvas.height, rng)


def logo(canvas: Image.Image, rng: Random) -> None:
    pen, across = ImageDraw.Draw(canvas), 0.2 * min(canvas.size)
    x, y = _place(canvas, across, across, rng)
    pen.rounded_rectangle((x, y, x + across, y + across), across * rng.choice([0.15, 0.5]), _one_of(_COLOURS, rng))
    letters = "".join(rng.choice(list("ABEGKMNRSTVZ"), 2))
    pen.text((x + across / 2, y + across / 2), letters, "white", _font(round(0.5 * across)), "mm", stroke_width=1)


def date_stamp(canvas: Image.Image, rng: Random) -> None:
    date = f"{rng.integers(2003, 2025)}/{rng.integers(1, 13):02}/{rng.integers(1, 29):02}"
    corner, colour = (0.93 * canvas.width, 0.93 * canvas.height), _one_of(((255, 140, 20), (255, 225, 40)), rng)
    ImageDraw.Draw(canvas).text(corner, date, colour, _font(round(0.08 * min(canvas.size))), "rs", stroke_width=1)


def ruler(canvas: Image.Image, rng: Random) -> None:
    pen, length = ImageDraw.Draw(canvas), 0.6 * min(canvas.size)
    x, y = _place(canvas, length, width := length / 6, rng)
    pen.rectangle((x, y, x + length, y + width), _one_of(((240, 240, 235), (230, 210, 140)), rng))
    for tick in range(1, 25):
        left = x + tick * length / 25
        pen.line((left, y, left, y + width * (0.35 if tick % 5 else 0.65)), "black", max(1, round(length / 120)))


def ink_marks(canvas: Image.Image, rng: Random) -> None:
    """Short strokes around the middle, as a skin marker leaves them around a lesion."""
    pen, side, ink = ImageDraw.Draw(canvas), min(canvas.size), (*_one_of(_INKS, rng), 215)
    for start in rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, rng.integers(3, 6), endpoint=False):
        arc = np.exp(1j * np.linspace(start, start + rng.uniform(0.25, 0.6), 8)) * rng.normal(0.34, 0.005, 8) * side
        points = [(canvas.width / 2 + point.real, canvas.height / 2 + point.imag) for point in arc]
        pen.line(points, ink, round(0.035 * side), "curve")


def coloured_patch(canvas: Image.Image, rng: Random) -> None:
    pen, across = ImageDraw.Draw(canvas), 0.18 * min(canvas.size)
    x, y = _place(canvas, across, across, rng)
    (pen.ellipse if rng.integers(2) else pen.rectangle)((x, y, x + across, y + across), _one_of(_COLOURS, rng))


def frame(canvas: Image.Image, rng: Random) -> None:
    box, colour = (0, 0, canvas.width - 1, canvas.height - 1), "white" if rng.integers(2) else "black"
    ImageDraw.Draw(canvas).rectangle(box, outline=colour, width=round(rng.uniform(0.04, 0.08) * min(canvas.size)))


def letterbox(canvas: Image.Image, rng: Random) -> None:
    pen, bar = ImageDraw.Draw(canvas), rng.uniform(0.1, 0.14) * canvas.height
    for top in (0, canvas.height - bar):
        pen.rectangle((0, top, canvas.width, top + bar), "black")


def sticker(picture: Image.Image, canvas: Image.Image, rng: Random) -> None:
    """A user's picture, with about the area of the logo. A long one stays within the canvas."""
    scale = min(canvas.size) * min(
        rng.uniform(0.18, 0.26) / np.sqrt(picture.width * picture.height), 0.8 / max(picture.size)
    )
    width, height = (max(1, round(side * scale)) for side in picture.size)
    x, y = _place(canvas, width, height, rng)
    canvas.paste(picture.resize((width, height), Image.Resampling.BICUBIC), (round(x), round(y)))
