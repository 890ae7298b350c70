"""One edited picture on its way to a row of the result table."""

from dataclasses import dataclass
from typing import Any

from cof_mlflow.core.errors import EditError
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.region import Region
from cof_mlflow.core.segment import Segment
from cof_mlflow.edits.editor import Editor
from cof_mlflow.scap.batcher import Canvas, Ticket


@dataclass(frozen=True)
class Attempt:
    columns: dict[str, Any]  # Those that are known before the model answers.
    ticket: Ticket | None  # None if the edit failed.

    def row(self, original: Prediction) -> dict[str, Any]:
        if self.ticket is None:
            return self.columns
        edited = self.ticket.result()
        return self.columns | {
            "edited_class": edited.name,
            "edited_class_id": edited.class_id,
            "edited_score": edited.score_of(original.class_id),
            "counterfactual": not edited.is_class(original.class_id, original.name),
        }


def try_edit(canvas: Canvas, editor: Editor, name: str, number: int, segment: Segment, role: str) -> Attempt:
    columns = placed(segment._region) | {"segment": number, "label": segment.label, "edit": name, "role": role}
    try:
        with canvas.clock("edit"):
            patch = editor.patch(name, canvas.image, segment, canvas.image_id, number)
    except EditError as error:
        return Attempt(columns | {"error": str(error)}, None)
    return Attempt(columns | {"pixel_change": segment._region.change(canvas.image, patch)}, canvas.submit(patch))


def try_edits(canvas: Canvas, editor: Editor, number: int, segment: Segment, role: str = "segment") -> list[Attempt]:
    """Each of the label's edits on one segment: the paper's single-segment search."""
    return [try_edit(canvas, editor, name, number, segment, role) for name in editor.names_for(segment.label)]


def placed(region: Region) -> dict[str, Any]:
    return {"area": region.area, "position": region.position}
