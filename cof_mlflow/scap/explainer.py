"""SCAP explanations for a list of images, as rows of the three stored tables."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cof_mlflow.classifiers.classes import match_classes
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.core import schema
from cof_mlflow.core.clock import Clock
from cof_mlflow.core.errors import CofError, ImageError, suggest
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.shortcut_test import ShortcutTest, searches_further
from cof_mlflow.datasets.dataset import Item
from cof_mlflow.edits.editor import Editor
from cof_mlflow.scap.attempt import Attempt, try_edits
from cof_mlflow.scap.batcher import Batcher, Canvas
from cof_mlflow.scap.controls import Seen, run_controls
from cof_mlflow.scap.sampling import Trial
from cof_mlflow.scap.sets import SetSearch
from cof_mlflow.segmenters.pipeline import Found, Segmentation

Row = dict[str, Any]


class Shard(NamedTuple):
    results: pa.Table
    images: pa.Table
    segments: pa.Table
    seconds: dict[str, float]  # By stage.

    @property
    def failed_images(self) -> set[str]:
        """Those that were skipped, or in which an edit failed."""
        failed = (table.filter(table["error"].is_valid()) for table in (self.images, self.results))
        return {image_id for table in failed for image_id in table["image_id"].to_pylist()}

    def updated(self, newer: "Shard") -> "Shard":
        """With the rows of `newer`'s images in place of its own."""
        stale = pc.field("image_id").isin(newer.images["image_id"])
        results, images, segments = (
            pa.concat_tables([old.filter(~stale), new]).sort_by("image_id")
            for old, new in zip(self[:3], newer[:3], strict=True)
        )
        return Shard(results, images, segments, self.seconds)

    @classmethod
    def of(cls, results: list[Row], images: list[Row], segments: list[Row], clock: Clock) -> "Shard":
        return cls(
            pa.Table.from_pylist(results, schema.RESULTS),
            pa.Table.from_pylist(images, schema.IMAGES),
            pa.Table.from_pylist(segments, schema.SEGMENTS),
            dict(clock.seconds),
        )


@dataclass(frozen=True)
class Explainer:
    test: ShortcutTest
    classifier: Classifier
    segmentation: Segmentation
    editor: Editor
    true_ids: dict[str, int]  # The model's id of each true class that it knows.

    def explain(self, items: Sequence[Item], advance: Callable[[], object] = lambda: None) -> Shard:
        """One image is in memory at a time. `advance` is called after each."""
        batcher = Batcher(self.classifier)
        images, segments, waiting = [], [], []
        for item in items:
            row = {"image_id": item.image_id, "content_hash": item.content_hash} | self._true_class(item)
            images.append(row)
            try:
                with batcher.clock("decode"):
                    image = item.load()
                with batcher.clock("segment"):
                    found, row["annotated"] = self.segmentation(image, item.image_id)
            except ImageError as error:
                row["error"] = str(error)
            else:
                canvas = Canvas(image, item.image_id, batcher)
                original, attempts = canvas.original, []
                for entry in found:
                    segments.append(entry.row(item.image_id))
                    attempts += try_edits(canvas, self.editor, entry.number, entry.segment)
                if searches_further(self.test):
                    further, row["search_calls"] = self._search_further(canvas, found, attempts)
                    attempts += further
                waiting.append((row, original, attempts))
                del found  # Or two images' masks would be in memory at once.
            advance()

        results = []
        for row, ticket, attempts in waiting:
            prediction = ticket.result()
            row |= self._original_class(prediction, row)
            about_image = {key: value for key, value in row.items() if key in schema.RESULTS.names}
            results += [about_image | attempt.row(prediction) for attempt in attempts]
        return Shard.of(results, images, segments, batcher.clock)

    def control(self, trials: Sequence[Trial], seen: Mapping[str, Seen], advance: Callable[[], object]) -> Shard:
        batcher = Batcher(self.classifier)
        return Shard.of(
            run_controls(trials, seen, self.editor, batcher, self.test.seed, advance), [], [], batcher.clock
        )

    def _search_further(self, canvas: Canvas, found: list[Found], singles: list[Attempt]) -> tuple[list[Attempt], int]:
        segments = {entry.number: entry.segment for entry in found}
        search = SetSearch(canvas, self.editor, segments, singles, self.test.sets.budget)
        attempts = search.labels() if "labels" in self.test.search else []
        if "sets" in self.test.search:
            attempts += search.sets(self.target)
        return attempts, search.calls

    @cached_property
    def target(self) -> Prediction | None:
        """The class that sets must flip to. Raises `CofError` if the model lacks it."""
        name, names = self.test.sets.target, self.classifier.names
        if name is None:
            return None
        if not names and self.classifier.gives_names:
            return Prediction(None, name, None)
        if not names and name.isdecimal() and int(name) < (self.classifier.class_count or math.inf):
            return Prediction(int(name), name, None)
        if names and (class_id := match_classes([name], names).get(name)) is not None:
            return Prediction(class_id, names[class_id], None)
        hint = suggest(name, names) if names else "The model has no class names: give an id, or --classes."
        raise CofError(f"The `target` '{name}' is not exactly one of the model's classes. {hint}")

    def _true_class(self, item: Item) -> dict[str, Any]:
        class_id = self.true_ids.get(item.true_class or "")
        names = self.classifier.names
        return {
            "true_class": names[class_id] if names and class_id is not None else item.true_class,
            "true_class_id": class_id,
        }

    def _original_class(self, prediction: Prediction, row: dict[str, Any]) -> dict[str, Any]:
        comparable = row["true_class"] if prediction.class_id is None else row["true_class_id"]
        return {
            "original_class": prediction.name,
            "original_class_id": prediction.class_id,
            "original_score": prediction.score_of(prediction.class_id),
            "correct": None if comparable is None else prediction.is_class(row["true_class_id"], row["true_class"]),
        }
