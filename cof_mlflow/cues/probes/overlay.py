"""Lays a probe over a picture, and makes its control."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cof_mlflow._util.hashing import rng_for
from cof_mlflow.imaging.region import Patch, Region, RGBImage

_CANVAS_SIDE, _LEAST_CANVAS_SIDE = 512, 64
_TILES_ACROSS = 40  # Along the picture's shorter side. A tile is smaller than a letter, so no letter survives.


@dataclass(frozen=True)
class Probe:
    name: str
    in_words: str  # What reports call it.
    draw: Callable[[Image.Image, np.random.Generator], None]  # It draws on a transparent canvas.

    def drawn(self, image: RGBImage, *seed: object) -> tuple[Region, Patch]:
        """The image with the probe. The seed chooses its place, colour and lettering, whatever the image's size."""
        size = image.shape[1::-1]
        width, height = (max(_LEAST_CANVAS_SIDE, round(side * _CANVAS_SIDE / max(size))) for side in size)
        canvas = Image.new("RGBA", (width, height))
        self.draw(canvas, rng_for(self.name, *seed))
        layer = canvas.resize(size, Image.Resampling.BILINEAR)
        region = Region.of(np.asarray(layer.getchannel("A")) > 0)
        if not region.area:  # The picture has so few pixels that the probe is lost between them.
            region = Region.whole(image)
        marked = np.asarray(Image.alpha_composite(Image.fromarray(image).convert("RGBA"), layer).convert("RGB"))
        return region, Patch(region.window, marked[region.window].copy())


def control_of(image: RGBImage, probe: Patch, *seed: object) -> tuple[Region, Patch]:
    """A change of the same area and contrast in the same part of the picture, without the probe's shape or colour.

    How much the probe changed each pixel is cut into tiles, which are shuffled and turned. Each tile then darkens a
    light part of the picture by that much, or lightens a dark one. The tiles stay where the probe lay: scattered over
    the subject they would turn most answers by themselves, and so hide whatever the probe does.
    """
    original, rng = image[probe.window].astype(np.float32), rng_for("control", *seed)
    contrast = np.abs(probe.pixels - original).mean(axis=2)
    side = min(max(2, min(image.shape[:2]) // _TILES_ACROSS), *contrast.shape)
    tiles = _tiles(contrast, side)
    is_changed = tiles.any(axis=(2, 3))
    if is_changed.any():
        tiles[is_changed] = [np.rot90(tile, int(rng.integers(4))) for tile in rng.permutation(tiles[is_changed])]
    grey = original.mean(axis=2)
    _tiles(grey, side)[:] = _tiles(grey, side).mean(axis=(2, 3), keepdims=True)
    changed = original + np.where(grey > 127, -contrast, contrast)[..., None]
    region = Region(image.shape[:2], probe.window, contrast > 0 if contrast.any() else contrast == 0)
    return region, Patch(probe.window, changed.round().clip(0, 255).astype(np.uint8))


def _tiles(plane: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """A view of the plane's whole tiles, as (rows, columns, side, side). Writing to it changes the plane."""
    return np.lib.stride_tricks.sliding_window_view(plane, (side, side), writeable=True)[::side, ::side]
