"""Learns concepts from a sample's patch features."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow.core.segment import CueKind
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.discover.backbone import LAST, MIDDLE, Features
from cof_mlflow.segmenters.discover.candidates import EXAMPLES
from cof_mlflow.segmenters.discover.concept import Concept, encode_detector
from cof_mlflow.segmenters.discover.grid import steadiness, widened
from cof_mlflow.segmenters.discover.marks import Mark, MarkFinder
from cof_mlflow.segmenters.discover.masks import mark_patches
from cof_mlflow.segmenters.discover.scenery import Scenery, find_scenery
from cof_mlflow.segmenters.discover.whitening import Whitened
from cof_mlflow.segmenters.pretrained import Floats

_BASE_SCENERY, _MAX_SCENERY = 7, 16  # There is one more concept for each true class, up to the second number.
_MIN_UNFAMILIAR, _AREA_PER_ADDED = 0.12, 0.12
_MIN_IMAGES_FOR_MARKS = 8
_MAX_MOVING_AREA, _STEADY = 0.15, 0.75  # For an artefact.


def learn_concepts(
    features: Features, classes: NDArray[np.intp], known: Sequence[Concept], rng: np.random.Generator
) -> list[Concept]:
    """The concepts in what the `known` ones leave: likely artefacts first, and likely subjects last.

    Args:
        features: Each image's, along the first axis.
        classes: Each image's true class as a number from 0, or -1.
        known: Concepts from earlier fits.
        rng: Draws all that is random.
    """
    nothing = np.zeros((len(features), features.shape[2]), bool)
    taken = np.any([nothing, *(mark_patches(one.scores(features)) for one in known if one.layer == "mark")], axis=0)
    finder = MarkFinder(features[:, MIDDLE], classes, taken, rng) if len(features) >= _MIN_IMAGES_FOR_MARKS else None
    marks = finder.marks if finder else []
    if finder:
        finder.add_artefacts()
    free = ~widened(np.any([taken, *(mark.patches for mark in marks)], axis=0))

    if old_scenery := [one for one in known if one.layer != "mark"]:
        scenery = _added_scenery(features, free, old_scenery, rng)
    else:
        wanted = min(_MAX_SCENERY, _BASE_SCENERY + max(2, classes.max() + 1))
        scenery = find_scenery(features[:, LAST], free, wanted, rng)
    subject = np.any([nothing, *(one.patches for one in scenery if one.is_subject)], axis=0)
    if old_scenery:
        best = np.argmax([one.scores(features) for one in old_scenery], axis=0)
        subject |= np.take([one.kind == CueKind.SUBJECT for one in old_scenery], best)
    if finder:
        finder.add_details(subject)

    found: list[tuple[dict[str, Any], list[Floats]]] = []
    for mark in marks:
        about = {"kind": _kind_of(mark, subject), "candidates": 1 if mark.is_artefact else EXAMPLES, "layer": "mark"}
        found.append((about, mark.detectors))
    for one in scenery:
        kind = CueKind.SUBJECT if one.is_subject else CueKind.BACKGROUND
        found.append(({"kind": kind, "layer": "added scenery" if old_scenery else "scenery"}, one.detectors))
    found.sort(key=lambda pair: list(CueKind).index(pair[0]["kind"]))
    numbers = count(1 + max((one.number for one in known), default=0))
    return [
        Concept.model_validate(about | {"number": next(numbers), "detectors": list(map(encode_detector, detectors))})
        for about, detectors in found
    ]


def _kind_of(mark: Mark, subject: Mask) -> CueKind:
    """Race cars or skies can be as alike as copies of a logo. But a large overlay keeps its place, and they do not."""
    if not mark.is_artefact:
        return CueKind.SUBJECT if subject[mark.patches].mean() >= 0.5 else CueKind.DETAIL
    if mark.patches[mark.patches.any(axis=1)].mean() <= _MAX_MOVING_AREA or steadiness(mark.patches) >= _STEADY:
        return CueKind.ARTEFACT
    return CueKind.SUBJECT if Scenery(mark.detectors, mark.patches).is_subject else CueKind.BACKGROUND


def _added_scenery(features: Features, free: Mask, known: list[Concept], rng: np.random.Generator) -> list[Scenery]:
    """New scenery where the known concepts fit badly, if there is much more of that than in their own data."""
    unfamiliar = free & (np.max([one.scores(features) for one in known], axis=0) < 0)
    if unfamiliar.mean() < _MIN_UNFAMILIAR:
        return []
    sample, added = Whitened(features[:, LAST], features.shape[-1], power=1), []
    for one in find_scenery(features[:, LAST], unfamiliar, round(unfamiliar.mean() / _AREA_PER_ADDED), rng):
        if one.patches.any():  # Fisher's discriminant against all else, with its threshold halfway.
            weights = sample.values[one.patches].mean(axis=0)
            added.append(one._replace(detectors=[sample.detector(weights, -float(weights @ weights) / 2)]))
    return added
