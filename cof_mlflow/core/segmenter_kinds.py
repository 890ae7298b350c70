"""The settings of each kind of segmenter."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator

from cof_mlflow.core.checkpoint import ModelName, commit_of
from cof_mlflow.core.hashing import path_digest
from cof_mlflow.core.kinds import Kind, Plugin, parse_kind
from cof_mlflow.core.options import ExistingPath, as_list


class SegmenterKind(Kind):
    covers_image: ClassVar[bool] = False  # Whether pixels in no segment are `unrecognised` by default.
    name: str


class Background(SegmenterKind):
    """The paper's rule for coloured MNIST: the pixels of the most common colour."""

    argument = "tolerance"
    kind: str = "background"
    tolerance: int = Field(0, ge=0, le=255)  # Per channel; JPEG files need about 8.


class Grid(SegmenterKind):
    argument = "cells"
    kind: str = "grid"
    cells: int = Field(3, ge=1, le=30)  # Per side.


class Masks(SegmenterKind):
    argument = "path"
    covers_image = True
    kind: str = "masks"
    path: ExistingPath  # A COCO file, or a folder of label PNGs.
    legend: ExistingPath | None = None  # For label PNGs; by default the one in their folder.

    def identity(self) -> dict[str, Any]:
        pictures = self.path.with_suffix("")
        # Only panoptic files have their masks there. Beside `photos.json`, `photos` may well be the data.
        beside = self.path.is_file() and pictures.is_dir() and b"segments_info" in self.path.read_bytes()
        return super().identity() | ({"pictures": path_digest(pictures)} if beside else {})


class Panoptic(SegmenterKind):
    """Any transformers panoptic or semantic checkpoint."""

    argument = "model"
    covers_image = True
    kind: str = "panoptic"
    model: ModelName = "facebook/detr-resnet-50-panoptic"
    revision: str | None = None
    threshold: float = Field(0.85, ge=0, lt=1)  # The class probability that a proposed mask must exceed.
    mask_threshold: float = Field(0.5, gt=0, lt=1)  # The probability from which a mask claims a pixel.
    overlap: float = Field(0.8, ge=0, lt=1)  # The share of its claim that a mask must win from the others.
    trim: bool = True  # Whether pixels that their best mask does not claim stay unlabelled.
    stuff: list[str] = []  # Further labels whose masks are joined into one segment.

    def pinned(self) -> Self:
        return self.model_copy(update={"revision": commit_of(self.model, self.revision)})


class Prompt(SegmenterKind):
    """Open-vocabulary segments from a text-prompted detector."""

    argument = "words"
    kind: str = "prompt"
    words: list[str] = []  # Empty means the built-in vocabulary.
    mode: Literal["fast", "accurate"] = "fast"
    detector: ModelName = "google/owlvit-base-patch32"
    detector_revision: str | None = None
    sam: ModelName = "facebook/sam-vit-base"  # Draws the masks in accurate mode.
    sam_revision: str | None = None
    threshold: float | None = Field(
        default=None, gt=0, lt=1
    )  # The least score that counts; the default suits the detector.
    rivals: list[str] | None = None  # Words that take pixels but give no segment; by default built-in ones.

    @field_validator("words", "rivals", mode="before")
    @classmethod
    def _distinct_words(cls, given: Any, info: ValidationInfo) -> list[str] | None:
        if given is None and info.field_name == "rivals":
            return None
        words = (str(word).strip() for word in (given.split(",") if isinstance(given, str) else as_list(given)))
        return list(dict.fromkeys(filter(None, words)))

    def pinned(self) -> Self:
        sam = commit_of(self.sam, self.sam_revision) if self.mode == "accurate" else self.sam_revision
        detector = commit_of(self.detector, self.detector_revision)
        return self.model_copy(update={"detector_revision": detector, "sam_revision": sam})


class PythonSegmenter(Plugin, SegmenterKind):
    pass


def _parse(value: Any, info: ValidationInfo) -> Any:
    return parse_kind(value, (Prompt, Panoptic, Masks, Background, Grid, PythonSegmenter), "segmenter", info)


AnySegmenter = Annotated[SerializeAsAny[SegmenterKind], BeforeValidator(_parse)]
