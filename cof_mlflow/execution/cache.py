"""The disk cache of segments and costly edits. Keys hold contents and revisions, so an entry never goes stale."""

import gzip
import json
import zlib
from pathlib import Path

import numpy as np

from cof_mlflow.core import rle
from cof_mlflow.core.hashing import array_digest, digest
from cof_mlflow.core.notices import logger
from cof_mlflow.core.segment import Context, Costly, Edit, RGBImage, Segment, Segmenter, segment_of
from cof_mlflow.core.storage import atomically, cache_folder


class Cache:
    def __init__(self) -> None:
        self._folder = cache_folder()
        self._writable = True

    def segmenter(self, segmenter: Segmenter) -> Segmenter:
        if not isinstance(segmenter, Costly):
            return segmenter

        def cached(image: RGBImage, *, context: Context) -> list[Segment]:
            entry = self._entry("segments", segmenter.cache_key, array_digest(image))
            if (stored := _read(entry)) is not None:
                return [segment_of(label, rle.region(mask)) for label, mask in json.loads(stored)]
            segments = list(segmenter(image, context=context))
            self._write(
                entry, json.dumps([(segment.label, rle.encode(segment._region)) for segment in segments]).encode()
            )
            return segments

        return cached

    def edit(self, edit: Edit) -> Edit:
        if not isinstance(edit, Costly):
            return edit

        def cached(image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
            contents = array_digest(image), array_digest(segment.mask), segment.label
            entry = self._entry("edits", edit.cache_key, contents, context.rng.bit_generator.state)
            if (stored := _read(entry)) is not None:
                edited = image.copy()
                edited[segment.mask] = np.frombuffer(stored, np.uint8).reshape(-1, 3)
                return edited
            edited = edit(image, segment, context=context)
            self._write(entry, edited[segment.mask].tobytes())
            return edited

        return cached

    def _entry(self, section: str, *key: object) -> Path:
        name = digest(*key)
        return self._folder / section / name[:2] / f"{name}.gz"

    def _write(self, entry: Path, content: bytes) -> None:
        if not self._writable:
            return
        try:
            with atomically(entry) as draft:
                draft.write_bytes(gzip.compress(content, 1))
        except OSError as error:
            self._writable = False
            logger.warning(f"Cannot write to the cache in {self._folder} ({error.strerror}). COF_CACHE_DIR moves it.")


def _read(entry: Path) -> bytes | None:
    """None for a missing entry, and for one that fails gzip's checksum."""
    try:
        return gzip.decompress(entry.read_bytes()) or None
    except (OSError, EOFError, zlib.error):
        return None
