"""Marks for a blind test of naming. They were chosen without sight of the vocabulary.

Each turns up in some real data set, covers about 2% to 8% of a square picture, and is of no kind in `cues.py`.
"""

from collections.abc import Callable

import numpy as np
from cues import Pen, Random, _corner
from PIL import ImageFont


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


def hairs(pen: Pen, rng: Random) -> None:
    at, _ = _placed(pen, rng, 0.3)
    along = np.linspace(-0.75, 0.75, 40)
    for _ in range(rng.integers(18, 24)):
        strand = along + 1j * (0.2 * np.sin(rng.uniform(2, 5) * along + rng.uniform(0, 6)) + rng.uniform(-0.4, 0.4))
        pen.line(at(strand * np.exp(1j * rng.normal(0, 0.6))), (35, 22, 15))


def crack(pen: Pen, rng: Random) -> None:
    """A star of cracks in the glass before the lens."""
    at, _ = _placed(pen, rng, 0.32)
    angles = np.linspace(0, 2 * np.pi, 13, endpoint=False)[:, None] + rng.normal(0, 0.07, (13, 6)).cumsum(1)
    rays = np.exp(1j * angles) * np.linspace(0, 1, 6) * rng.uniform(0.6, 1, (13, 1))
    for ray in rays:
        pen.line(at(ray), (240, 248, 255, 230), 2)
    for ring in (1, 2):
        pen.line(at([*rays[:, ring], rays[0, ring]]), (240, 248, 255, 230))


def cloud(pen: Pen, rng: Random) -> None:
    x, y, r = _centre(pen, rng, 0.18)
    puffs = rng.uniform((-0.6, -0.22, 0.25), (0.6, 0.22, 0.45), (30, 3)) * r
    # The pen replaces pixels instead of blending, so the faint rims of all puffs go first.
    for depth in np.linspace(0, 1, 10):
        for right, down, radius in puffs:
            pen.ellipse(_box(x + right, y + down, radius * (1 - 0.55 * depth)), (250, 250, 253, int(25 + 225 * depth)))


def crosshair(pen: Pen, rng: Random) -> None:
    x, y, r = _centre(pen, rng, 0.19)
    colour, width = str(rng.choice(["lime", "red", "white"])), round(0.07 * r)
    pen.ellipse(_box(x, y, 0.75 * r), None, colour, width)
    pen.ellipse(_box(x, y, 0.35 * r), None, colour, width)
    pen.line((x - r, y, x + r, y), colour, width)
    pen.line((x, y - r, x, y + r), colour, width)


MARKS: dict[str, Callable[[Pen, Random], None]] = {
    "copyright watermark": watermark,
    "video play button": play_button,
    "smiley emoji": emoji,
    "sale badge": sale_badge,
    "fingertip": fingertip,
    "coin": coin,
    "surgical stitches": stitches,
    "sticking plaster": plaster,
    "strands of hair": hairs,
    "cracked glass": crack,
    "cloud": cloud,
    "crosshair": crosshair,
}
