"""All that the plan needs of the paper's edits. Besides the pool, it does not grow with the number of images."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from cof_mlflow.config.shortcut_test import (
    ShortcutTest,
    concepts_by_label,
    has_whole_subject,
    lifted_marks,
    probe_labels,
)
from cof_mlflow.core.segment import SUBJECT
from cof_mlflow.cues.pasting import LARGE_AREA
from cof_mlflow.edits.inpaint import Inpaint
from cof_mlflow.engine.segmentation import WHOLE_PICTURE
from cof_mlflow.evidence.outcomes import Answers
from cof_mlflow.evidence.pool import ImagePool
from cof_mlflow.evidence.questions import Cue, CueType
from cof_mlflow.tables.areas import label_areas
from cof_mlflow.tables.holders import cue_holders
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import distinct_images, single_edits

_SUMMED = ["images", "segments", "area"]


class Training(NamedTuple):
    """The tables of a scan's training images."""

    images: pd.DataFrame
    areas: pd.DataFrame


class CueFacts(NamedTuple):
    pool: ImagePool
    cues: list[Cue]  # The regions, the commonest first, and then the looks and the probes.
    own_names: dict[str, str]  # The model's own name of each class that tables show. `expect` goes by that.
    answers: Answers  # To the test's edits.


def gather_facts(
    run: RunTables, test: ShortcutTest, class_names: Sequence[str] | None, training: Training | None = None
) -> CueFacts:
    """`class_names` are the model's, if it has any."""
    images, others = distinct_images(run.images), distinct_images(training.images if training else run.images[:0])
    pool, columns = ImagePool(images, others, test.seed), ["original_class_id", "original_class", "class"]
    classes = pd.concat([table[columns].drop_duplicates().astype(object) for table in (images, others)])
    shown = {(None if pd.isna(key) else key, own): name for key, own, name in classes.to_numpy()}
    answers = Answers(pool, {} if pool.is_multilabel else shown, class_names)

    def take_in(piece: Piece) -> pd.DataFrame:
        pool.add_holders(holders := cue_holders(piece))
        usable = holders[~holders["covers_picture"]].assign(images=1)
        return usable.astype(dict.fromkeys(_SUMMED, float)).groupby("label")[_SUMMED].sum()

    sums = run.total(take_in).sort_values("images", ascending=False, kind="stable")
    cues = {row.Index: _region(row.Index, row.images, row.segments, row.area, test) for row in sums.itertuples()}
    tested = {pool.image_id(image) for label in cues for image in pool.in_turns(pool.holders(label))}
    for rows, _ in run.pieces():
        edits = single_edits(rows)
        notable = edits[(edits["flip"] | ~edits["made"]) & edits["image_id"].isin(tested)]
        answers.add(notable.astype(object).where(notable.notna(), None).to_dict("records"))
    if training:
        areas = label_areas(training.areas)
        pool.add_holders(areas.assign(covers_picture=(areas["area"] >= WHOLE_PICTURE) & (areas["label"] != SUBJECT)))
        for label, area in areas.groupby("label")["area"].mean().items():
            cues.setdefault(label, _region(label, 1, 1, area, test))
    regions = [cue for cue in cues.values() if not (cue.label == SUBJECT and has_whole_subject(test))]
    looks = [Cue(label, CueType.LOOK) for label in pool.looks]
    probes = [Cue(label, CueType.PROBE) for label in probe_labels(test)]
    return CueFacts(pool, [*regions, *looks, *probes], {name: own for (_, own), name in shown.items()}, answers)


def _region(label: str, images: float, segments: float, area: float, test: ShortcutTest) -> Cue:
    """A scan's scenery is a part of the surroundings whatever its size, and its marks never are."""
    edits, concept = test.edits_by_label.get(label, test.edits), concepts_by_label(test).get(label)
    is_part = concept.layer != "mark" if concept else area / images >= LARGE_AREA
    return Cue(
        label,
        CueType.PART if is_part else CueType.REGION,
        is_large=is_part or area / images >= LARGE_AREA,
        edits=[] if concept and is_part else [edit.name for edit in edits],
        is_inpainted=segments == images and any(isinstance(edit, Inpaint) for edit in edits),
        is_lifted=label in lifted_marks(test),
    )
