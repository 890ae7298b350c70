"""Puts an image under one of a test's conditions, to measure the model there or to train it."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cof_mlflow._util.hashing import rng_for
from cof_mlflow.core.segment import SURROUNDINGS, Context, segment_of
from cof_mlflow.cues.conditions import BACKDROP, Condition
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.datasets import open_dataset
from cof_mlflow.datasets.dataset import DatasetImage
from cof_mlflow.imaging.region import Patch, Region


class Conditions:
    """Attributes:
    needs_subject: For each condition's name, whether it changes only the surroundings.
    """

    def __init__(self, conditions: Sequence[Condition], backdrop: Path | None, seed: int) -> None:
        by_name = {one.name: one for one in conditions}
        self._built, self._backdrop, self._seed = cache(lambda name: by_name[name].build()), backdrop, seed
        self.needs_subject = {name: one.needs_subject for name, one in by_name.items()}
        self.needs_subject |= {BACKDROP: True} if backdrop else {}

    def applied(
        self, name: str, image: MaskedImage, kept: tuple[str, ...], image_id: str, *variant: int
    ) -> tuple[Region, Patch]:
        """The `kept` regions stay as they are. An image that lacks them does not change at all."""
        pixels, region, image = image.image, Region.whole(image.image), image.around(kept)
        if kept and SURROUNDINGS not in image.labels:
            return region, Patch(region.window, pixels)
        region = image.region(SURROUNDINGS) if kept else region
        context = Context(image_id, rng_for(self._seed, image_id, name, *variant))
        if name == BACKDROP:
            photo = self._photos[context.rng.integers(len(self._photos))].load()
            changed = np.asarray(ImageOps.fit(Image.fromarray(photo), pixels.shape[1::-1]))
        else:
            changed = self._built(name)(pixels, segment_of(name, region), context=context)
        return region, region.patch(pixels, changed[region.window])

    @cached_property
    def _photos(self) -> list[DatasetImage]:
        return open_dataset(self._backdrop).items if self._backdrop else []
