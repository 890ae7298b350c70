"""Learns concepts from a sample's patch features."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow.core.segment import CueKind
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.discover.backbone import LAST, MIDDLE, Features
from cof_mlflow.segmenters.discover.candidates import EXAMPLES
from cof_mlflow.segmenters.discover.concept import Concept, encode_detector
from cof_mlflow.segmenters.discover.grid import widened
from cof_mlflow.segmenters.discover.marks import MarkFinder
from cof_mlflow.segmenters.discover.masks import mark_patches
from cof_mlflow.segmenters.discover.scenery import find_scenery
from cof_mlflow.segmenters.pretrained import Floats

_SCENERY_CONCEPTS = (4, 8)  # The least and the most. In between there is one for each true class.
_MIN_IMAGES_FOR_MARKS, _LEAST_LEFT = 8, 0.25


def learn_concepts(
    features: Features,
    classes: NDArray[np.intp],
    known: Sequence[Concept],
    find_subject: Callable[[Mask], Mask],
    rng: np.random.Generator,
) -> list[Concept]:
    """The marks that the `known` concepts lack and, if those have no scenery, the scenery outside the subject.

    Args:
        features: Each image's, along the first axis.
        classes: Each image's true class as a number from 0, or -1.
        known: Concepts from earlier fits.
        find_subject: Gives the subject's patches, from those of the marks. A bright sticker is no subject.
        rng: Draws all that is random.
    """
    nothing = np.zeros((len(features), features.shape[2]), bool)
    taken = np.any([nothing, *(mark_patches(one.scores(features)) for one in known if one.layer == "mark")], axis=0)
    finder = MarkFinder(features[:, MIDDLE], classes, taken, rng) if len(features) >= _MIN_IMAGES_FOR_MARKS else None
    marks = finder.marks if finder else []

    def marked() -> Mask:
        return widened(np.any([taken, *(mark.patches for mark in marks)], axis=0))

    if finder:
        finder.add_artefacts()
    if marks:
        with_marks = find_subject(taken)
        marks[:] = [mark for mark in marks if not _is_the_subject(mark.patches, with_marks)]
    subject = find_subject(marked())
    if finder:
        finder.add_details(subject)
        marks[:] = [mark for mark in marks if mark.is_artefact or not _is_the_subject(mark.patches, subject)]
    found: list[tuple[dict[str, Any], list[Floats]]] = []
    for mark in marks:
        about = {"kind": CueKind.ARTEFACT} if mark.is_artefact else {"kind": CueKind.DETAIL, "candidates": EXAMPLES}
        found.append((about | {"layer": "mark"}, mark.detectors))
    if all(one.layer == "mark" for one in known):
        wanted = int(np.clip(classes.max() + 1, *_SCENERY_CONCEPTS))
        scenery = find_scenery(features[:, LAST], ~marked() & ~widened(subject), wanted, rng)
        found += [({"kind": CueKind.BACKGROUND, "layer": "scenery"}, one.detectors) for one in scenery]
    numbers = count(1 + max((one.number for one in known), default=0))
    return [
        Concept.model_validate(about | {"number": next(numbers), "detectors": list(map(encode_detector, detectors))})
        for about, detectors in found
    ]


def _is_the_subject(mark: Mask, subject: Mask) -> bool:
    """One class's subjects can be as alike as copies of a logo. But beside a logo, a picture still has its subject."""
    has_mark = mark.any(axis=1)
    left = (subject & ~mark)[has_mark].mean(axis=1)
    usual = np.median(subject[~has_mark].mean(axis=1)) if not has_mark.all() else 0
    return bool(np.median(left) < _LEAST_LEFT * usual and subject[mark].mean() > 0.5)
