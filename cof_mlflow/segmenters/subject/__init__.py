"""The subject: what the model is meant to look at. Everything else in a picture is its surroundings."""

import json
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ValidationError, ValidationInfo, ValidatorFunctionWrapHandler, field_validator

from cof_mlflow._util.errors import describe
from cof_mlflow._util.hashing import path_digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import ExistingPath, Settings, locate, validation_error
from cof_mlflow._util.weights import ModelName
from cof_mlflow.segmenters.discover.backbone import DEFAULT_BACKBONE
from cof_mlflow.segmenters.discover.concept import check_detectors

SUBJECT_FILE_KEY = "cof_subject"  # A subject's own file is JSON with this one key.


class Subject(Settings):
    """How to find the subject in any image. One that comes from masks is fitted before the work begins."""

    source: Literal["guess", "confirmed guess", "clicks", "masks", "all"]
    backbone: ModelName = DEFAULT_BACKBONE
    revision: str | None = None
    # A linear score of a patch's features from both blocks, which is near 1 on the subject and near 0 elsewhere.
    detector: str | None = None
    masks: dict[str, str] = {}  # The user's masks as COCO run lengths, by the digest of their image's pixels.
    path: ExistingPath | None = None  # The user's masks, until they are fitted, or if they are too many for `masks`.
    # These describe masks that stay at `path`.
    labels: list[str] = []  # The labels that make up the subject.
    files_digest: str | None = None
    pairs: str = ""  # A digest of each mask together with its image's pixels, with spaces between them.

    @field_validator("detector")
    @classmethod
    def _check_detector(cls, detector: str | None) -> str | None:
        return detector and check_detectors([detector])[0]

    @field_validator("path", mode="wrap")
    @classmethod
    def _check_path(cls, path: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        """What was learned from masks outlives their files."""
        return locate(path, info) if info.data.get("detector") else check(path)

    @property
    def is_fitted(self) -> bool:
        return self.source == "all" or bool(self.detector or self.masks)

    def identity(self) -> dict[str, Any]:
        """What decides the masks. Confirming a guess does not."""
        files = (self.files_digest or path_digest(self.path), self.labels, self.pairs) if self.path else None
        return {"all": self.source == "all", "detector": self.detector, "masks": self.masks, "files": files}

    def without_lost_masks(self) -> Self:
        """The fitted subject, less its files if those are no longer as they were. A warning then says so."""
        if self.path is None or (self.path.exists() and path_digest(self.path) == self.files_digest):
            return self
        logger.warning(
            f"The subject's masks at {self.path} have moved or changed, so only what was learned from them is used. "
            "To use them as they are, give them as --subject."
        )
        return self.model_copy(update={"path": None, "labels": [], "files_digest": None, "pairs": ""})

    def confirmed(self) -> Self:
        return self.model_copy(update={"source": "confirmed guess"}) if self.source == "guess" else self

    def as_file(self) -> str:
        return json.dumps({SUBJECT_FILE_KEY: self.model_dump(mode="json", exclude_none=True)}, indent=1) + "\n"


def is_subject_file(file: Path) -> bool:
    with file.open("rb") as opened:
        return SUBJECT_FILE_KEY.encode() in opened.read(64)


def _read_subject_file(file: Path) -> Subject:
    try:
        stored = json.loads(file.read_bytes())[SUBJECT_FILE_KEY]
        subject = Subject.model_validate(stored, context={"folder": file.parent})
        if not subject.is_fitted:
            raise ValueError("it has no `detector`")
    except ValidationError as error:
        raise ValueError(str(validation_error(error, str(file)))) from None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file} is damaged ({describe(error)}). Write it again with `cof subject`") from None
    return subject


def _read_setting(given: Any, info: ValidationInfo) -> Any:
    """The setting is `all`, the path of masks, or a file that `cof subject` wrote."""
    if not isinstance(given, str | PathLike):
        return given
    if given == "all":
        return {"source": "all"}
    if (path := locate(Path(given), info)).is_file() and is_subject_file(path):
        return _read_subject_file(path)
    return {"source": "masks", "path": given}


SubjectSetting = Annotated[Subject, BeforeValidator(_read_setting)]
