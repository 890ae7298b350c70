"""What a run says about itself. The terminal, the report, the model card and the registry all show this."""

import pandas as pd
from pydantic import BaseModel

from cof_mlflow.core.segment import CueKind

HEADLINE_ROWS = 15
FINDING_PICTURE = "finding.png"


class ConceptSummary(BaseModel):
    label: str
    kind: CueKind
    suggested_name: str | None
    images: int
    training_images: int = 0  # How many of those are training images.
    area: float  # The median share of a picture that has it.
    place: str | None = None  # Where it mostly lies, as in `the top edge`.
    classes: dict[str, tuple[int, int]]  # For the classes that have it most often: the images with it, and all images.
    picture: str  # The artifact with its examples.

    @property
    def is_nameless(self) -> bool:
        return self.label.startswith("concept-")

    @property
    def guess(self) -> str:
        """As in `a ruler, in the top left corner`, or for want of a name `scenery, along the top edge`."""
        where = self.place and f"{'along' if self.place.endswith(('edge', 'border')) else 'in'} {self.place}"
        kind = {CueKind.ARTEFACT: "a mark", CueKind.DETAIL: "a detail", CueKind.SUBJECT: "likely the subject"}
        return ", ".join(filter(None, [self.suggested_name or kind.get(self.kind, "scenery"), where]))

    @property
    def description(self) -> str:
        if not self.images:
            return "It is in none of these images."
        classes = ", ".join(f"{count} of {size} '{name}'" for name, (count, size) in self.classes.items())
        training = f" ({self.training_images} from the training data)" * bool(self.training_images)
        size = f"It is in {self.images} images{training}, and covers about {self.area:.0%} of each"
        return f"{size}{': ' * bool(classes)}{classes}."


class Point(BaseModel):
    """One part of a summary, such as the evidence or what was not tested."""

    heading: str
    lines: list[str]
    command: str | None = None


class OverviewRow(BaseModel):
    """A kind of cue, or the worst condition."""

    kind: str
    verdict: str = ""
    sway: str = ""
    detail: str = ""


class Summary(BaseModel):
    """Stored as `summary.json`. Readers ignore the keys that they do not know."""

    model_uri: str
    recipe: str
    data_name: str
    data_location: str
    training_location: str | None = None  # Of the training images, if a scan took cues from them.
    finding: str
    answer: str = ""  # The finding in plain words, which the `overview` follows. A run without verdicts has neither.
    overview: list[OverviewRow] = []
    points: list[Point] = []  # What follows the finding.
    brief: list[Point] = []  # The same in a few lines, for a terminal.
    has_picture: bool = False  # Whether the run has `FINDING_PICTURE`.
    warnings: list[str]
    columns: list[str]  # The short table, as text.
    rows: list[list[str]]
    total_rows: int
    key: list[str] = []  # Explains the short table's columns and edits.
    shortcuts: list[str] | None  # None where the run cannot tell.
    private: bool = True  # Whether the run keeps all pixels out of its artifacts, and so has no thumbnails.
    has_locations: bool = False  # Whether the paths of its model and data are in `LOCATIONS_FILE`.
    in_memory: list[str] = []  # The segmenters and edits that were given as functions.
    out_of_budget: bool = False  # Whether the controls stopped for want of model calls.
    missing_classes: list[str] = []  # The model's classes of which the run has no image, or lost most.
    concepts: list[ConceptSummary] = []
    rule_version: int = 1  # Of the rule that gave the verdicts.
    stores_verdicts: bool = False  # Runs of rule 1 have no `verdicts.parquet`, unless they were reviewed since.
    test_parts: dict[str, str]  # A hash of each part of the fingerprint.

    @property
    def concept_names(self) -> dict[str, str]:
        return {one.label: one.suggested_name for one in self.concepts if one.suggested_name}

    def cells(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=self.columns)
