"""A data set: a list of images, each of which is read only when it is needed."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePath
from types import UnionType
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from PIL import Image

from cof_mlflow._util.errors import CofError, ImageError, check_name_lengths
from cof_mlflow._util.hashing import array_digest, digest, path_digest
from cof_mlflow.core.prediction import name_of_classes
from cof_mlflow.datasets.s3 import S3Object, in_threads
from cof_mlflow.imaging.decode import as_rgb, decode, file_format
from cof_mlflow.imaging.depth import Window
from cof_mlflow.imaging.region import RGBImage

TRAINING_PREFIX = "train:"  # Of the ids that a scan gives its training images.


@dataclass(eq=False, slots=True)
class DatasetImage:
    """A run holds one of these for each image, so they are kept small."""

    image_id: str
    true_class: str | None
    source: str | Path | S3Object | np.ndarray  # A file's path is kept as text, which takes a quarter of the memory.
    true_classes: tuple[str, ...] | None = None  # Where the data states several or none. `true_class` then lists them.
    window: Window | None = None
    group: str | None = None
    unit: str | None = None  # A digest of the manifest's value. It could be guessed back, so no run stores it.
    _is_hashed: bool = field(default=False, init=False)
    _content_hash: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.source, Path):
            self.source = str(self.source)
        # Python turns file-name bytes that are not UTF-8 into surrogates, which no table or log can store.
        for key in ("image_id", "true_class", "group"):
            if (text := getattr(self, key)) and not text.isascii():
                text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
                setattr(self, key, unicodedata.normalize("NFC", text))

    @property
    def classes(self) -> tuple[str, ...]:
        """Each of its true classes, whether the data states one, several or none."""
        return tuple(filter(None, [self.true_class])) if self.true_classes is None else self.true_classes

    @property
    def file(self) -> Path | None:
        """None for an array or an object in storage."""
        return Path(self.source) if isinstance(self.source, str) else None

    def load(self, least_side: int | None = None) -> RGBImage:
        """Raises `ImageChanged` if the image is no longer the one that was hashed, as when it has been overwritten.

        A picture that is only to be looked at needs no more than `least_side` pixels along each side.
        """
        with self.local_source() as source:
            try:
                if isinstance(source, Path):
                    return decode(source, self.window, least_side)
                return as_rgb(Image.fromarray(source), self.window)
            finally:
                # The hash is checked after decoding, so a change at any time before the pixels were read is noticed.
                if self._is_hashed and _hash(source) != self.content_hash:
                    raise ImageChanged("it has changed since the run began")

    def local_source(self) -> AbstractContextManager[Path | np.ndarray]:
        """The file or the array. An object in storage is a file only inside the `with` block."""
        if isinstance(self.source, S3Object):
            return self.source.as_file()
        return nullcontext(self.source if isinstance(self.source, np.ndarray) else Path(self.source))

    def file_format(self) -> str | None:
        """The format that the file really has, whatever its name says. Call this only once it has been loaded."""
        with self.local_source() as source:
            return file_format(source) if isinstance(source, Path) else None

    @property
    def content_hash(self) -> str | None:
        """A hash of the file's bytes or the array's pixels. None for a file that cannot be read."""
        if not self._is_hashed:
            self.set_hash(self.current_hash())
        return self._content_hash

    def set_hash(self, content_hash: str | None) -> None:
        self._is_hashed, self._content_hash = True, content_hash

    def current_hash(self) -> str | None:
        with self.local_source() as source:
            return _hash(source)


def _hash(source: Path | np.ndarray) -> str | None:
    if isinstance(source, np.ndarray):
        return array_digest(source)
    try:
        return None if source.is_dir() else path_digest(source)
    except OSError:
        return None


def count_classes(items: Iterable[DatasetImage]) -> Counter[str]:
    return Counter(name for item in items for name in item.classes)


def read_hashes(items: Iterable[DatasetImage]) -> list[str | None]:
    return in_threads(DatasetImage.current_hash, items)


class ImageChanged(ImageError):
    pass


def changed_during_run(image_id: str) -> CofError:
    """Such an image is never just skipped, because the results before and after the change would not fit together."""
    return CofError(f"{image_id} changed during the run. Run the command again while nothing writes to the data.")


def image_with_classes(image_id: str, classes: Any, source: Path | np.ndarray) -> DatasetImage:
    """`classes` is one class or None, or for a multi-label model a collection of all that the image has."""
    if not isinstance(classes, Set) and not np.ndim(classes):
        return DatasetImage(image_id, class_text(classes), source)
    names = tuple(sorted(set(filter(None, map(class_text, classes)))))
    return DatasetImage(image_id, names[0] if len(names) == 1 else name_of_classes(names), source, names)


def class_text(value: Any) -> str | None:
    """Converts a class from a table or an array to text, or to None if it is missing.

    A whole float such as `3.0` becomes `3`, because an integer column with a gap arrives as floats.
    """
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if np.ndim(value):
        raise CofError(f"The class {value} is a list. Give each image one class: a name or an id.")
    if pd.isna(value):
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip() or None


class DataSource(Protocol):
    """What a run records of its data. Unlike the images, this is still at hand when the run is reviewed."""

    @property
    def name(self) -> str: ...
    @property
    def location(self) -> str: ...
    @property
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Dataset:
    items: list[DatasetImage]  # Sorted by id, so that the order of the files affects no result.
    classes: list[str]  # The sorted classes of the whole data set, from before any sampling.
    name: str
    location: str
    files: object = None  # Holds the temporary folder of the images, if any, so that it is not deleted.
    training: "Dataset | None" = None  # A sample of the training images. They give cues, and are never changed.

    @classmethod
    def of(cls, items: list[DatasetImage], *, name: str, location: str, files: object = None) -> Self:
        items = sorted(items, key=lambda item: item.image_id)
        for one, other in pairwise(items):
            if one.image_id == other.image_id:
                raise CofError(f"Two images in {name} are called {one.image_id}. Rename or remove one.")
        check_name_lengths(classes := sorted(count_classes(items)), "class")
        check_name_lengths((item.group for item in items), "group")
        return cls(items, classes, name, location, files)

    def with_window(self, window: Window | None) -> Self:
        return replace(self, items=[replace(item, window=window) for item in self.items]) if window else self

    @property
    def common_folder(self) -> Path | None:
        """The folder that holds all images whose ids are absolute paths, as a manifest's may be."""
        folders = [path.parent for item in self.items if (path := PurePath(item.image_id)).is_absolute()]
        return Path(os.path.commonpath(folders)) if folders else None

    def without_folders_in_ids(self) -> Self:
        """Ids that are absolute paths are cut to start at their common folder."""
        if (root := self.common_folder) is None:
            return self
        paths = {item.image_id: PurePath(item.image_id) for item in self.items}
        ids = {name: path.relative_to(root).as_posix() for name, path in paths.items() if path.is_absolute()}
        items = [replace(item, image_id=ids.get(item.image_id, item.image_id)) for item in self.items]
        return self.of(items, name=self.name, location=self.location, files=self.files)

    def sample(self, limit: int | None, seed: int) -> Self:
        """At most `limit` images, drawn at random from each class in turn."""
        if limit is None or limit >= len(self.items):
            return self
        drawn: Counter[str | None] = Counter()
        turns = {}
        for item in sorted(self.items, key=lambda item: digest(seed, item.image_id)):
            turns[item] = drawn[item.true_class]
            drawn[item.true_class] += 1
        chosen = set(sorted(turns, key=turns.__getitem__)[:limit])
        return replace(self, items=[item for item in self.items if item in chosen])

    def with_training(self, training: "Dataset") -> Self:
        items = [replace(item, image_id=TRAINING_PREFIX + item.image_id) for item in training.items]
        if clashes := {item.image_id for item in items}.intersection(item.image_id for item in self.items):
            raise CofError(f"The held-out image {min(clashes)} has the id that a training image would get. Rename it.")
        return replace(self, training=replace(training, items=items))

    @property
    def all_items(self) -> list[DatasetImage]:
        """The images, and then the training images."""
        return [*self.items, *self.training.items] if self.training else self.items

    @cached_property
    def manifest_columns(self) -> dict[str, dict[str, str | None]]:
        """The `group` and `unit` of the images that have either, by id. A unit gets the digest of its first id."""
        first_ids: dict[str, str] = {}
        return {
            item.image_id: {
                "group": item.group,
                "unit": item.unit and digest(first_ids.setdefault(item.unit, item.image_id)),
            }
            for item in self.items
            if item.group or item.unit
        }

    @property
    def is_folder(self) -> bool:
        return Path(self.location).is_dir() or any(isinstance(item.source, S3Object) for item in self.items[:1])

    def hash_images(self, read: Callable[[list[DatasetImage]], list[str | None]], kinds: type | UnionType) -> None:
        """Have `read` hash, many at once, the images whose source is of these `kinds`. It may use other machines."""
        items = [item for item in self.items if isinstance(item.source, kinds) and not item._is_hashed]
        for item, content_hash in zip(items, read(items) if items else [], strict=True):
            item.set_hash(content_hash)

    @cached_property
    def digest(self) -> str:
        """A hash of the images' ids and contents."""
        self.hash_images(read_hashes, S3Object)
        return digest([(item.image_id, item.content_hash) for item in self.items])
