"""Wraps slow segmenters and edits, so that they reuse results from the disk cache.

A segmenter or an edit is cached if it has a `cache_key`: a string that changes with its settings, its weights and its
method. Each entry's key also covers the image's pixels, so an entry never goes stale. A cached segmenter must not use
its `context`.
"""

import json
import zlib

import numpy as np

from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.hashing import array_digest, digest
from cof_mlflow.core.segment import Context, Edit, Segment, Segmenter, region_of, segment_of
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import RGBImage


def cached_segmenter(segmenter: Segmenter) -> Segmenter:
    if (settings := getattr(segmenter, "cache_key", None)) is None:
        return segmenter

    def cached(image: RGBImage, *, context: Context) -> list[Segment]:
        key = digest(settings, array_digest(image))
        if (stored := read_entry("segments", key)) is not None:
            return [segment_of(label, rle.region(mask)) for label, mask in json.loads(stored)]
        segments = list(segmenter(image, context=context))
        encoded = [(segment.label, rle.encode(region_of(segment))) for segment in segments]
        write_entry("segments", key, json.dumps(encoded).encode())
        return segments

    return cached


def cached_edit(edit: Edit) -> Edit:
    if (settings := getattr(edit, "cache_key", None)) is None:
        return edit

    def cached(image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
        contents = array_digest(image), array_digest(segment.mask), segment.label
        key = digest(settings, contents, context.rng.bit_generator.state)
        if (stored := read_entry("edits", key)) is not None:
            edited = image.copy()
            edited[segment.mask] = np.frombuffer(zlib.decompress(stored), np.uint8).reshape(-1, 3)
            return edited
        edited = edit(image, segment, context=context)
        write_entry("edits", key, zlib.compress(edited[segment.mask].tobytes(), 1))
        return edited

    return cached
