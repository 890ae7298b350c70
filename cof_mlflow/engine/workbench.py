"""Makes the pictures that the trials need, and returns the model's answers as rows of the result table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from typing import Any

from cachetools import LRUCache, cached

from cof_mlflow._util.errors import EditError, ImageError
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import Role
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.datasets.dataset import DatasetImage, changed_during_run
from cof_mlflow.engine.attempts import EditAttempt, result_row
from cof_mlflow.engine.batcher import Batcher, ImageVariants
from cof_mlflow.engine.editor import Editor
from cof_mlflow.engine.rendering import Renderer, needs_full_size
from cof_mlflow.evidence.outcomes import LEAST_CLASSES_PASSED
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import RGBImage

_MAX_CACHED_BYTES = 256 << 20


@dataclass(frozen=True)
class ExplainedImage:
    """What the trials need from an image whose segments have already been edited and classified."""

    item: DatasetImage
    row: dict[str, Any]  # Its row of the image table.
    masks: rle.MasksByLabel

    @property
    def prediction(self) -> Prediction:
        return Prediction(self.row["original_class_id"], self.row["original_class"], None)

    def load(self) -> RGBImage:
        try:
            return self.item.load()
        except ImageError as error:
            raise changed_during_run(self.item.image_id) from error


def classify_recipes(
    recipes: Sequence[Recipe],
    explained: Mapping[str, ExplainedImage],
    editor: Editor,
    batcher: Batcher,
    test: ShortcutTest,
    advance: Callable[[], object],
) -> list[dict[str, Any]]:
    """The recipes should be sorted by image, so that few images are decoded twice."""

    def load_masked(image_id: str) -> MaskedImage:
        with batcher.timer("decode"):
            return MaskedImage(explained[image_id].load(), explained[image_id].masks)

    @cached(LRUCache(_MAX_CACHED_BYTES, lambda masked: 3 * masked.image.nbytes))  # It keeps its filled regions too.
    def load_small(source_id: str, input_side: int) -> MaskedImage:
        return (image if source_id == image_id else load_masked(source_id)).shrunk(input_side)

    renderer, waiting = Renderer(test, editor, lambda name: load_small(name, full.input_side)), []
    for image_id, own_recipes in groupby(recipes, lambda recipe: recipe.image_id):
        image = load_masked(image_id)
        full = ImageVariants(image.image, image_id, batcher)
        for_pasting = cache(partial(_small_if_alike, image, full, load_small, batcher))
        for recipe in own_recipes:
            masked, variants = (image, full) if needs_full_size(recipe) else for_pasting()
            attempt = _attempt(recipe, explained, batcher.classifier)
            try:
                with batcher.timer("edit"):
                    change = renderer.render(recipe, masked)
            except EditError as error:
                waiting.append((explained[image_id], replace(attempt, error=str(error))))
            else:
                waiting.append((explained[image_id], attempt.submitted(variants, *change)))
            advance()
    return [result_row(attempt, image.row, image.prediction) for image, attempt in waiting]


def _attempt(recipe: Recipe, explained: Mapping[str, ExplainedImage], classifier: Classifier) -> EditAttempt:
    """Under a model with many classes, it records the rank of the donor's class, or for a probe of every class."""
    donor, ranked_ids = explained[recipe.donor_id].prediction if recipe.donor_id else None, range(0)
    if classifier.class_count > 2 * LEAST_CLASSES_PASSED and classifier.threshold is None:
        if recipe.role in (Role.PROBE, Role.PROBE_CONTROL):
            ranked_ids = range(classifier.class_count)
        elif donor and donor.class_id is not None and recipe.look_value is None:
            ranked_ids = range(donor.class_id, donor.class_id + 1)
    fields = {name: getattr(recipe, name) for name in ("segment", "donor_id", "source_id", "look_value")}
    return EditAttempt(
        recipe.role, recipe.label, recipe.edit, **fields, kept=recipe.kept or None, donor=donor, ranked_ids=ranked_ids
    )


def _small_if_alike(
    image: MaskedImage, variants: ImageVariants, load_small: Callable[[str, int], MaskedImage], batcher: Batcher
) -> tuple[MaskedImage, ImageVariants]:
    """A large photo is changed at its donors' size, if the model can hardly tell that from the full size."""
    small = load_small(variants.image_id, variants.input_side)
    if small.image.shape != image.image.shape:
        small_variants = ImageVariants(small.image, variants.image_id, batcher)
        if small_variants.looks_like(variants):
            return small, small_variants
    return image, variants
