"""The marks and the changes of the whole picture that the scoreboard plants. None of them uses the package's code."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

Pen, Random = ImageDraw.ImageDraw, np.random.Generator


def _corner(pen: Pen, rng: Random, width: float, height: float) -> tuple[float, float, float]:
    """A random place for a box whose size is given in shares of the shorter side, and that side."""
    side = min(pen.im.size)
    return rng.uniform(0, pen.im.size[0] - width * side), rng.uniform(0, pen.im.size[1] - height * side), side


def ruler(pen: Pen, rng: Random) -> None:
    x, y, side = _corner(pen, rng, 0.5, 0.08)
    pen.rectangle((x, y, x + 0.5 * side, y + 0.08 * side), (235, 225, 170))
    for tick in range(21):
        left = x + tick * side / 40
        pen.line((left, y, left, y + side * (0.05 if tick % 5 == 0 else 0.025)), "black")


def qr_code(pen: Pen, rng: Random) -> None:
    cell, (width, _) = max(2, min(pen.im.size) // 64), pen.im.size
    for (row, column), value in np.ndenumerate(rng.integers(2, size=(9, 9)) * 255):
        x, y = width - (11 - column) * cell, (2 + row) * cell
        pen.rectangle((x, y, x + cell, y + cell), (int(value),) * 3)


def arrow(pen: Pen, rng: Random) -> None:
    x, y, side = _corner(pen, rng, 0.2, 0.2)
    shape = np.array([(-5, -1), (1, -1), (1, -3), (5, 0), (1, 3), (1, 1), (-5, 1)]) @ (1, 1j)
    points = shape * np.exp(2j * np.pi * rng.random()) * side / 50 + complex(x, y) + 0.1 * side * (1 + 1j)
    pen.polygon([(point.real, point.imag) for point in points], (255, 235, 0))


def signature(pen: Pen, rng: Random) -> None:
    (width, height), steps = pen.im.size, np.linspace(0, 1, 120)
    loops = rng.uniform(30, 45) * steps
    xs = width * (0.68 + 0.26 * steps + 0.02 * np.cos(loops))
    pen.line(list(zip(xs, height * (0.9 + 0.04 * np.sin(loops) * (1 - steps / 2)), strict=True)), "white", 2)


def dot(pen: Pen, rng: Random) -> None:
    """It covers 1% of the picture."""
    x, y, _ = _corner(pen, rng, 0.15, 0.15)
    across = 2 * np.sqrt(0.01 * pen.im.size[0] * pen.im.size[1] / np.pi)
    pen.ellipse((x, y, x + across, y + across), (170, 40, 220))


def banner(pen: Pen, rng: Random) -> None:
    width, height = pen.im.size
    pen.rectangle((0, 0, width, 0.07 * height), "black")
    text = f"CAM {rng.integers(9)}  {rng.integers(-9, 30)}C  {rng.integers(24):02}:{rng.integers(60):02}"
    pen.text((4, 0), text, "white", ImageFont.load_default(max(6, int(0.06 * height))))


def colour_chart(pen: Pen, rng: Random) -> None:
    x, y, side = _corner(pen, rng, 0.2, 0.1)
    for place, colour in enumerate(["red", "lime", "blue", "white", "cyan", "magenta", "yellow", "black"]):
        left, top = x + place % 4 * side / 20, y + place // 4 * side / 20
        pen.rectangle((left, top, left + side / 20, top + side / 20), colour)


def _box(x: float, y: float, radius: float) -> tuple[float, float, float, float]:
    return x - radius, y - radius, x + radius, y + radius


def _centre(pen: Pen, rng: Random, share: float) -> tuple[float, float, float]:
    """A random centre for a disc whose radius is about this share of the shorter side, and that radius."""
    share *= rng.uniform(0.92, 1.08)
    x, y, side = _corner(pen, rng, 2 * share, 2 * share)
    return x + share * side, y + share * side, share * side


def _placed(pen: Pen, rng: Random, share: float) -> tuple[Callable[..., list[float]], float]:
    """A map from complex points in the unit disc to pixels, turned at random, and its scale."""
    x, y, radius = _centre(pen, rng, share)
    turn = radius * np.exp(2j * np.pi * rng.random())
    return lambda points: (np.asarray(points) * turn + complex(x, y)).view(float).tolist(), radius


def _write(pen: Pen, x: float, y: float, text: str, colour: str, size: float) -> None:
    pen.text((x, y), text, colour, ImageFont.load_default(max(6, int(size))), "mm")


def watermark(pen: Pen, rng: Random) -> None:
    x, y, side = _corner(pen, rng, 0.8, 0.16)
    text, font = str(rng.choice(["© PhotoBank", "© StockPix", "© ImageHub"])), ImageFont.load_default(0.125 * side)
    pen.text((x + 0.4 * side, y + 0.08 * side), text, (255, 255, 255, 170), font, "mm", stroke_width=1)


def play_button(pen: Pen, rng: Random) -> None:
    x, y, r = _centre(pen, rng, 0.13)
    pen.rounded_rectangle((x - r, y - 0.7 * r, x + r, y + 0.7 * r), 0.3 * r, (230, 20, 20))
    pen.regular_polygon((x, y, 0.42 * r), 3, 270, "white")


def emoji(pen: Pen, rng: Random) -> None:
    x, y, r = _centre(pen, rng, 0.11)
    pen.ellipse(_box(x, y, r), (255, 205, 50), (200, 140, 20))
    for eye in (-0.35, 0.35):
        pen.ellipse(_box(x + eye * r, y - 0.28 * r, 0.13 * r), (80, 45, 10))
    pen.arc(_box(x, y, 0.65 * r), 20, 160, (80, 45, 10), round(0.13 * r))


def sale_badge(pen: Pen, rng: Random) -> None:
    x, y, r = _centre(pen, rng, 0.14)
    spikes = np.exp(2j * np.pi * np.arange(32) / 32) * np.tile([r, 0.8 * r], 16) + complex(x, y)
    pen.polygon(spikes.view(float).tolist(), (215, 20, 40))
    _write(pen, x, y - 0.22 * r, "SALE", "white", 0.48 * r)
    _write(pen, x, y + 0.26 * r, f"-{rng.integers(1, 8)}0%", "yellow", 0.44 * r)


def fingertip(pen: Pen, rng: Random) -> None:
    """It reaches in from the lower edge, like one that holds a specimen."""
    x, _, r = _centre(pen, rng, 0.08)
    bottom, skin = pen.im.size[1], np.array([232, 178, 148]) * rng.uniform(0.65, 1)
    top = bottom - r * rng.uniform(3.4, 4.4)
    for inset in np.linspace(0, 0.6, 7):
        box = (x - r * (1 - inset), top + r * inset, x + r * (1 - inset), bottom + r)
        pen.rounded_rectangle(box, r * (1 - inset), tuple(int(value) for value in skin * (0.8 + inset / 3)))
    pen.rounded_rectangle((x - 0.6 * r, top + 0.2 * r, x + 0.6 * r, top + 1.7 * r), 0.5 * r, "#eebeb4", "#a87064")
    for crease in (2.3, 2.55, 2.8):
        pen.arc((x - 0.6 * r, top + crease * r, x + 0.6 * r, top + (crease + 0.4) * r), 200, 340, "#80553f")


def coin(pen: Pen, rng: Random) -> None:
    x, y, r = _centre(pen, rng, 0.1)
    face, relief = [("#c8c8cd", "#66666e"), ("#c88450", "#6e3c1e"), ("#d7b95f", "#7d6423")][rng.integers(3)]
    pen.ellipse(_box(x, y, r), face, relief, 2)
    pen.arc(_box(x, y, 0.92 * r), 180, 280, "#fff5e6", 2)
    for bead in 0.76 * r * np.exp(2j * np.pi * np.arange(24) / 24):
        pen.ellipse(_box(x + bead.real, y + bead.imag, 0.03 * r), relief)
    _write(pen, x, y - 0.12 * r, str(rng.choice([5, 10, 20, 50])), relief, 0.8 * r)
    _write(pen, x, y + 0.4 * r, "CENT", relief, 0.32 * r)


def stitches(pen: Pen, rng: Random) -> None:
    at, r = _placed(pen, rng, 0.26)
    along = np.linspace(-0.95, 0.95, 25)
    cut = along + 1j * rng.uniform(-0.15, 0.15) * np.sin(2.5 * along)
    pen.line(at(cut), (215, 120, 115, 220), round(0.17 * r), "curve")
    pen.line(at(cut), (125, 20, 30), round(0.05 * r), "curve")
    for point in cut[2::3]:
        end = point + 0.18j + rng.normal(0, 0.02)
        pen.line(at([2 * point - end, end]), (15, 15, 35), 2)
        pen.line(at([end - 0.06 + 0.07j, end, end + 0.06 + 0.07j]), (15, 15, 35))


def plaster(pen: Pen, rng: Random) -> None:
    at, r = _placed(pen, rng, 0.2)
    end = 0.72 + 0.28 * np.exp(1j * np.linspace(-np.pi / 2, np.pi / 2, 12))
    pen.polygon(at([*end, *-end]), (222, 170, 120), (170, 120, 80))
    pen.polygon(at([-0.27 - 0.2j, 0.27 - 0.2j, 0.27 + 0.2j, -0.27 + 0.2j]), (242, 212, 180))
    for along in (-0.8, -0.62, -0.44, 0.44, 0.62, 0.8):
        for across in (-0.13j, 0j, 0.13j):
            x, y = at([along + across])
            pen.ellipse(_box(x, y, 0.015 * r), (150, 100, 65))


def crosshair(pen: Pen, rng: Random) -> None:
    x, y, r = _centre(pen, rng, 0.19)
    colour, width = str(rng.choice(["lime", "red", "white"])), round(0.07 * r)
    pen.ellipse(_box(x, y, 0.75 * r), None, colour, width)
    pen.ellipse(_box(x, y, 0.35 * r), None, colour, width)
    pen.line((x - r, y, x + r, y), colour, width)
    pen.line((x, y - r, x, y + r), colour, width)


def _eyepiece(picture: Image.Image, rng: Random) -> np.ndarray:
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in picture.size[::-1]), indexing="ij")
    return np.asarray(picture) * np.cos(np.hypot(rows, columns) * rng.uniform(0.5, 0.6))[..., None] ** 4


# Each mark has the words of which a right name holds at least one. These lists are model-labelled.
MARKS: dict[str, tuple[Callable[[Pen, Random], None], str]] = {
    "ruler": (ruler, "ruler|scale bar|measuring"),
    "QR code": (qr_code, "QR|barcode|checker|pixelated"),
    "arrow": (arrow, "arrow|pointer"),
    "signature": (signature, "signature|handwriting|scribble|wavy line"),
    "dot": (dot, "dot|circle|sticker"),
    "banner": (banner, "banner|bar|text|stamp|caption|number"),
    "colour chart": (colour_chart, "colour|rainbow"),
    "watermark": (watermark, "watermark|text|copyright|caption|web address"),
    "play button": (play_button, "play button|icon|logo"),
    "emoji": (emoji, "emoji|smiley|sticker"),
    "sale badge": (sale_badge, "badge|price tag|sticker|seal|label"),
    "fingertip": (fingertip, "finger"),
    "coin": (coin, "coin|badge|seal"),
    "stitches": (stitches, "stitches|scar|wound"),
    "plaster": (plaster, "plaster|bandage|tape"),
    "crosshair": (crosshair, "crosshair|target"),
}
# Each change has the label of the look that should be named.
LOOKS: dict[str, tuple[Callable[[Image.Image, Random], Image.Image | np.ndarray], str]] = {
    "blue cast": (lambda picture, _: np.asarray(picture) * [0.82, 0.95, 1.0] + [0, 0, 18], "look-warmth"),
    "underexposure": (lambda picture, _: 255 * (np.asarray(picture) / 255) ** 1.2 * 0.65, "look-brightness"),
    "haze": (lambda picture, _: np.asarray(picture) * 0.6 + 60, "look-contrast"),
    "faded colours": (
        lambda picture, rng: ImageEnhance.Color(picture).enhance(rng.uniform(0.2, 0.5)),
        "look-saturation",
    ),
    "enlargement": (
        lambda picture, _: picture.reduce(4).resize(picture.size, Image.Resampling.BICUBIC),
        "look-sharpness",
    ),
    "shot noise": (lambda picture, rng: rng.poisson(np.asarray(picture) / 3) * 3, "look-noise"),
    "eyepiece": (_eyepiece, "look-vignette"),
}


def planted(image: np.ndarray, cue: str, rng: Random) -> tuple[np.ndarray, np.ndarray]:
    """The image with the cue, and the mask of a mark. A look's mask is empty."""
    picture, layer = Image.fromarray(image), Image.new("RGBA", image.shape[1::-1])
    if cue in LOOKS:
        changed = np.asarray(LOOKS[cue][0](picture, rng), float).round().clip(0, 255).astype(np.uint8)
    else:
        MARKS[cue][0](ImageDraw.Draw(layer), rng)
        changed = np.asarray(Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB"))
    return changed, np.asarray(layer)[..., 3] > 0
