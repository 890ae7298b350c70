"""Repaints a segment with a diffusers inpainting model, with or without a prompt."""

import math
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from cof_mlflow._util.devices import torch_device
from cof_mlflow._util.errors import EditError, require
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.weights import Checkpoint, ModelName, commit_of
from cof_mlflow.core.segment import Context, Edit, Segment
from cof_mlflow.edits import EDITS, EditKind
from cof_mlflow.imaging.region import Mask, Region, RGBImage

_MAX_ASPECT_RATIO = 3
_FLAT_TOLERANCE = 3 / 255  # Values that differ by no more than this count as one colour.
_MAX_NEIGHBOUR_DIFFERENCE = 0.25  # Neighbouring pixels differ by a third in uniform noise, and by far less in photos.
_ALTERNATIVES = (
    "Use --edit inpaint or texture:PATH, which need no weights, "
    "or set the edit's `model` in the test file to another inpainting checkpoint or a local folder."
)


@EDITS.register
class Diffusion(EditKind):
    argument = "prompt"
    effect = "has a generative model repaint a region"
    kind: str = "diffusion"
    prompt: str = ""  # Empty lets the model choose the infill, as the paper does for watermarks.
    model: ModelName = "stable-diffusion-v1-5/stable-diffusion-inpainting"
    revision: str | None = None
    negative_prompt: str = ""
    steps: int = Field(50, ge=1, le=500)
    guidance: float = Field(7.5, ge=0, le=50)
    # The side, in pixels, that the model paints at. By default it is the model's native size.
    size: int | None = Field(default=None, ge=16, le=2048)
    margin: int = Field(1, ge=0, le=32)  # How many latent cells around the segment are also hidden from the model.
    # The output counts as corrupted if the segment's surroundings change by more than this on average, 0-1.
    max_drift: float = Field(0.2, gt=0, le=1)

    def pinned(self) -> Self:
        return self.model_copy(update={"revision": commit_of(self.model, self.revision, "model_index.json")})

    def build(self) -> Edit:
        return DiffusionEdit(self)


class DiffusionEdit:
    def __init__(self, kind: Diffusion) -> None:
        self._kind = kind
        self._checkpoint = Checkpoint(kind.model, kind.revision, _ALTERNATIVES, config="model_index.json")
        settings = kind.model_dump(exclude={"name", "model", "revision"})
        self.cache_key = digest(kind.method_version, settings, self._checkpoint.identity)

    @cached_property
    def pipeline(self) -> Any:
        torch, diffusers = require("torch", "diffusion"), require("diffusers", "diffusion")
        require("transformers", "diffusion")
        with self._checkpoint.loading():
            pipeline = self._checkpoint.load(diffusers.AutoPipelineForInpainting.from_pretrained, dtype=torch.float32)
        pipeline.set_progress_bar_config(disable=True)
        return pipeline.to(torch_device(torch))

    def __call__(self, image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
        cell = getattr(self.pipeline, "vae_scale_factor", 8)  # Pixels per latent cell.
        side = self._kind.size or _native_side(self.pipeline, cell)
        window = _crop_window(segment.mask, side)
        crop = Image.fromarray(image[window])
        # Pipelines need sides that are whole latent cells, and those with a transformer need an even number of them.
        picture = crop.resize(_canvas_size(*crop.size, side, 2 * cell), Image.Resampling.LANCZOS)
        hole = _inpainting_mask(segment.mask[window], picture.size, cell, self._kind.margin)
        painted = self._paint(picture, hole, context.rng)
        check_output(painted, np.divide(np.asarray(picture), 255, dtype=np.float32), hole, self._kind.max_drift)
        proposal = image.copy()
        patch = Image.fromarray(np.rint(painted * 255).astype(np.uint8))
        proposal[window] = np.asarray(patch.resize(crop.size, Image.Resampling.LANCZOS))
        return proposal

    def _paint(self, picture: Image.Image, hole: Mask, rng: np.random.Generator) -> NDArray[np.float32]:
        kind = self._kind
        # The generator is on the CPU, so that a seed gives the same noise on every device.
        generator = require("torch", "diffusion").Generator("cpu").manual_seed(int(rng.integers(2**63)))
        output = self.pipeline(
            prompt=kind.prompt,
            image=picture,
            mask_image=Image.fromarray(hole.astype(np.uint8) * 255),
            height=picture.height,
            width=picture.width,
            num_inference_steps=kind.steps,
            guidance_scale=kind.guidance,
            strength=1.0,  # A lower strength would start from the segment's own pixels.
            generator=[generator],
            output_type="np",  # Conversion to PIL would turn NaN into black.
            **({"negative_prompt": kind.negative_prompt} if kind.negative_prompt else {}),
        )
        if any(getattr(output, "nsfw_content_detected", None) or ()):
            raise EditError("the diffusion model's safety checker blanked the picture. Try another prompt or seed")
        return output.images[0]


def _native_side(pipeline: Any, cell: int) -> int:
    cells = pipeline.unet.config.sample_size if hasattr(pipeline, "unet") else None
    return int(np.max(cells or getattr(pipeline, "default_sample_size", 64))) * cell


def _crop_window(mask: Mask, side: int) -> tuple[slice, slice]:
    """The part of the image to repaint: the segment and its surroundings.

    Shrinking the whole photo instead would reduce a small segment to a few blurred pixels.
    """
    _, (rows, columns), inside = Region.of(mask)
    top, left, (height, width) = rows.start, columns.start, inside.shape
    length = max(side, 2 * width, 2 * height)

    def around(start: int, extent: int, limit: int) -> slice:
        first = max(0, min(start - (length - extent) // 2, limit - length))
        return slice(first, first + length)

    return around(top, height, mask.shape[0]), around(left, width, mask.shape[1])


def _canvas_size(width: int, height: int, side: int, step: int) -> tuple[int, int]:
    """The (width, height) to paint at: about `side` squared in area, in the window's proportions."""
    stretch = math.sqrt(min(max(width / height, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO))
    return max(1, round(side * stretch / step)) * step, max(1, round(side / stretch / step)) * step


def _inpainting_mask(mask: Mask, size: tuple[int, int], cell: int, margin: int) -> Mask:
    """The area for the model to repaint: every latent cell that the mask touches, plus `margin` cells around.

    The pipeline itself samples one mask pixel per cell, which would lose thin strokes.
    """
    torch = require("torch", "diffusion")
    grid = (size[1] // cell, size[0] // cell)
    cells = torch.nn.functional.adaptive_max_pool2d(torch.from_numpy(mask.astype(np.float32))[None], grid)[0].numpy()
    grown = cv2.dilate(cells, np.ones((2 * margin + 1,) * 2, np.uint8))
    return (grown > 0).repeat(cell, axis=0).repeat(cell, axis=1)


def check_output(painted: NDArray[np.float32], given: NDArray[np.float32], hole: Mask, max_drift: float) -> None:
    """Raises `EditError` for a broken picture, which could flip the class for the wrong reason. Both are 0-1."""
    if painted.shape != given.shape:
        raise EditError(f"the diffusion model returned shape {painted.shape} for {given.shape}. Try another `size`")
    if not np.isfinite(painted).all():
        raise EditError("the diffusion model returned NaN. Check its weights")
    # The model redraws the surroundings too, so they show whether it works: they should come back much as they were.
    drift = None if hole.all() else float(np.abs(painted - given)[~hole].mean())
    if np.ptp(painted, axis=(0, 1)).max() <= _FLAT_TOLERANCE and (drift is None or drift > _FLAT_TOLERANCE):
        raise EditError("the diffusion model returned a blank picture. Check its weights")
    rim = cv2.dilate(hole.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool) & ~hole
    if rim.any() and painted[hole].max() <= _FLAT_TOLERANCE and np.median(given[rim]) > 0.1:
        raise EditError("the diffusion model left the segment black. Try another prompt or seed")
    if (
        rim.any()
        and np.ptp(painted[hole], axis=0).max() <= _FLAT_TOLERANCE
        and _stands_out(painted[hole][0], given[rim])
    ):
        raise EditError("the diffusion model left the segment blank. Try another prompt or seed")
    if drift is None and np.abs(np.diff(painted, axis=1)).mean() > _MAX_NEIGHBOUR_DIFFERENCE:
        raise EditError("the diffusion model's output is corrupted: it is noise. Check its weights")
    if drift is not None and drift > max_drift:
        raise EditError(
            f"the diffusion model's output is corrupted: the segment's surroundings changed by {drift:.2f}, "
            f"and `max_drift` is {max_drift}. Check its weights"
        )


def _stands_out(colour: NDArray[np.float32], rim: NDArray[np.float32]) -> bool:
    """Whether a flat fill differs from every pixel around it. Flat sky beside flat sky does not, and is fine."""
    return bool(np.abs(rim - colour).max(axis=1).min() > 0.1)
