"""Conditions: changes that the model will meet where it works, and that the folder may not have at all."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

import cv2
import numpy as np
from PIL import Image
from pydantic import BeforeValidator, ValidationInfo, model_validator

from cof_mlflow._util.errors import suggest_name
from cof_mlflow._util.settings import Settings, as_list
from cof_mlflow.core.segment import LOOK_PREFIX, Context, Edit, Segment
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.looks.look import with_levels
from cof_mlflow.edits import AnyEdit, FunctionEdit
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.kinds.plugin import Plugin

BACKDROP, DARK_BACKDROP, OTHER_SURROUNDINGS = "backdrop", "dark backdrop", "other surroundings"
DEFAULT = "default"


class BuiltIn(NamedTuple):
    strength: str
    change: Callable[[RGBImage], RGBImage]


def _lit(*gains: float) -> Callable[[RGBImage], RGBImage]:
    return lambda image: with_levels(image, np.arange(256.0)[:, None] * gains)


# Versions and models are compared under these, so a change of one needs a new name.
BUILT_IN = {
    "dim light": BuiltIn("every value times 0.6", _lit(0.6)),
    "bright light": BuiltIn("every value times 1.3", _lit(1.3)),
    "warm light": BuiltIn("red times 1.12, and blue times 0.82", _lit(1.12, 1, 0.82)),
    "cool light": BuiltIn("red times 0.82, and blue times 1.12", _lit(0.82, 1, 1.12)),
    "blur": BuiltIn(
        "a Gaussian of 0.7% of the shorter side",
        lambda image: cv2.GaussianBlur(image, (0, 0), 0.007 * min(image.shape[:2])),
    ),
    "noise": BuiltIn("grain of 10 grey levels", lambda image: LOOKS["look-noise"].change(image, 10)),
    "compression": BuiltIn("JPEG at quality 25", lambda image: LOOKS["look-compression"].change(image, np.log(4))),
    DARK_BACKDROP: BuiltIn("all but the subject at grey level 40", lambda image: np.full_like(image, 40)),
    # Its pictures are those in which the trials gave the surroundings.
    OTHER_SURROUNDINGS: BuiltIn("all but the subject from an image of another class", lambda image: image),
}


class Transform(Plugin):
    """A user's function of one image. It may be a transform of albumentations or of torchvision."""

    def build(self) -> Edit:
        function = self.load()
        library = type(function).__module__.partition(".")[0]

        def edit(image: RGBImage, segment: Segment) -> Any:
            if library == "albumentations":
                return function(image=image)["image"]
            return function(Image.fromarray(image) if library == "torchvision" else image)

        return FunctionEdit(edit)


class Condition(Settings):
    """A built-in one, which has only its name, or else a look with a strength, an edit or a function."""

    name: str
    look: str | None = None
    strength: float | None = None
    edit: AnyEdit | None = None
    function: Transform | None = None
    surroundings: bool = False  # Whether it changes only those, and not the subject.

    @model_validator(mode="after")
    def _check(self) -> Self:
        changes = [one for one in (self.look, self.edit, self.function) if one is not None]
        if len(changes) != (self.name not in BUILT_IN) or self.name == BACKDROP:
            raise ValueError(f"'{self.name}' must be a built-in name alone, or a new one with a look, edit or function")
        if self.look is not None:
            if LOOK_PREFIX + self.look not in LOOKS:
                raise ValueError(
                    f"unknown look '{self.look}'. {suggest_name(self.look, [one.name for one in LOOKS.values()])}"
                )
            least, greatest = LOOKS[LOOK_PREFIX + self.look].strengths
            if self.strength is None or not least <= self.strength <= greatest:
                raise ValueError(f"the look '{self.look}' needs a strength from {least} to {greatest}")
        return self

    @property
    def needs_subject(self) -> bool:
        return self.surroundings or self.name in (DARK_BACKDROP, OTHER_SURROUNDINGS)

    def build(self) -> Edit:
        if kind := self.edit or self.function:
            return kind.build()

        def edit(image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
            if self.look is None or self.strength is None:
                return BUILT_IN[self.name].change(image)
            return LOOKS[LOOK_PREFIX + self.look].change(image, self.strength) if self.strength else image

        return edit


def _spelled_out(entry: Any) -> Any:
    """An entry may be a built-in name, `LOOK:STRENGTH`, `python:FILE.py:FUNCTION`, any other edit, or a function."""
    if isinstance(entry, dict) and not isinstance(entry.get("function"), dict | Transform | None):
        return entry | {"function": _spelled_out(entry["function"]).get("function", entry["function"])}
    if callable(entry):
        name = getattr(entry, "__name__", type(entry).__name__)
        return {"name": name, "function": {"name": name, "function": entry}}
    if not isinstance(entry, str):
        return entry
    kind, _, argument = entry.partition(":")
    if (name := entry.replace("-", " ").replace("_", " ")) in BUILT_IN:
        return {"name": name}
    if kind == "python":
        settings = Transform.from_argument(kind, argument)
        return {"name": settings["function"], "function": settings | {"name": settings["function"]}}
    if (look := kind.removeprefix(LOOK_PREFIX)) in [one.name for one in LOOKS.values()]:
        return {"name": entry, "look": look, "strength": argument or None}
    if " " in kind:  # No edit has such a name.
        raise ValueError(f"unknown condition '{entry}'. {suggest_name(name, BUILT_IN)}")
    return {"name": entry, "edit": entry}


def _read_setting(given: Any, info: ValidationInfo) -> list[Condition]:
    entries = [name for entry in as_list(given) for name in (BUILT_IN if entry == DEFAULT else [entry])]
    entries = [_spelled_out(entry) for entry in entries if entry != "none"]
    conditions = [Condition.model_validate(entry, context=info.context) for entry in entries]
    by_name: dict[str, Condition] = {}
    for condition in conditions:
        if by_name.setdefault(condition.name, condition) != condition:
            raise ValueError(f"two conditions are called '{condition.name}'. Give each its own `name`")
    return list(by_name.values())


ConditionSetting = Annotated[list[Condition], BeforeValidator(_read_setting)]
