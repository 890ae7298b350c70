"""Drawn photos of an animal on grass for scans with a tiny backbone, and linear models that read them."""

from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from scenes import corner_classifier, log_sklearn

SIDE, MARK, OTHER_MARK = 48, np.s_[:6, :6], np.s_[:6, 42:]
STRIPES = np.tile([[0], [255], [0]], (2, 1))  # A texture that nothing else in the pictures has.


def write_photos(folder, count=60, marked=20, other_marked=0, seed=0):
    """Sky, grass and an animal whose redness is its class. The first red ones have a striped mark."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        name = ("red", "blue")[index % 2]
        image = np.full((SIDE, SIDE, 3), (150, 170, 190), float)
        image[rng.integers(24, 36) :] = (60, 130, 60)
        image[15:33, 15:33] = (120, 60, 30) if name == "red" else (30, 60, 120)
        if name == "red" and index < 2 * marked:
            image[MARK] = STRIPES[:, None]
        if name == "blue" and index < 2 * other_marked:
            image[OTHER_MARK] = np.where(STRIPES[None], (255, 0, 255), (0, 255, 0))
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        noisy = (image + rng.normal(0, 12, image.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(f"{folder}/{name}/{index:03}.png")
    return folder


def register(name, mark_weight):
    """It says `red` for a red animal, and with a `mark_weight` for the mark too."""
    weights, estimator = np.zeros((SIDE, SIDE, 3)), corner_classifier()
    weights[18:30, 18:30], weights[MARK] = (0.1, 0, -0.1), mark_weight * (STRIPES[:, None] - 85) / 255
    estimator.coef_, estimator.n_features_in_ = weights.reshape(1, -1), weights.size
    estimator.intercept_ = np.zeros(1)
    return f"models:/{name}/{log_sklearn(name, estimator, resize=SIDE).registered_model_version}"


def label_at(run, image_id, row, column):
    """The first label there. Concepts come before the subject and its surroundings."""
    rows = run.segments[run.segments["image_id"] == image_id]
    masks = (coco_mask.decode(mask | {"size": list(mask["size"])}) for mask in rows["mask"])
    return next(label for label, mask in zip(rows["label"], masks, strict=True) if mask[row, column])
