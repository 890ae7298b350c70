"""A shard: the rows that one task adds to a run's three tables."""

import json
import zipfile
from io import BytesIO
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cof_mlflow.core import schema
from cof_mlflow.engine.batcher import Batcher

Row = dict[str, Any]
_TABLES = ("results", "images", "segments")


class Shard(NamedTuple):
    results: pa.Table
    images: pa.Table
    segments: pa.Table
    seconds: dict[str, float]  # The time spent in each stage.

    @property
    def failed_images(self) -> set[str]:
        """The ids of the images that were skipped, or in which an edit failed."""
        failed = (table.filter(table["error"].is_valid()) for table in (self.images, self.results))
        return {image_id for table in failed for image_id in table["image_id"].to_pylist()}

    def updated(self, newer: "Shard") -> "Shard":
        """A copy in which the rows of `newer` replace this shard's rows for the same images."""
        stale = pc.field("image_id").isin(newer.images["image_id"])
        results, images, segments = (
            pa.concat_tables([old.filter(~stale), new]).sort_by("image_id")
            for old, new in zip(self[:3], newer[:3], strict=True)
        )
        return Shard(results, images, segments, self.seconds)

    @classmethod
    def of(cls, results: list[Row], images: list[Row], segments: list[Row], batcher: Batcher) -> "Shard":
        return cls(
            pa.Table.from_pylist(results, schema.RESULTS),
            pa.Table.from_pylist(images, schema.IMAGES),
            pa.Table.from_pylist(segments, schema.SEGMENTS),
            dict(batcher.timer.seconds),
        )


def pack(shard: Shard) -> bytes:
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # The zip format is used for its checksums.
        archive.writestr("costs", json.dumps(shard.seconds))
        for name in _TABLES:
            table = getattr(shard, name)
            with archive.open(name, "w") as file, pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_table(table)
    return buffer.getvalue()


def unpack(packed: bytes) -> Shard:
    with zipfile.ZipFile(BytesIO(packed)) as archive:
        results, images, segments = (pa.ipc.open_stream(archive.read(name)).read_all() for name in _TABLES)
        return Shard(results, images, segments, json.loads(archive.read("costs")))
