"""Finds the large things and textures of the surroundings, such as places and grounds."""

from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans

from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters.discover.backbone import Features
from cof_mlflow.segmenters.discover.grid import coherence
from cof_mlflow.segmenters.discover.whitening import Whitened, unit
from cof_mlflow.segmenters.pretrained import Floats

_DIMENSIONS, _WHITENING = 64, 0.25
_CENTRES_PER_CONCEPT, _MAX_PATCHES = 3, 30_000
_SHARPNESS = 12  # Scales cosines to scores, whose softmax decides the masks.
_UNFAMILIAR = 5  # This percentage of the sample's patches gets a negative score from every concept.
_MIN_IMAGES, _MIN_AREA, _MIN_COHERENCE = 4, 0.04, 0.5


class Scenery(NamedTuple):
    detectors: list[Floats]
    patches: Mask  # (images, patches)


def find_scenery(features: Features, free: Mask, count: int, rng: np.random.Generator) -> list[Scenery]:
    """Shares out the `free` patches among at most `count` concepts, the largest first.

    k-means cuts a large, varied thing into pieces and lumps small ones together. So it gets more centres than there
    will be concepts, and the most similar ones are then joined.
    """
    sample = Whitened(features, _DIMENSIONS, _WHITENING)
    points = np.unique(rng.permutation(sample.directions[free])[:_MAX_PATCHES], axis=0)
    if (wanted := min(len(points), round(_CENTRES_PER_CONCEPT * count))) < 2:
        return []
    centres = unit(KMeans(wanted, n_init=1, max_iter=40, random_state=rng.integers(2**31)).fit(points).cluster_centers_)
    weights = centres * _SHARPNESS / np.linalg.norm(sample.values, axis=2).mean()
    scores = sample.values @ weights.T
    # Transformers park notes about the whole picture in scattered patches. Those make centres, but no things.
    is_thing = [_is_thing(free & (scores.argmax(axis=2) == index)) for index in range(wanted)]
    if sum(is_thing) >= 2:
        centres, weights, scores = centres[is_thing], weights[is_thing], scores[..., is_thing]
    nearest, bias = scores.argmax(axis=2), -np.percentile(scores.max(axis=2)[free], _UNFAMILIAR)
    pieces = [Scenery([sample.detector(row, bias)], free & (nearest == index)) for index, row in enumerate(weights)]

    groups = hierarchy.fcluster(hierarchy.linkage(centres, "average"), count, "maxclust")
    joined = [_joined([pieces[index] for index in np.flatnonzero(groups == group)]) for group in np.unique(groups)]
    return sorted(joined, key=lambda scenery: -scenery.patches.sum())


def _is_thing(patches: Mask) -> bool:
    images = (patches.mean(axis=1) >= _MIN_AREA).sum()
    return bool(images >= min(_MIN_IMAGES, len(patches) / 4) and coherence(patches) >= _MIN_COHERENCE)


def _joined(pieces: list[Scenery]) -> Scenery:
    return Scenery([piece.detectors[0] for piece in pieces], np.any([piece.patches for piece in pieces], axis=0))
