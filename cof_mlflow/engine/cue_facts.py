"""All that the planner needs of the paper's edits. Besides the pool, it does not grow with the number of images."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label
from cof_mlflow.cues.pasting import LARGE_AREA
from cof_mlflow.edits.inpaint import Inpaint
from cof_mlflow.engine.segmentation import WHOLE_PICTURE
from cof_mlflow.experiments.experiment import Cue
from cof_mlflow.experiments.from_training import classes_to_take_from_training
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.tables.areas import label_areas
from cof_mlflow.tables.holders import cue_holders, with_pooled
from cof_mlflow.tables.multilabel import without_side
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import explained_images

_FLIPS_KEPT = 6  # For each cue.


class Training(NamedTuple):
    """The tables of a scan's training images."""

    images: pd.DataFrame
    areas: pd.DataFrame


@dataclass(frozen=True)
class CueFacts:
    pool: ImagePool
    cues: list[Cue]  # The commonest first.
    class_names: dict[str, str]  # The model's own name of each class, which `expect` goes by.
    edit_calls: int  # A look counts as one edit of each image.


def gather_facts(run: RunTables, test: ShortcutTest, class_count: int, training: Training | None = None) -> CueFacts:
    """`class_count` is the number of the model's classes, or 0 if that is unknown."""
    pool, class_names = ImagePool(run.images, test.seed, class_count, training and training.images), dict[str, str]()
    flipped: dict[str, list[int]] = defaultdict(list)
    for images in [] if pool.is_multilabel else [run.images, *([training.images] if training else [])]:
        class_names.update(explained_images(images)[["class", "original_class"]].drop_duplicates().to_numpy())
    if pool.has_units:  # Which image stands for a unit is known only once all pieces are in.
        for piece in run.pieces():
            pool.add_holders(cue_holders(piece, run.multilabel_classes))

    def take_in(piece: Piece) -> pd.DataFrame:
        holders = cue_holders(piece, run.multilabel_classes)
        if not pool.has_units:
            pool.add_holders(holders)
        usable = holders[~holders["covers_picture"]]
        classes = usable.drop_duplicates("class")
        class_names.update(zip(classes["class"], without_side(classes["original_class"]), strict=True))
        for label, image_id in usable.loc[usable["flip"].astype(bool), ["label", "image_id"]].itertuples(index=False):
            flipped[label] = sorted({*flipped[label], pool.number(image_id)})[:_FLIPS_KEPT]
        summed = ["images", "segments", "area", "made", "flip"]
        rows = with_pooled(usable).assign(images=1).astype(dict.fromkeys(summed, float))
        if pool.has_units:
            keys = zip(rows["label"], rows["class"], rows["image_id"], strict=True)
            rows = rows[np.array([_stands_for_unit(pool, *key) for key in keys], bool)]
        return rows.groupby(["label", "class"], dropna=False)[summed].sum()

    sums = run.total(take_in).reset_index().rename(columns={"class": "side"})
    by_label = defaultdict(list)
    for row in sums.sort_values("images", ascending=False, kind="stable").itertuples():
        by_label[row.label].append(row)
    cues, edit_calls = [], 0
    for label, rows in by_label.items():
        whole, is_look = next(row for row in rows if pd.isna(row.side)), label in test.looks
        edits = [] if is_look else test.edits_by_label.get(label, test.edits)
        edit_calls += int(whole.images if is_look else whole.segments * len(edits))
        cue = Cue(
            label,
            [row.side for row in rows if row is not whole],
            is_look,
            is_large=whole.area / whole.images >= LARGE_AREA,
            edits=[edit.name for edit in edits],
            is_inpainted=whole.segments == whole.images and any(isinstance(edit, Inpaint) for edit in edits),
            flips={None if row is whole else row.side: (int(row.made), int(row.flip)) for row in rows},
            stood_out=flipped[label],
        )
        cues.append(cue)
    return CueFacts(pool, _with_training(cues, pool, test, training) if training else cues, class_names, edit_calls)


def _stands_for_unit(pool: ImagePool, label: str, side: object, image_id: str) -> bool:
    holders, image = pool.holders(label, side if isinstance(side, str) else None), pool.number(image_id)
    return (place := bisect_left(holders, image)) < len(holders) and holders[place] == image


def _with_training(cues: list[Cue], pool: ImagePool, test: ShortcutTest, training: Training) -> list[Cue]:
    """The cues with their `training_classes`, and after them those that only the training images have."""
    areas, by_label = label_areas(training.areas), {cue.label: cue for cue in cues}
    holders = dict(list(areas[areas["area"] < WHOLE_PICTURE].groupby("label")["image_id"]))
    marks = {label for label, concept in concepts_by_label(test).items() if concept.layer == "mark"}
    for label, image_ids in (holders | dict.fromkeys(test.looks, training.images["image_id"])).items():
        pool.add_training_holders(label, image_ids)
        if classes := classes_to_take_from_training(label, pool, is_look=label in test.looks, is_mark=label in marks):
            by_label[label] = replace(by_label.get(label, Cue(label, ())), training_classes=classes)
    return list(by_label.values())
