"""The settings that say how to prepare a model's input and how to read its output."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator

from cof_mlflow._util.settings import OneOrMore, Settings, locate
from cof_mlflow.classifiers.class_files import CLASS_FILES, class_list, read_class_file
from cof_mlflow.imaging.resizing import Interpolation

_SCALING_KEYS, _SIZE_KEYS = {"preprocess", "mean", "std"}, {"resize", "crop"}
INPUT_KEYS = frozenset({*_SCALING_KEYS, *_SIZE_KEYS, "interpolation", "layout", "channels"})


class ClassifierSettings(Settings):
    """The test file's `classifier:` block, and `metadata={"cof": ...}` on a logged model. None means not stated."""

    preprocess: Literal["raw", "unit", "symmetric", "imagenet"] | None = None
    mean: OneOrMore[float] | None = None
    std: OneOrMore[PositiveFloat] | None = None
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None  # With `crop`, one number is the shorter side.
    crop: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    interpolation: Interpolation | None = None
    layout: Literal["nchw", "nhwc", "flat"] | None = None
    channels: Literal[1, 3, "bgr"] | None = None
    classes: list[str] | Literal["folders"] | None = None
    check_class_order: bool | None = None  # False for data on which the model really does confuse its classes.
    check_preprocessing: bool | None = None  # False where another recipe fits the data better only by chance.
    input: Literal["tensor", "path", "bytes", "base64"] | None = None  # For a pyfunc model.
    outputs: Literal["logits", "probabilities", "labels", "multilabel"] | None = None
    threshold: float | None = Field(default=None, gt=0, lt=1)  # From which a multi-label model gives a class.
    output: str | None = None  # The key or the index of one of several outputs.

    @field_validator("resize", "crop", mode="before")
    @classmethod
    def _parse_size(cls, size: Any) -> Any:
        sides = re.split(r"\s*[x×,]\s*", size.strip().lower()) if isinstance(size, str) else size
        sides = list(sides) if isinstance(sides, list | tuple) else [sides]
        if len(sides) not in (1, 2) or not all(str(side).isdecimal() and 0 < int(side) <= 16_384 for side in sides):
            raise ValueError(f"write a size as 224 or as HEIGHTxWIDTH, not {size!r}")
        return int(sides[0]) if len(sides) == 1 else tuple(map(int, sides))

    @field_validator("layout", "channels", mode="before")
    @classmethod
    def _resolve_synonyms(cls, value: Any) -> Any:
        text = str(value).lower().replace("-", "_")
        layouts = {"channels_first": "nchw", "chw": "nchw", "channels_last": "nhwc", "hwc": "nhwc"}
        return (layouts | {"1": 1, "grey": 1, "gray": 1, "3": 3, "rgb": 3}).get(text, text)

    @field_validator("outputs", mode="before")
    @classmethod
    def _join_multilabel(cls, value: Any) -> Any:
        return re.sub(r"multi[-_ ]label", "multilabel", value.lower()) if isinstance(value, str) else value

    @field_validator("mean", "std")
    @classmethod
    def _check_channel_count(cls, values: list[float]) -> list[float]:
        if len(values) not in (1, 3):
            raise ValueError(f"give one number, or one for each of three channels, not {values}")
        return values

    @field_validator("classes", mode="before")
    @classmethod
    def _parse_classes(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str) and given == "folders":
            return given
        # A JSON list comes from `mlflow run`, or is used for names that contain commas.
        if isinstance(given, str) and given.startswith("["):
            given = json.loads(given)
        elif isinstance(given, Path) or (isinstance(given, str) and ("," not in given or given.endswith(CLASS_FILES))):
            given = read_class_file(locate(given, info))
        elif isinstance(given, str):
            given = given.split(",")
        names = class_list(given)
        if len(names) < 2 or not all(names):
            raise ValueError(f"give two or more class names, none of them empty, not {names}")
        return names

    def over(self, fallback: "ClassifierSettings") -> "ClassifierSettings":
        """These settings, with those that are not stated taken from `fallback`."""
        stated = self.model_dump(exclude_none=True)
        if "preprocess" in stated:  # `preprocess` implies a mean and a std, so it replaces the fallback's.
            stated = {"mean": None, "std": None} | stated
        if "resize" in stated and fallback.resize:  # The fallback's crop was chosen for its own size.
            stated = {"crop": None} | stated
        return fallback.model_copy(update=stated)

    def with_defaults(self, defaults: dict[str, Any]) -> "ClassifierSettings":
        """With the scaling of `defaults` if these settings state none, and likewise with their size."""
        stated = self.model_dump(exclude_none=True)
        keys = [key for group in (_SCALING_KEYS, _SIZE_KEYS) if group.isdisjoint(stated) for key in group]
        return self.model_copy(update={key: defaults[key] for key in keys if key in defaults})
