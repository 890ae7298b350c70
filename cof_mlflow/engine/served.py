"""Checks that a server gives the answers of the model version that it is said to run."""

import cv2
import numpy as np

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import rng_for
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.trial import predictions_differ
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.datasets.dataset import DatasetImage
from cof_mlflow.imaging.region import RGBImage

_PATCHWORKS, _LONGEST_SIDE = 60, 1024
_SCORE_TOLERANCE = 0.02  # A server may compute on a GPU, in half precision.
_NEAR_TIES = 1  # Without scores, rounding may tip so many patchworks.


def check_served(served: Classifier, local: Classifier, images: list[DatasetImage], uri: str) -> None:
    """Two good models agree on real images. So they are also asked about patchworks, which set cue against subject."""
    pictures = [_at_most(item.load(), _LONGEST_SIDE) for item in images]
    real, differing = len(pictures), []
    for number in range(real + _PATCHWORKS):
        picture = pictures[number] if number < real else _patchwork(pictures, rng_for("patchwork", number))
        theirs, ours = (one.predict([one.preparer(picture)(None)])[0] for one in (served, local))
        differing.append(_differ(theirs, ours))
    if any(differing[:real]) or sum(differing) > _NEAR_TIES:
        raise CofError(
            f"The server does not answer as {uri} does, on {sum(differing)} of {len(differing)} trial pictures. "
            "Give --model the version that it runs, or leave --model out."
        )


def _differ(one: Prediction, other: Prediction) -> bool:
    if one.scores is not None and other.scores is not None and one.scores.shape != other.scores.shape:
        return True
    if (one.scores is None or other.scores is None) and one.is_class(other.class_id, other.name):
        return False
    return predictions_differ([one], [other], _SCORE_TOLERANCE)


def _at_most(image: RGBImage, side: int) -> RGBImage:
    scale = side / max(image.shape[:2])
    return image if scale >= 1 else cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _patchwork(pictures: list[RGBImage], rng: np.random.Generator) -> RGBImage:
    """A picture in which about half the cells of a 3 x 3 grid come from another."""
    first, second = (pictures[index] for index in rng.choice(len(pictures), 2, replace=len(pictures) < 2))
    size = first.shape[1::-1]
    cells = cv2.resize(rng.integers(2, size=(3, 3), dtype=np.uint8), size, interpolation=cv2.INTER_NEAREST)
    return np.where(cells[..., None], cv2.resize(second, size), first)
