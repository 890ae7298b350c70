"""Explains a list of images by editing their segments (the paper's SCAP), as rows of the three stored tables."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from cof_mlflow._util.errors import ImageError
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.config.shortcut_test import ShortcutTest, searches_further
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import LOOK_COLUMNS
from cof_mlflow.cues.looks import measure_looks
from cof_mlflow.datasets.dataset import DatasetImage, ImageChanged, changed_during_run
from cof_mlflow.engine.attempts import EditAttempt, result_row, try_edits
from cof_mlflow.engine.batcher import Batcher, ImageVariants
from cof_mlflow.engine.build import Pipeline
from cof_mlflow.engine.preflight import target_class
from cof_mlflow.engine.segmentation import NumberedSegment, measure_coverage
from cof_mlflow.engine.set_search import SetSearch
from cof_mlflow.engine.shard import Shard
from cof_mlflow.engine.workbench import ExplainedImage, classify_recipes
from cof_mlflow.imaging.region import RGBImage


def picture_columns(item: DatasetImage, image: RGBImage, test: ShortcutTest) -> dict[str, Any]:
    """The columns of the image table that need no model."""
    looks = {LOOK_COLUMNS[label]: value for label, value in measure_looks(image, test.looks).items()}
    return {"height": image.shape[0], "width": image.shape[1], "file_format": item.file_format()} | looks


@dataclass(frozen=True)
class Explainer:
    test: ShortcutTest
    classifier: Classifier
    pipeline: Pipeline
    true_ids: dict[str, int]  # The model's id of each true class that it knows.

    def explain(
        self, items: Sequence[DatasetImage], advance: Callable[[], object] = lambda: None, is_training: bool = False
    ) -> Shard:
        """Segment, edit and classify the images, with one in memory at a time. `advance` is called after each image."""
        with closing(Batcher(self.classifier)) as batcher:
            return self._explain(items, batcher, advance, is_training)

    def _explain(
        self, items: Sequence[DatasetImage], batcher: Batcher, advance: Callable[[], object], is_training: bool
    ) -> Shard:
        images, segments, waiting = [], [], []
        for item in items:
            row = {"image_id": item.image_id, "content_hash": item.content_hash} | self._true_class_columns(item)
            images.append(row)
            try:
                with batcher.timer("decode"):
                    image = item.load()
                with batcher.timer("segment"):
                    segmented = self.pipeline.segmentation(image, item.image_id, with_stored_masks=not is_training)
            except ImageChanged as error:
                raise changed_during_run(item.image_id) from error
            except ImageError as error:
                row["error"] = str(error)
            else:
                variants = ImageVariants(image, item.image_id, batcher)
                original, attempts, found = variants.original, [], segmented.found
                row |= segmented.columns
                masks = [numbered.row(item.image_id) for numbered in found]
                segments += masks
                with batcher.timer("segment"):
                    row |= picture_columns(item, image, self.test)
                row["area_segmented"], whole_picture = measure_coverage(masks, self.pipeline.editor.names_for)
                for numbered in () if is_training else found:
                    made = try_edits(variants, self.pipeline.editor, numbered.number, numbered.segment)
                    attempts += [replace(attempt, covers_picture=attempt.label in whole_picture) for attempt in made]
                if searches_further(self.test) and not is_training:
                    set_attempts, row["search_calls"] = self._search_sets(variants, found, attempts)
                    attempts += set_attempts
                waiting.append((row, original, attempts))
                del found, segmented  # Otherwise two images' masks would be in memory at once.
            advance()

        results, by_id = [], {item.image_id: item for item in items}
        for row, pending, attempts in waiting:
            if (prediction := pending.result()).error:
                row["error"] = prediction.error
                segments = [segment for segment in segments if segment["image_id"] != row["image_id"]]
                continue
            row |= self._original_class_columns(prediction, row)
            if prediction.classes is not None:
                row |= self._multilabel_columns(prediction, by_id[str(row["image_id"])])
            results += [result_row(attempt, row, prediction) for attempt in attempts]
        return Shard.of(results, images, segments, batcher)

    def control(
        self, recipes: Sequence[Recipe], explained: Mapping[str, ExplainedImage], advance: Callable[[], object]
    ) -> Shard:
        with closing(Batcher(self.classifier)) as batcher:
            rows = classify_recipes(recipes, explained, self.pipeline.editor, batcher, self.test, advance)
        return Shard.of(rows, [], [], batcher)

    def _search_sets(
        self, variants: ImageVariants, found: list[NumberedSegment], singles: list[EditAttempt]
    ) -> tuple[list[EditAttempt], int]:
        """The attempts of the `labels` and `sets` searches, and the number of model calls that they made."""
        segments = {numbered.number: numbered.segment for numbered in found}
        search = SetSearch(variants, self.pipeline.editor, segments, singles, self.test.sets.budget)
        attempts = search.labels() if "labels" in self.test.search else []
        if "sets" in self.test.search:
            attempts += search.sets(target_class(self.classifier, self.test))
        return attempts, search.calls

    def _true_class_columns(self, item: DatasetImage) -> dict[str, Any]:
        class_id = self.true_ids.get(item.true_class or "")
        names = self.classifier.names
        return {
            "true_class": names[class_id] if names and class_id is not None else item.true_class,
            "true_class_id": class_id,
        }

    def _original_class_columns(self, prediction: Prediction, row: dict[str, Any]) -> dict[str, Any]:
        comparable = row["true_class"] if prediction.class_id is None else row["true_class_id"]
        return {
            "original_class": prediction.name,
            "original_class_id": prediction.class_id,
            "original_score": prediction.score_of(prediction.class_id),
            "correct": None if comparable is None else prediction.is_class(row["true_class_id"], row["true_class"]),
        }

    def _multilabel_columns(self, prediction: Prediction, item: DatasetImage) -> dict[str, Any]:
        """A class folder says that an image has that class, and nothing of the others."""
        names, given = self.classifier.names or [], set(prediction.classes or ())
        stated = [item.true_class or ""] if item.true_classes is None else item.true_classes
        true = {names[self.true_ids[name]] for name in stated if name in self.true_ids}
        is_complete = item.true_classes is not None and bool(self.true_ids)
        known = {names[class_id] for class_id in self.true_ids.values()}
        return {
            "class_names": names,
            "threshold": self.classifier.threshold,
            "original_scores": prediction.scores,
            "original_classes": prediction.classes,
            "true_classes": sorted(true) if is_complete else None,
            "correct": true == given & known if is_complete else true <= given if true else None,
        }
