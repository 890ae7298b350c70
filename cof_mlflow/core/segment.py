"""`Segment`, and the protocols that segmenters and edits implement."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Protocol

import numpy as np

from cof_mlflow._util.errors import CofError, ImageError
from cof_mlflow.imaging.region import Mask, Region, RGBImage

UNRECOGNISED = "unrecognised"
SUBJECT, SURROUNDINGS = "subject", "surroundings"  # What the model is meant to look at, and all else.
CONTEXT = "all but the expected"  # What stored runs and test files may call the surroundings without their parts.
REMAINDERS = (UNRECOGNISED, CONTEXT, SURROUNDINGS)  # These are what other cues leave of a picture.
LOOK_PREFIX = "look-"  # The labels of properties of the whole picture begin with it.


class CueKind(StrEnum):
    """What sort of thing a cue probably is. For a concept this is a guess, which decides no verdict."""

    ARTEFACT = "artefact"  # Something laid over the scene, such as a watermark or a frame.
    DETAIL = "detail"  # A small thing in the scene.
    LOOK = "look"
    PROBE = "probe"  # An artefact that the scan drew itself.
    BACKGROUND = "background"
    SUBJECT = "subject"
    FILE = "file"  # A property of the file, which only a scan of the data reports.


SMALL_KINDS = (CueKind.ARTEFACT, CueKind.DETAIL)  # The marks.


@dataclass(frozen=True, eq=False)
class Segment:
    """A labelled mask in one image.

    Attributes:
        label: What the segment shows. CoF tables aggregate by it.
        mask: `(height, width)`; True marks the pixels to edit. 0/1 and 0/255 arrays are converted.

    Example:
        >>> sky = Segment("sky", [[1, 1, 1], [0, 0, 0]])
        >>> sky.area, sky.position
        (0.5, 'top')
    """

    label: str
    mask: Mask

    def __post_init__(self) -> None:
        if not isinstance(self.label, str) or not self.label.strip():
            raise CofError(f"A segment's label must be non-empty text, not {self.label!r}.")
        mask = np.asarray(self.mask)
        if mask.ndim != 2:
            raise CofError(f"The mask of '{self.label}' has shape {mask.shape}; it must be (height, width).")
        if mask.dtype != bool:
            if not np.isin(mask, (0, 1, 255)).all():
                raise CofError(f"The mask of '{self.label}' is not binary. Threshold it, as in `mask > 0.5`.")
            mask = mask != 0
        object.__setattr__(self, "label", str(self.label))
        object.__setattr__(self, "mask", mask)

    @property
    def area(self) -> float:
        """The share of the image that the segment covers, 0-1."""
        return self._region.area

    @property
    def position(self) -> str:
        """The cell of a 3 x 3 grid that holds the centroid, such as `top left`."""
        if not self.area:
            raise CofError(f"The mask of '{self.label}' is empty, so it has no position.")
        return self._region.position

    @cached_property
    def _region(self) -> Region:
        return Region.of(self.mask)


@dataclass(frozen=True)
class Context:
    """What a segmenter or an edit may know beyond the pixels.

    Attributes:
        image_id: The image's path from the data root, with `/`.
        rng: A random generator. A segmenter's is seeded by the test's seed, the image and the segmenter; an edit's
            by the test's seed, the image, the segment and the edit.
    """

    image_id: str
    rng: np.random.Generator


class NotAnnotated(Exception):
    """A segmenter that reads masks from files has no entry for this image."""


class Segmenter(Protocol):
    def __call__(self, image: RGBImage, *, context: Context) -> Sequence[Segment]: ...


class Edit(Protocol):
    """Returns an edited copy of the whole image. Only the pixels inside the segment are used."""

    def __call__(self, image: RGBImage, segment: Segment, *, context: Context) -> RGBImage: ...


def region_of(segment: Segment) -> Region:
    """The segment's mask cropped to its bounding box. The box is computed once and cached."""
    return segment._region


def segment_of(label: str, region: Region) -> Segment:
    """Builds a segment from a region, reusing the region's bounding box instead of computing it again."""
    segment = Segment(label, region.mask)
    vars(segment)["_region"] = region
    return segment


MAX_SEGMENTS = 1_000


def check_segments(count: int) -> None:
    if count > MAX_SEGMENTS:
        raise ImageError(f"it has {count:,} segments, and the limit is {MAX_SEGMENTS:,}. Join the small ones")
