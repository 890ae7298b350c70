"""All that the planner needs of the paper's edits. Besides the pool, it does not grow with the number of images."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from cof_mlflow.analysis.holders import cue_holders, with_pooled
from cof_mlflow.analysis.multilabel import without_side
from cof_mlflow.analysis.run_tables import Piece, RunTables
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.edits.inpaint import Inpaint
from cof_mlflow.experiments.experiment import Cue
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.pasting import LARGE_AREA

_FLIPS_KEPT = 6  # For each cue.


@dataclass(frozen=True)
class CueFacts:
    pool: ImagePool
    cues: list[Cue]  # The commonest first.
    class_names: dict[str, str]  # The model's own name of each class, which `expect` goes by.
    edit_calls: int  # A look counts as one edit of each image.


def gather_facts(run: RunTables, test: ShortcutTest, class_count: int) -> CueFacts:
    """`class_count` is the number of the model's classes, or 0 if that is unknown."""
    pool, class_names = ImagePool(run.images, test.seed, class_count), dict[str, str]()
    flipped: dict[str, list[int]] = defaultdict(list)

    def take_in(piece: Piece) -> pd.DataFrame:
        pool.add_holders(holders := cue_holders(*piece))
        usable = holders[~holders["covers_picture"]]
        classes = usable.drop_duplicates("class")
        class_names.update(zip(classes["class"], without_side(classes["original_class"]), strict=True))
        for label, image_id in usable.loc[usable["flip"].astype(bool), ["label", "image_id"]].itertuples(index=False):
            flipped[label] = sorted({*flipped[label], pool.number(image_id)})[:_FLIPS_KEPT]
        summed = ["images", "segments", "area", "made", "flip"]
        rows = with_pooled(usable).assign(images=1).astype(dict.fromkeys(summed, float))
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
    return CueFacts(pool, cues, class_names, edit_calls)
