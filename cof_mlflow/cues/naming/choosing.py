"""Chooses the phrase for what sets a concept apart from the rest of its pictures. A wrong name is worse than none."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.stats import zscore

from cof_mlflow.cues.naming.siglip import Siglip
from cof_mlflow.cues.naming.vocabulary import phrases_for_marks_only
from cof_mlflow.edits.inpaint import painted_over
from cof_mlflow.imaging.region import Mask, RGBImage
from cof_mlflow.segmenters.discover.backbone import SIDE, square
from cof_mlflow.segmenters.discover.concept import Concept
from cof_mlflow.segmenters.discover.whitening import unit

Example = tuple[RGBImage, Mask]

EXAMPLES, _LEAST_EXAMPLES = 5, 3
_CROPS = (1, 1.3)  # In sizes of the mark. An icon is clearest alone, and a watermark with the photo around it.
_SUBTRACTED = 0.7  # Of what lies under a mark. All of it would favour the opposite of a smear.
# By how many standard deviations the best phrase must stand out from all of them.
_CLEAR_FOR_MARK, _CLEAR_FOR_REGION = 3.7, 3.1
_DESCRIBES_THE_REST = 2.3  # A phrase that fits the pictures this well without the concept is no name for it.


def clear_winner(model: Siglip, examples: Sequence[Example], concept: Concept, phrases: list[str]) -> str | None:
    if len(examples) < _LEAST_EXAMPLES:
        return None
    if is_mark := concept.layer == "mark":
        pairs = (zip(*(_with_and_without(one, crop) for one in examples), strict=True) for crop in _CROPS)
        views = [model.pictures(with_it) - _SUBTRACTED * model.pictures(without) for with_it, without in pairs]
    else:
        views = [model.pictures([_alone(*example) for example in examples])]
    rest = model.pictures([_rest(image, mask, is_mark=is_mark) for image, mask in examples])
    embeddings = model.phrases(phrases)
    fits = zscore(unit(embeddings - embeddings.mean(axis=0)) @ np.array([one.mean(axis=0) for one in (rest, *views)]).T)
    scores = fits[:, 1:].max(axis=1)
    if not is_mark:  # Any region that is cut out and enlarged resembles a blurred patch.
        scores[np.isin(phrases, phrases_for_marks_only())] = 0
    # If the best phrase describes the rest, the next best would be one of its relatives.
    best = int(scores.argmax())
    is_clear = scores[best] >= (_CLEAR_FOR_MARK if is_mark else _CLEAR_FOR_REGION)
    return phrases[best] if is_clear and fits[best, 0] < _DESCRIBES_THE_REST else None


def _with_and_without(example: Example, crop: float) -> tuple[RGBImage, RGBImage]:
    image, mask = example
    stats = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2]
    left, top, width, height, _ = stats[1 + stats[1:, cv2.CC_STAT_AREA].argmax()]
    window = _square(top + height / 2, left + width / 2, crop * max(width, height), mask.shape)
    return image[window], painted_over(image[window], mask[window])


def _rest(image: RGBImage, mask: Mask, *, is_mark: bool) -> RGBImage:
    """The whole picture without the concept, at the model's size."""
    image, mask = square(image), cv2.resize(mask.view(np.uint8), (SIDE, SIDE)).view(bool)
    return (
        painted_over(image, mask)
        if is_mark
        else np.where(mask[..., None], image.mean(axis=(0, 1)).astype(np.uint8), image)
    )


def _alone(image: RGBImage, mask: Mask) -> RGBImage:
    """The region's box, with all else in the region's mean colour."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    plain = image[mask].mean(axis=0).astype(np.uint8)
    return np.where(mask[..., None], image, plain)[top : top + height, left : left + width]


def _square(row: float, column: float, side: float, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Around this point, but moved and cut to fit into the picture."""
    sides = [max(1, min(round(side), length)) for length in shape]
    starts = [
        int(np.clip(middle - own / 2, 0, length - own))
        for middle, own, length in zip((row, column), sides, shape, strict=True)
    ]
    return tuple(slice(start, start + own) for start, own in zip(starts, sides, strict=True))
