"""The record of one attempted edit, and the only code that turns it into a row of the result table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from cof_mlflow._util.errors import EditError
from cof_mlflow.core import schema
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import Segment, region_of
from cof_mlflow.engine.batcher import ImageVariants, PendingPrediction
from cof_mlflow.engine.editor import Editor
from cof_mlflow.imaging.region import Patch, Region

_RESULT_COLUMNS = frozenset(schema.RESULTS.names)
# The columns that describe the image. Both tables also have an `error` column, but its meaning differs between them.
IMAGE_COLUMNS = [name for name in schema.IMAGES.names if name in _RESULT_COLUMNS and name != "error"]


@dataclass(frozen=True)
class EditAttempt:
    """All that is known about one edited picture before the model answers."""

    role: Role
    label: str
    edit: str
    segment: int | None = None  # None for a transplant and for a set.
    area: float | None = None
    position: str | None = None
    pixel_change: float | None = None
    error: str | None = None
    pending: PendingPrediction | None = None  # None if the edit failed.
    donor_id: str | None = None  # This field and the next two are for transplants and their controls.
    donor: Prediction | None = None
    source_id: str | None = None
    search: str | None = None  # This field and the next are for sets.
    members: tuple["EditAttempt", ...] = ()
    covers_picture: bool | None = None
    look_value: float | None = None
    kept: tuple[str, ...] | None = None
    ranked_ids: Sequence[int] = ()  # The classes whose ranks the row records.

    def submitted(self, variants: ImageVariants, region: Region, patch: Patch) -> Self:
        """Send the edited picture to the model, and return this attempt with its pending prediction added."""
        change, pending = region.change(variants.image, patch), variants.submit(patch)
        return replace(self, area=region.area, position=region.position, pixel_change=change, pending=pending)


def result_row(attempt: EditAttempt, image: Mapping[str, Any], original: Prediction) -> dict[str, Any]:
    """The attempt's row of the result table. This waits for the model's prediction.

    Args:
        attempt: The edit.
        image: The image's row of the image table, whose id and classes are repeated in each result.
        original: The prediction for the image without an edit.
    """
    row = {name: image.get(name) for name in IMAGE_COLUMNS}
    row |= {name: value for name, value in vars(attempt).items() if name in _RESULT_COLUMNS}
    if attempt.members:
        row |= {f"{key}s": [getattr(member, key) for member in attempt.members] for key in ("segment", "label", "edit")}
    edited = attempt.pending and attempt.pending.result()
    if edited and edited.error:
        row["error"] = edited.error
    elif edited:
        row["edited_class"], row["edited_class_id"] = edited.name, edited.class_id
        row["edited_score"] = edited.score_of(original.class_id)
        row["edited_class_score"] = edited.score_of(edited.class_id)
        row["counterfactual"] = not edited.is_class(original.class_id, original.name)
        if edited.classes is not None:
            row["edited_classes"], row["edited_scores"] = edited.classes, edited.scores
        if attempt.ranked_ids and edited.scores is not None:
            row["class_ranks"] = edited.ranks()[list(attempt.ranked_ids)]
        if attempt.donor is not None:
            row["donor_class"] = attempt.donor.name
            row["pulled"] = attempt.donor.is_class(edited.class_id, edited.name)
            row["donor_margin"] = edited.margin_of(attempt.donor.class_id)
    return row


def try_edits(variants: ImageVariants, editor: Editor, number: int, segment: Segment) -> list[EditAttempt]:
    """Make each of the label's edits on one segment. This is the paper's single-segment search."""
    region, attempts = region_of(segment), []
    for name in editor.names_for(segment.label):
        attempt = EditAttempt(Role.SEGMENT, segment.label, name, number)
        try:
            with variants.timer("edit"):
                patch = editor.patch(name, variants.image, segment, variants.image_id, number)
        except EditError as error:
            attempts.append(replace(attempt, area=region.area, position=region.position, error=str(error)))
        else:
            attempts.append(attempt.submitted(variants, region, patch))
    return attempts
