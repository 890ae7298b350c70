"""Finds an image's entry among stored masks, whose file names may start at another root than the data's."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from cof_mlflow._util.errors import CofError, ImageError, describe, format_names
from cof_mlflow.core.segment import Segment

Shape: TypeAlias = tuple[int, ...]  # The image's (height, width).
ReadSegments: TypeAlias = Callable[[Shape], list[Segment]]


def check_size(mask: Shape, image: Shape) -> None:
    """Raises `ImageError` unless the mask has the image's size. Call it before decoding the mask.

    A mask is never stretched to fit, because another size usually means another crop or orientation.
    """
    if mask != image:
        raise ImageError(
            f"its mask has shape {mask} for an image of {image}. Masks must have the upright image's (height, width)"
        )


@contextmanager
def open_mask(png: Path, shape: Shape) -> Iterator[Image.Image]:
    try:
        with Image.open(png) as picture:
            check_size(picture.size[::-1], shape)
            yield picture
    except (OSError, Image.DecompressionBombError) as error:
        raise ImageError(f"its mask {png.name} cannot be read ({describe(error)})") from error


def pixel_coordinates(given: ArrayLike) -> NDArray[np.float64]:
    """A box's or a polygon's numbers. Raises `ValueError` for those that would quietly draw something else."""
    numbers = np.array(given, float)
    if not np.isfinite(numbers).all():
        raise ValueError("a coordinate is missing or infinite")
    if 0 < numbers.max(initial=0) <= 1:
        raise ValueError("its coordinates are shares of the picture, and must be pixels")
    return numbers


def pack_colours(picture: Image.Image, order: str) -> NDArray[np.uint32]:
    """Each pixel's colour as one number, whose lowest byte is the first channel of `order`, `RGB` or `BGR`."""
    packed = np.frombuffer(picture.convert("RGB").tobytes("raw", f"{order}X"), "<u4")
    return packed.reshape(picture.height, picture.width) & 0xFFFFFF


class MaskIndex:
    """Maps image ids to the functions that read their stored segments."""

    def __init__(
        self, source: Path, entries: dict[str, ReadSegments], image_name: Callable[[str], str] = lambda name: name
    ) -> None:
        """An entry belongs to the image of its own name, or else to the one that `image_name` gives for it."""
        self._source = source
        self.entries = entries
        self._by_stem = defaultdict(list)
        for name in entries:
            for stem in {_normalised_path(one).stem for one in (name, image_name(name))}:
                self._by_stem[stem].append(name)

    def unmatched(self, image_ids: Iterable[str]) -> list[str]:
        """The names of the entries that belong to none of these images."""
        return sorted(self.entries.keys() - set(map(self._match, image_ids)))

    def find(self, image_id: str) -> ReadSegments | None:
        name = self._match(image_id)
        return None if name is None else self.entries[name]

    def check(self, image_ids: Iterable[str]) -> None:
        """Refuse masks that belong to other images, or that cannot be told apart."""
        images_by_entry = defaultdict(list)
        for image_id in image_ids:
            images_by_entry[self._match(image_id)].append(image_id)
        unmatched = images_by_entry.pop(None, [])
        if not images_by_entry:
            raise CofError(
                f"{self._source} has masks for none of the images. "
                f"It names {format_names(self.entries, 2)}; the data holds {format_names(unmatched, 2)}."
            )
        for name, images in images_by_entry.items():
            if len(images) > 1:
                raise CofError(
                    f"'{name}' in {self._source} could be any of {format_names(images, 3)}. "
                    "Name each image there by its path from the data folder."
                )

    def _match(self, image_id: str) -> str | None:
        """The name of the image's entry, or None. One path must end with the other, but their extensions may differ."""
        image = _normalised_path(image_id)
        fits = {}
        for name in self._by_stem.get(image.stem, ()):
            entry = _normalised_path(name)
            shared = list(zip(reversed(entry.parent.parts), reversed(image.parent.parts), strict=False))
            if all(ours == theirs for ours, theirs in shared):
                same = entry.parent == image.parent, entry.stem == image.stem, entry.suffix == image.suffix
                fits[name] = (len(shared), *same)
        best = [name for name, fit in fits.items() if fit == max(fits.values())]
        if len(best) > 1:
            raise CofError(
                f"{image_id} could be any of {format_names(best, 3)} in {self._source}. "
                "Give --data the folder that those paths start from."
            )
        return best[0] if best else None


def _normalised_path(name: str) -> PurePosixPath:
    # Windows tools write backslashes, and macOS stores accents decomposed.
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/"))
