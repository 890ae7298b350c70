"""Gives a picture the usual tones of another class.

A look is one number, and a real cast or haze changes more: it may lift only the blue of the shadows. With the number
balanced, the rest would still tell the class. So each picture first gets the whole tone curve of a random class.
"""

from collections.abc import Collection

import numpy as np

from cof_mlflow._util.hashing import rng_for
from cof_mlflow.balancing.sources import ImagesByClass, TrainingImage
from cof_mlflow.cues.looks.look import with_levels
from cof_mlflow.imaging.region import RGBImage

_IN_COLOUR, _IN_GREY = {"look-warmth"}, {"look-brightness", "look-contrast"}


class ToneCurves:
    def __init__(self, looks: Collection[str], classes: ImagesByClass, seed: int) -> None:
        """Colour may be the subject's, so all channels get one curve unless a colour cast is among the `looks`."""
        self._seed, self._is_needed = seed, not (_IN_COLOUR | _IN_GREY).isdisjoint(looks)
        self._usual = {name: np.mean([one.tones for one in members], axis=0) for name, members in classes.items()}
        if _IN_COLOUR.isdisjoint(looks):
            self._usual = {name: tones.mean(axis=0, keepdims=True) for name, tones in self._usual.items()}

    def applied(self, picture: RGBImage, source: TrainingImage, side: int, variant: int) -> RGBImage:
        """An image's two pictures get the tones of two different classes."""
        if not self._is_needed:
            return picture
        names, own = list(self._usual), self._usual[source.item.true_class]
        drawn = rng_for(self._seed, source.image_id, "tones", variant).permutation(len(names))
        shifts, levels = self._usual[names[drawn[side % len(names)]]] - own, np.arange(256)
        curves = [levels + np.interp(levels, *channel) for channel in zip(own, shifts, strict=True)]
        return with_levels(picture, np.transpose(curves))
