"""Draws the pictures behind result rows again, from their recipes. Edits are seeded, so the model saw the same ones."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cof_mlflow._util.errors import EditError, ImageError
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import Role, read_with_training
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.editor import Editor
from cof_mlflow.engine.rendering import Renderer, needs_full_size
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Patch, RGBImage
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.pictures import PANEL, Panels, fit, fitter, outlined

Row = dict[str, Any]
_KEPT_IMAGES = 16
_PIXEL_CHANGE_TOLERANCE = 1e-3  # Another machine's codecs may round a few pixels differently.


class Sample(NamedTuple):
    row: Row
    panels: Panels  # For a transplant, the outlined segment is the donor's.


class Redrawn(NamedTuple):
    samples: list[Sample]  # In the order of the rows.
    problems: list[str]  # One for each row that is left out.


def redraw(rows: pd.DataFrame, dataset: Dataset, editor: Editor, test: ShortcutTest, segments_file: Path) -> Redrawn:
    """A row that has its `control_recipe`, as `choose_samples` adds it, gets the control's picture too."""
    if rows.empty:
        return Redrawn([], [])
    recipes = [*map(Recipe.of, records := as_records(rows)), *filter(None, map(_control_of, records))]
    needed = {image_id for recipe in recipes for image_id in recipe.image_ids}
    drawer = _SampleDrawer(needed, dataset, editor, test, segments_file)
    samples, problems = {}, []
    for index, row in sorted(enumerate(records), key=lambda entry: entry[1]["image_id"]):
        try:
            samples[index] = Sample(row, drawer.draw(row))
        except (EditError, ImageError) as error:
            problems.append(f"{row['edit']} on {row['image_id']} cannot be drawn again: {error}")
    return Redrawn([samples[index] for index in sorted(samples)], problems)


def _control_of(row: Row) -> Recipe | None:
    return row.get("control_recipe")


class _SampleDrawer:
    def __init__(
        self, image_ids: set[str], dataset: Dataset, editor: Editor, test: ShortcutTest, segments_file: Path
    ) -> None:
        self._items = {item.image_id: item for item in dataset.all_items if item.image_id in image_ids}
        self._masks = rle.by_image(as_records(read_with_training(segments_file, [("image_id", "in", image_ids)])))
        self._source = functools.lru_cache(maxsize=_KEPT_IMAGES)(lambda name: self._load(name, 2 * PANEL).shrunk(PANEL))
        self._renderer, self._opened = Renderer(test, editor, self._source), functools.lru_cache(maxsize=2)(self._open)

    def draw(self, row: Row) -> Panels:
        recipe, control = Recipe.of(row), _control_of(row)
        image, fitted = self._opened(recipe.image_id, needs_full_size(recipe))
        (region, patch), original = self._renderer.render(recipe, image), fitted(None)
        is_own_edit = recipe.role in (Role.SEGMENT, Role.SET)
        if is_own_edit and abs(region.change(image.image, patch) - row["pixel_change"]) > _PIXEL_CHANGE_TOLERANCE:
            raise EditError(
                "it no longer gives the picture that the model saw. "
                "Its files have changed, or it takes random numbers from elsewhere than `context.rng`"
            )
        edited = fitted(patch)
        cue = outlined(edited if recipe.role == Role.PROBE else original, region)
        if recipe.donor_id in self._items:
            donor = self._source(recipe.donor_id).around(recipe.kept)
            cue = fit(donor.image, PANEL)
            cue = outlined(cue, donor.region(recipe.label)) if recipe.label in donor.labels else cue
        return Panels(original, cue, edited, control and fitted(self._renderer.render(control, image)[1]))

    def _load(self, image_id: str, least_side: int | None = None) -> MaskedImage:
        return MaskedImage(self._items[image_id].load(least_side), self._masks[image_id])

    def _open(self, image_id: str, at_full_size: bool) -> tuple[MaskedImage, Callable[[Patch | None], RGBImage]]:
        image = self._load(image_id) if at_full_size else self._source(image_id)
        return image, fitter(image.image, PANEL)
