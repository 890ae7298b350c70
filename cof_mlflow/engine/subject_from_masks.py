"""Learns the subject from the masks that a user has drawn for a few images."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

from cof_mlflow._util.errors import CofError, ImageError, format_names
from cof_mlflow._util.hashing import array_digest, digest
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, expected_labels, with_subject
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.engine.fitting import backbone_of, read_features
from cof_mlflow.imaging import rle
from cof_mlflow.segmenters.discover.backbone import Backbone
from cof_mlflow.segmenters.discover.concept import encode_detector
from cof_mlflow.segmenters.subject.learning import learn_subject
from cof_mlflow.segmenters.subject.mask_files import joined_mask, read_subject_masks, subject_labels

_LEAST_MASKS, _MOST_LEARNED = 3, 40
_MOST_KEPT, _MOST_KEPT_BYTES = 200, 1_000_000  # More masks than this stay in their files, and out of the test.


def fit_subject(test: ShortcutTest, dataset: Dataset) -> ShortcutTest:
    """`dataset` has all the images, so that a mask counts even if its image is not in the run's sample."""
    subject = test.subject
    if subject is None or subject.is_fitted or subject.path is None:
        return test
    index, image_ids = read_subject_masks(subject.path), [item.image_id for item in dataset.items]
    index.check(image_ids)
    problems = [f"{name} matches no image" for name in index.unmatched(image_ids)]
    given = [(item, read) for item in dataset.items if (read := index.find(item.image_id))]
    given.sort(key=lambda pair: digest(pair[0].image_id))
    drawn: dict[DatasetImage, tuple[str, dict[str, dict[str, Any]]]] = {}
    for item, read in given[:_MOST_KEPT]:
        try:
            image = item.load()
            segments = read(image.shape[:2])
        except ImageError as error:
            problems.append(f"{item.image_id} is left out, because {error}")
            continue
        found = {segment.label for segment in segments if segment.area}
        by_label = {label: rle.encode(joined_mask(segments, [label], image.shape[:2])) for label in found}
        drawn[item] = array_digest(image), by_label
    labels = subject_labels({label for _, masks in drawn.values() for label in masks}, expected_labels(test.expect))
    masks = {}
    for item, (_, by_label) in drawn.items():
        if own := [by_label[label] for label in labels if label in by_label]:
            masks[item] = rle.encode(rle.region(rle.union(own)))
        else:
            problems.append(f"the mask of {item.image_id} is empty")
    _check_masks(subject.path, list(masks.values()), problems)
    logger.info(f"The subject is shown in {len(masks) + len(given[_MOST_KEPT:])} images, as {format_names(labels)}.")
    counts = {drawn[item][0]: mask["counts"] for item, mask in masks.items()}
    fits = len(given) <= _MOST_KEPT and sum(map(len, counts.values())) <= _MOST_KEPT_BYTES
    update = {"masks": counts, "path": None} if fits else {"labels": labels}
    if discover_of(test) or len(masks) < len(dataset.items) or not fits:
        update |= _learned(dict(islice(masks.items(), _MOST_LEARNED)), backbone_of(test))
    return with_subject(test, subject.model_copy(update=update))


def _check_masks(path: Path, masks: list[dict[str, Any]], problems: list[str]) -> None:
    named = f"In {path}, {'; '.join(problems[:5])}" + f"; and {len(problems) - 5} more" * (len(problems) > 5) + "."
    if len(masks) < _LEAST_MASKS:
        needed = f"The subject needs masks of at least {_LEAST_MASKS} images, and {path} has {len(masks)} usable."
        raise CofError(f"{needed} {named}" if problems else needed)
    if problems:
        logger.warning(named)
    if all(rle.area(mask) > 0.98 * math.prod(mask["size"]) for mask in masks):
        raise CofError(
            f"Every mask in {path} covers its whole picture. Make the surroundings 0, or call the subject's label "
            "`subject`. If all of the picture is the subject, give --subject all."
        )


def _learned(masks: dict[DatasetImage, dict[str, Any]], settings: dict[str, Any]) -> dict[str, Any]:
    items, features = read_features(
        Backbone(settings["backbone"], settings["revision"]), list(masks), "Learning the subject"
    )
    detector = learn_subject(features, (rle.region(masks[item]).mask for item in items))
    return settings | {"detector": encode_detector(detector)}
