"""Carries out planned controls, as rows of the result table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from cachetools import LRUCache, cached

from cof_mlflow.core import rle
from cof_mlflow.core.errors import CofError, ImageError
from cof_mlflow.core.hashing import rng_for
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.segment import RGBImage, segment_of
from cof_mlflow.datasets.dataset import Item
from cof_mlflow.edits.editor import Editor
from cof_mlflow.scap.attempt import Attempt, placed, try_edits
from cof_mlflow.scap.batcher import Batcher, Canvas
from cof_mlflow.scap.moved import moved
from cof_mlflow.scap.sampling import Trial
from cof_mlflow.scap.transplant import Scene, transplant

_MOST_KEPT_BYTES = 256 << 20


@dataclass(frozen=True)
class Seen:
    """An image that has been explained."""

    item: Item
    columns: dict[str, Any]  # Those of the result table that describe the image.
    masks: rle.MasksByLabel

    @property
    def prediction(self) -> Prediction:
        return Prediction(self.columns["original_class_id"], self.columns["original_class"], None)


def run_controls(
    trials: Sequence[Trial],
    seen: Mapping[str, Seen],
    editor: Editor,
    batcher: Batcher,
    seed: int,
    advance: Callable[[], object],
) -> list[dict[str, Any]]:
    def scene(image_id: str) -> Scene:
        with batcher.clock("decode"):
            return Scene(_reload(seen[image_id].item), seen[image_id].masks)

    @cached(LRUCache(_MOST_KEPT_BYTES, lambda kept: kept.image.nbytes))
    def source(image_id: str, seen_side: int) -> Scene:
        return scene(image_id).as_source(seen_side)

    waiting = []
    for image_id, own_trials in groupby(trials, lambda trial: trial.image_id):
        own = scene(image_id)
        canvas = Canvas(own.image, image_id, batcher)
        for trial in own_trials:
            if trial.donor_id is None:
                attempts = _moved(trial, seen[image_id], canvas, editor, seed)
            else:
                sources = [source(name, canvas.seen_side) for name in trial.image_ids[1:]]
                attempts = _transplanted(trial, [own, *sources], canvas)
            waiting += [(trial, attempt) for attempt in attempts]
            advance()

    rows = []
    for trial, attempt in waiting:
        row = seen[trial.image_id].columns | attempt.row(seen[trial.image_id].prediction)
        if trial.donor_id is not None:
            donor = seen[trial.donor_id].prediction
            row |= {"donor_class": donor.name, "pulled": donor.is_class(row["edited_class_id"], row["edited_class"])}
        rows.append(row)
    return rows


def _moved(trial: Trial, seen: Seen, canvas: Canvas, editor: Editor, seed: int) -> list[Attempt]:
    masks = seen.masks[trial.label]
    number = max(masks, key=lambda number: rle.area(masks[number]))
    with canvas.clock("edit"):
        segment = segment_of(trial.label, moved(rle.region(masks[number]), rng_for(seed, trial.image_id, number)))
    return try_edits(canvas, editor, number, segment, role="control")


def _transplanted(trial: Trial, scenes: list[Scene], canvas: Canvas) -> list[Attempt]:
    with canvas.clock("edit"):
        region, *patches = transplant(trial.label, *scenes)
    shared = placed(region) | {"label": trial.label, "edit": "transplant", "donor_id": trial.donor_id}
    arms = zip(("transplant", "transplant_control"), (trial.donor_id, trial.peer_id), patches, strict=True)
    return [
        Attempt(
            shared | {"role": role, "source_id": source, "pixel_change": region.change(canvas.image, patch)},
            canvas.submit(patch),
        )
        for role, source, patch in arms
    ]


def _reload(item: Item) -> RGBImage:
    try:
        return item.load()
    except ImageError as error:
        raise CofError(f"{item.image_id} changed during the run: {error}. Run the command again.") from error
