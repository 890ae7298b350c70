"""Draws the subject's mask of one image."""

import math
from collections.abc import Callable
from contextlib import suppress

import cv2
import numpy as np
from scipy import ndimage

from cof_mlflow._util.errors import CofError, ImageError
from cof_mlflow._util.hashing import array_digest, digest
from cof_mlflow.core.segment import SUBJECT, Context, Segment, Segmenter
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.guided_filter import GuidedFilter
from cof_mlflow.imaging.region import Mask, RGBImage
from cof_mlflow.segmenters.discover.backbone import Backbone, Features
from cof_mlflow.segmenters.discover.concept import decode_detectors
from cof_mlflow.segmenters.pretrained import Floats
from cof_mlflow.segmenters.subject import Subject
from cof_mlflow.segmenters.subject.learning import subject_scores
from cof_mlflow.segmenters.subject.mask_files import joined_mask, read_subject_masks

_SIDE, _EDGE_RADIUS, _EDGE_SOFTNESS = 128, 8, 0.002
_LEAST_PIECE = 0.05  # A piece that is smaller than this share of the largest is a speck.


class Outliner:
    """Turns patch scores into a mask that follows one picture's edges. The work on the picture is done once."""

    def __init__(self, image: RGBImage) -> None:
        small = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
        self._size, self._guided = image.shape[1::-1], GuidedFilter(small, _EDGE_RADIUS, _EDGE_SOFTNESS)

    def __call__(self, features: Features, detector: Floats) -> Mask:
        scores = subject_scores(features, detector).reshape(math.isqrt(features.shape[1]), -1)
        belief = self._guided(cv2.resize(scores, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC).clip(0, 1))
        pieces = ndimage.label(belief > 0.5)[0]
        sizes = np.bincount(pieces.ravel())
        belief[(pieces > 0) & (sizes < _LEAST_PIECE * sizes[1:].max(initial=0))[pieces]] = 0
        return np.asarray(cv2.resize(belief, self._size) > 0.5)


class LearnedSubject:
    """A segmenter, so that its masks are cached as any other's."""

    def __init__(self, subject: Subject) -> None:
        assert subject.detector is not None
        self._backbone = Backbone(subject.backbone, subject.revision)
        self._detector = decode_detectors([subject.detector])[:, 0]
        self.cache_key = digest(SUBJECT, subject.detector, self._backbone.identity)

    def __call__(self, image: RGBImage, *, context: Context) -> list[Segment]:
        return [Segment(SUBJECT, Outliner(image)(self._backbone.features(image), self._detector))]


def pair_digest(image_digest: str, counts: str) -> str:
    """Ties a mask's run lengths to the pixels that it was drawn for."""
    return digest(image_digest, counts)[:16]


class GivenMasks:
    """Finds the mask that the user drew for this very image. A name is not enough: other folders have a `000.png`."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._pairs = subject, set(subject.pairs.split())
        self._files = read_subject_masks(subject.path) if subject.path else None

    def __call__(self, image: RGBImage, image_id: str) -> Mask | None:
        if self._subject.masks and (counts := self._subject.masks.get(array_digest(image))):
            try:
                return rle.region({"size": image.shape[:2], "counts": counts}).mask
            except ValueError as error:
                raise ImageError("its stored mask of the subject is damaged. Give the masks again") from error
        # Fitting has named the masks that cannot be read. Any other that fails here is another image's.
        with suppress(CofError):
            if self._files and (read := self._files.find(image_id)):
                mask = joined_mask(read(image.shape[:2]), self._subject.labels, image.shape[:2])
                if pair_digest(array_digest(image), rle.encode(mask)["counts"]) in self._pairs:
                    return mask
        return None


class SubjectFinder:
    def __init__(self, subject: Subject, wrap: Callable[[Segmenter], Segmenter]) -> None:
        """`wrap` is applied to the learned segmenter, for example to add a cache."""
        self._subject = subject
        self._learned = wrap(LearnedSubject(subject)) if subject.detector else None
        self._given = GivenMasks(subject)

    def __call__(self, image: RGBImage, marks: Mask, context: Context) -> Mask:
        """A mask that the user gave is used as it is. Any other leaves the `marks` out."""
        if self._subject.source == "all":
            return ~marks
        if (given := self._given(image, context.image_id)) is not None:
            return given
        if self._learned is None:
            raise ImageError("it has no mask of the subject, and none was learned. Scan with --subject to learn one")
        return self._learned(image, context=context)[0].mask & ~marks
