"""The settings of each kind of edit."""

from typing import Annotated, Any, Self

from PIL import ImageColor
from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator

from cof_mlflow.core.checkpoint import ModelName, commit_of
from cof_mlflow.core.kinds import Kind, Plugin, parse_kind
from cof_mlflow.core.options import ExistingPath


class EditKind(Kind):
    name: str  # The `edit` column of the results.


class Blur(EditKind):
    argument = "sigma"
    kind: str = "blur"
    sigma: float | None = Field(default=None, gt=0, le=10_000)  # Pixels; by default 3% of the image's shorter side.


class Fill(EditKind):
    argument = "colour"
    kind: str = "fill"
    colour: str = "black"  # A CSS colour, `R,G,B`, or `mean` for the segment's own mean colour.

    @field_validator("colour", mode="before")
    @classmethod
    def _css(cls, colour: Any) -> str:
        text = ",".join(map(str, colour)) if isinstance(colour, list | tuple) else str(colour)
        text = f"rgb({text})" if text[:1].isdigit() else text
        try:
            if text == "mean" or max(ImageColor.getrgb(text)) <= 255:
                return text
        except ValueError:
            pass
        raise ValueError(f"'{colour}' is no colour. Use a name such as black, '#rrggbb', R,G,B (0-255) or mean")


class Hue(EditKind):
    argument = "degrees"
    kind: str = "hue"
    degrees: float = Field(60, ge=-360, le=360)


class Grey(EditKind):
    kind: str = "grey"


class Noise(EditKind):
    argument = "sigma"
    kind: str = "noise"
    sigma: float | None = Field(default=None, gt=0)  # Grey levels of added Gaussian noise; by default random pixels.


class Inpaint(EditKind):
    argument = "radius"
    kind: str = "inpaint"
    radius: float = Field(3, gt=0, le=100)  # Pixels around each point that the method draws on.


class Texture(EditKind):
    argument = "path"
    kind: str = "texture"
    path: ExistingPath  # A picture, or a folder of them.


class Diffusion(EditKind):
    argument = "prompt"
    kind: str = "diffusion"
    prompt: str = ""  # Empty lets the model choose the infill, as the paper does for watermarks.
    model: ModelName = "stable-diffusion-v1-5/stable-diffusion-inpainting"
    revision: str | None = None
    negative_prompt: str = ""
    steps: int = Field(50, ge=1, le=500)
    guidance: float = Field(7.5, ge=0, le=50)
    size: int | None = Field(default=None, ge=16, le=2048)  # The side that the model paints at; by default its own.
    margin: int = Field(1, ge=0, le=32)  # Latent cells around the segment that are hidden from the model too.
    max_drift: float = Field(0.2, gt=0, le=1)  # Mean change of the surroundings above which the output is corrupted.

    def pinned(self) -> Self:
        return self.model_copy(update={"revision": commit_of(self.model, self.revision, "model_index.json")})


class PythonEdit(Plugin, EditKind):
    pass


def _parse(value: Any, info: ValidationInfo) -> Any:
    return parse_kind(value, (Blur, Fill, Hue, Grey, Noise, Inpaint, Texture, Diffusion, PythonEdit), "edit", info)


AnyEdit = Annotated[SerializeAsAny[EditKind], BeforeValidator(_parse)]
