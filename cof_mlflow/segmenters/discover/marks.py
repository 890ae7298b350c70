"""Chooses the best candidates for marks, and trains a detector for the whole of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.discover.backbone import Features
from cof_mlflow.segmenters.discover.candidates import EXAMPLES, Candidate, find_candidates
from cof_mlflow.segmenters.discover.grid import count_pieces, spread, steadiness, widened
from cof_mlflow.segmenters.discover.masks import MARK_FRINGE, mark_patches
from cof_mlflow.segmenters.discover.whitening import Whitened
from cof_mlflow.segmenters.pretrained import Floats

_DIMENSIONS = 192
_OUTLINED, _MAX_ARTEFACTS, _MAX_DETAILS, _MAX_PARTS = 14, 5, 3, 4
# A pasted mark is nearly the same in each image, and unlike anything in the others. Things in the scene vary more.
_ARTEFACT_SEPARATION, _ARTEFACT_CONTRAST, _ARTEFACT_PRODUCT = 2.8, 0.33, 1.2
_MIN_SURPRISE = float(np.log(EXAMPLES / 0.05))
_MAX_ARTEFACT_AREA, _MAX_DETAIL_AREA, _MAX_DETAIL_PIECES = 0.45, 0.08, 2
_MAX_MOVING_AREA, _STEADY = 0.15, 0.75
_SAME_PATCHES, _SAME_IMAGES = 0.3, 0.6
_NEARLY_ALWAYS = 0.9
_COMPARED, _NEIGHBOURS = 20, 3
_PART_LIKENESS, _PART_CONTRAST, _MIN_CONTRAST = 0.65, 0.4, 0.12  # The first two are shares of the core's.
_NEGATIVES = 3_000
_PRESENT, _FRINGE_LOGIT = 0.4, -3


@dataclass
class Mark:
    detectors: list[Floats]
    patches: Mask  # (images, patches)
    is_artefact: bool


class Outline(NamedTuple):
    """The whole of a mark, in some of its images."""

    images: NDArray[np.intp]
    patches: Mask  # (those images, patches)
    contrast: float  # By how much its patches match their copies better than anything in images without it.


class MarkFinder:
    """`features` are the sample's, from the middle block. `taken` are the patches of marks that are known already."""

    def __init__(self, features: Features, classes: NDArray[np.intp], taken: Mask, rng: np.random.Generator) -> None:
        self._features, self._classes, self._rng = features, classes, rng
        self._sample = Whitened(features, _DIMENSIONS, power=1)
        self._candidates = sorted(find_candidates(self._sample, classes, taken, rng), key=lambda one: -one.separation)
        self._known = taken
        self.marks: list[Mark] = []

    def add_artefacts(self) -> None:
        """The marks that look pasted on, whatever their classes."""
        distinct = [one for one in self._candidates[:_OUTLINED] if one.separation >= _ARTEFACT_SEPARATION]
        outlined = [(candidate, self._outline(candidate)) for candidate in distinct]
        for candidate, outline in sorted(outlined, key=lambda pair: -pair[0].separation * pair[1].contrast):
            if outline.contrast < max(_ARTEFACT_CONTRAST, _ARTEFACT_PRODUCT / candidate.separation):
                continue
            # One mark may give several candidates, such as the sides of a frame.
            whole = next((mark for mark in self.marks if _is_part(outline, candidate, mark.patches)), None)
            if whole and len(whole.detectors) < _MAX_PARTS:
                part = self._train(candidate, outline, is_artefact=True)
                if _could_be_pasted(whole.patches | part.patches):
                    whole.detectors, whole.patches = whole.detectors + part.detectors, whole.patches | part.patches
            elif not whole and len(self.marks) < _MAX_ARTEFACTS:
                self._add(candidate, outline, _could_be_pasted, is_artefact=True)

    def add_details(self, subject: Mask) -> None:
        """Small things that go with one class. A part of the `subject` counts only if it stands out as a mark does.

        A stem or an edge lies partly outside the subject's mask, but it is never found away from it.
        """
        limit = len(self.marks) + _MAX_DETAILS
        for candidate in self._candidates:
            touches = (subject & widened(candidate.patches))[candidate.images].any(axis=1)
            is_of_subject = subject[candidate.patches].mean() >= 0.5 or touches.mean() >= _NEARLY_ALWAYS
            is_distinct = candidate.separation >= _ARTEFACT_SEPARATION
            # What is this distinct is no texture, so the whole of it may be larger, as a row of stitches is.
            # But what keeps its place at the subject is more likely a side of it.
            is_side = is_of_subject and steadiness(candidate.patches) >= _STEADY
            has_shape = _is_small if is_distinct and not is_side else _is_compact
            if (
                len(self.marks) < limit
                and candidate.surprise >= _MIN_SURPRISE
                and (is_distinct or not is_of_subject)
                and _is_compact(candidate.patches)
            ):
                self._add(candidate, self._outline(candidate), has_shape, is_artefact=False)

    def _add(
        self, candidate: Candidate, outline: Outline, has_shape: Callable[[Mask], bool], *, is_artefact: bool
    ) -> None:
        others = widened(np.any([self._known, *(mark.patches for mark in self.marks)], axis=0))
        if others[candidate.patches].mean() < _SAME_PATCHES:
            mark = self._train(candidate, outline, is_artefact=is_artefact)
            if mark.patches.any() and has_shape(mark.patches):
                self.marks.append(mark)

    def _outline(self, candidate: Candidate) -> Outline:
        """Adds the adjoining patches that also recur with the mark, such as a word's other letters."""
        directions, classes = self._sample.directions, self._classes
        holders = self._rng.permutation(np.flatnonzero(candidate.images))[:_COMPARED]
        others = self._rng.permutation(np.flatnonzero(~candidate.images))
        # Images of the same classes come first, or a class's usual scene would seem to recur with the mark.
        others = others[np.argsort(~np.isin(classes[others], classes[holders]), kind="stable")][:_COMPARED]
        own, core = directions[holders].reshape(-1, directions.shape[-1]), candidate.patches[holders]

        def closest(images: NDArray[np.intp]) -> Floats:
            matches = np.stack([(directions[image] @ own.T).max(axis=0).reshape(core.shape) for image in images])
            matches[images[:, None] == holders] = 0
            return np.sort(matches, axis=0)[-min(_NEIGHBOURS, len(holders) - 1) :].mean(axis=0)

        likeness = closest(holders)
        contrast = likeness - closest(others)
        usual_contrast = float(np.median(contrast[core]))
        recurs = likeness >= _PART_LIKENESS * np.median(likeness[core])
        recurs &= contrast >= max(_PART_CONTRAST * usual_contrast, _MIN_CONTRAST)
        return Outline(holders, spread(core, recurs), usual_contrast)

    def _train(self, candidate: Candidate, outline: Outline, *, is_artefact: bool) -> Mark:
        """A logistic regression of the mark's patches against random ones, and then against their look-alikes too.

        The patches next to the mark may hold a little of it, so they count as neither. Nor do images that may have it.
        """
        inside, outside = candidate.patches.copy(), np.zeros_like(candidate.patches)
        peaks = candidate.scores.max(axis=1)
        outside[peaks < (np.median(peaks[candidate.images]) + np.median(peaks[~candidate.images])) / 2] = True
        inside[outline.images], outside[outline.images] = outline.patches, ~widened(outline.patches)
        values, elsewhere = self._sample.values.reshape(inside.size, -1), np.flatnonzero(outside)
        rows = np.append(np.flatnonzero(inside), self._rng.choice(elsewhere, _NEGATIVES))
        model = LogisticRegression(C=0.05, class_weight={True: 3}, max_iter=300, warm_start=True)
        model.fit(values[rows], inside.flat[rows])
        rows = np.append(rows, elsewhere[np.argsort(-(values @ model.coef_[0])[elsewhere])[:_NEGATIVES]])
        model.fit(values[rows], inside.flat[rows])
        # Rescaled so that a mark is present from a share of its usual peak, and then reaches down to `_FRINGE_LOGIT`.
        logits = model.decision_function(values).reshape(inside.shape)
        present = max(0, _PRESENT * np.median(logits[candidate.images].max(axis=1)))
        scale = MARK_FRINGE / (_FRINGE_LOGIT - present)
        detector = self._sample.detector(scale * model.coef_[0], scale * (model.intercept_[0] - present))
        return Mark([detector], mark_patches(self._features @ detector[:-1] + detector[-1]), is_artefact)


def _could_be_pasted(patches: Mask) -> bool:
    """Race cars or skies can be as alike as copies of a logo. But a large overlay keeps its place, and they do not.

    A fixed camera's scene keeps its place too, but it fills the picture.
    """
    area = patches[patches.any(axis=1)].mean()
    return _is_small(patches) or bool(area <= _MAX_ARTEFACT_AREA and steadiness(patches) >= _STEADY)


def _is_small(patches: Mask) -> bool:
    return bool(patches[patches.any(axis=1)].mean() <= _MAX_MOVING_AREA)


def _is_compact(patches: Mask) -> bool:
    """A texture's patches are many or scattered, and belong to the scenery."""
    held = patches[patches.any(axis=1)]
    return bool(held.mean() <= _MAX_DETAIL_AREA and count_pieces(held) <= _MAX_DETAIL_PIECES * len(held))


def _is_part(outline: Outline, candidate: Candidate, mark: Mask) -> bool:
    """A part is in the mark's images and touches it there. A class's subject may be in the same images too."""
    own, marked = candidate.images, mark.any(axis=1)
    touches = (outline.patches & widened(mark)[outline.images]).any(axis=1)
    return bool((own & marked).sum() >= _SAME_IMAGES * (own | marked).sum() and touches.mean() >= _SAME_IMAGES)
