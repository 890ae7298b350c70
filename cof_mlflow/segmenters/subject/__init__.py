"""The subject: what the model is meant to look at. Everything else in a picture is its surroundings."""

import json
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ValidationInfo, field_validator

from cof_mlflow._util.hashing import path_digest
from cof_mlflow._util.settings import ExistingPath, Settings, locate
from cof_mlflow._util.weights import ModelName
from cof_mlflow.segmenters.discover.backbone import DEFAULT_BACKBONE
from cof_mlflow.segmenters.discover.concept import check_detectors

SUBJECT_FILE_KEY = "cof_subject"  # A subject's own file is JSON with this one key.


class Subject(Settings):
    """How to find the subject in any image. One that comes from masks is fitted before the work begins."""

    source: Literal["guess", "confirmed guess", "clicks", "masks", "all"]
    path: ExistingPath | None = None  # The user's masks, until they are fitted, or if they are too many for `masks`.
    labels: list[str] = []  # The labels in those masks that make up the subject.
    backbone: ModelName = DEFAULT_BACKBONE
    revision: str | None = None
    # A linear score of a patch's features from both blocks, which is near 1 on the subject and near 0 elsewhere.
    detector: str | None = None
    masks: dict[str, str] = {}  # The user's masks as COCO run lengths, by the digest of their image's pixels.

    @field_validator("detector")
    @classmethod
    def _check_detector(cls, detector: str | None) -> str | None:
        return detector and check_detectors([detector])[0]

    @property
    def is_fitted(self) -> bool:
        return self.source == "all" or bool(self.detector or self.masks)

    def identity(self) -> dict[str, Any]:
        """What decides the masks. Confirming a guess does not."""
        files = (path_digest(self.path), self.labels) if self.path else None
        return {"all": self.source == "all", "detector": self.detector, "masks": self.masks, "files": files}

    def confirmed(self) -> Self:
        return self.model_copy(update={"source": "confirmed guess"}) if self.source == "guess" else self

    def as_file(self) -> str:
        return json.dumps({SUBJECT_FILE_KEY: self.model_dump(mode="json", exclude_none=True)}, indent=1) + "\n"


def is_subject_file(file: Path) -> bool:
    with file.open("rb") as opened:
        return SUBJECT_FILE_KEY.encode() in opened.read(64)


def _read_setting(given: Any, info: ValidationInfo) -> Any:
    """The setting is `all`, the path of masks, or a file that `cof subject` wrote."""
    if not isinstance(given, str | PathLike):
        return given
    if given == "all":
        return {"source": "all"}
    if (path := locate(Path(given), info)).is_file() and is_subject_file(path):
        return json.loads(path.read_bytes())[SUBJECT_FILE_KEY]
    return {"source": "masks", "path": given}


SubjectSetting = Annotated[Subject, BeforeValidator(_read_setting)]
