"""Learns the subject from the masks that a user has drawn for a few images."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cof_mlflow._util.errors import CofError, ImageError, format_names
from cof_mlflow._util.hashing import array_digest, digest, path_digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, expected_labels, with_subject
from cof_mlflow.datasets.dataset import Dataset, DatasetImage, count_classes
from cof_mlflow.engine.fitting import backbone_of, class_numbers, distinct_sample, read_features
from cof_mlflow.imaging import rle
from cof_mlflow.segmenters.discover.backbone import Backbone
from cof_mlflow.segmenters.discover.concept import encode_detector
from cof_mlflow.segmenters.masks.index import ReadSegments
from cof_mlflow.segmenters.subject.learning import GUESSED_IMAGES, guess_subject, learn_subject
from cof_mlflow.segmenters.subject.mask_files import joined_mask, read_subject_masks, subject_labels
from cof_mlflow.segmenters.subject.masking import pair_digest

_LEAST_MASKS, _MOST_LEARNED = 3, 40
_MOST_KEPT, _MOST_KEPT_BYTES = 200, 1_000_000  # More masks than this stay in their files, and out of the test.
_WHOLE = 0.98  # Of a picture.


class _Drawn(NamedTuple):
    image_digest: str
    by_label: dict[str, dict[str, Any]]  # Run lengths.


def fit_subject(test: ShortcutTest, dataset: Dataset) -> ShortcutTest:
    """`dataset` has all the images, so that a mask counts even if its image is not in the run's sample."""
    subject = test.subject
    if subject is None or subject.path is None:
        return test
    if subject.is_fitted:
        return with_subject(test, subject.without_lost_masks())
    index, image_ids = read_subject_masks(subject.path), [item.image_id for item in dataset.items]
    index.check(image_ids)
    items = sorted(dataset.items, key=lambda item: digest(item.image_id))
    drawn, unread = _read_masks({item: read for item in items if (read := index.find(item.image_id))})
    labels = subject_labels({label for one in drawn.values() for label in one.by_label}, expected_labels(test.expect))
    masks, unusable = _usable_masks(subject.path, drawn, labels)
    unmatched = [f"{name} matches no image" for name in index.unmatched(image_ids)]
    _report_problems(subject.path, len(masks), [*unread, *unusable, *unmatched])
    logger.info(
        f"The subject is shown in {len(masks)} images, as {format_names(labels)}. "
        f"On average it covers {np.mean([_share(mask) for mask in masks.values()]):.0%} of a picture."
    )
    counts = {drawn[item].image_digest: mask["counts"] for item, mask in masks.items()}
    update: dict[str, Any] = {"masks": counts, "path": None}
    if len(counts) > _MOST_KEPT or sum(map(len, counts.values())) > _MOST_KEPT_BYTES:
        pairs = {pair_digest(drawn[item].image_digest, mask["counts"]) for item, mask in masks.items()}
        update = {"labels": labels, "files_digest": path_digest(subject.path), "pairs": " ".join(sorted(pairs))}
    if discover_of(test) or len(masks) < len(dataset.items) or "pairs" in update:
        update |= _learned(masks, dataset, test)
    return with_subject(test, subject.model_copy(update=update))


def _read_masks(given: dict[DatasetImage, ReadSegments]) -> tuple[dict[DatasetImage, _Drawn], list[str]]:
    """Those that can be read, and what is wrong with the others."""
    drawn, problems = {}, []
    with progress("Reading the masks", len(given)) as advance:
        for item, read in given.items():
            try:
                image = item.load()
                segments = read(image.shape[:2])
            except ImageError as error:
                problems.append(f"{item.image_id} is left out, because {error}")
            else:
                found = {segment.label for segment in segments if segment.area}
                by_label = {label: rle.encode(joined_mask(segments, [label], image.shape[:2])) for label in found}
                drawn[item] = _Drawn(array_digest(image), by_label)
            advance()
    return drawn, problems


def _usable_masks(
    path: Path, drawn: dict[DatasetImage, _Drawn], labels: list[str]
) -> tuple[dict[DatasetImage, dict[str, Any]], list[str]]:
    """The masks that part a subject from its surroundings, and what is wrong with the others."""
    masks, problems, whole, inverted = {}, [], [], []
    for item, (_, by_label) in drawn.items():
        if not (own := [by_label[label] for label in labels if label in by_label]):
            others = f" but for {format_names(sorted(by_label), 3)}" if by_label else ""
            problems.append(f"the mask of {item.image_id} is empty{others}")
        elif _share(mask := rle.encode(rle.region(rle.union(own)))) > _WHOLE:
            whole.append(f"{item.image_id} is left out, because its mask covers the whole picture")
        elif _looks_inverted(mask):
            inverted.append(item.image_id)
        else:
            masks[item] = mask
    if len(inverted) > len(masks):  # A model that reads only the background would pass with them.
        raise CofError(
            f"In {path}, the masks of {format_names(sorted(inverted), 3)} hold the picture's corners and most of its "
            "border, so they seem to be inverted. Make the surroundings black, or 0. If the subject really fills the "
            "picture, give --subject all."
        )
    problems += [f"{image_id} is left out, because its mask seems to be inverted" for image_id in inverted]
    if len(whole) >= _LEAST_MASKS and not masks:
        raise CofError(
            f"Every mask in {path} covers its whole picture. Make the surroundings 0, or call the subject's label "
            "`subject`. If all of the picture is the subject, give --subject all."
        )
    return masks, [*whole, *problems]


def _report_problems(path: Path, usable: int, problems: list[str]) -> None:
    named = f"In {path}, {'; '.join(problems[:5])}" + f"; and {len(problems) - 5} more" * (len(problems) > 5) + "."
    if usable < _LEAST_MASKS:
        needed = f"The subject needs masks of at least {_LEAST_MASKS} images, and {path} has {usable} usable."
        raise CofError(f"{needed} {named}" if problems else needed)
    if problems:
        logger.warning(named)


def _share(mask: dict[str, Any]) -> float:
    return float(rle.area(mask) / math.prod(mask["size"]))


def _looks_inverted(mask: dict[str, Any]) -> bool:
    pixels = rle.region(mask).mask
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return bool(pixels[np.ix_([0, -1], [0, -1])].sum() >= 3 and border.mean() > 0.5)


def _learned(masks: dict[DatasetImage, dict[str, Any]], dataset: Dataset, test: ShortcutTest) -> dict[str, Any]:
    """The masks of some classes miss parts of another's subject, which would then count against the surroundings.

    So where a class has no mask, the guess helps.
    """
    settings, guess = backbone_of(test), None
    backbone, activity = Backbone(settings["backbone"], settings["revision"]), "Learning the subject"
    sample = distinct_sample(dataset, GUESSED_IMAGES, test.seed)
    if unshown := sorted(count_classes(sample).keys() - count_classes(masks).keys()):
        logger.warning(
            f"No mask shows the subject of {format_names(unshown, 5)}, so it is partly guessed there. "
            "Check its outlines in the report, or give a mask for each class."
        )
        sample, features = read_features(backbone, sample, activity)
        guess = guess_subject(features, np.zeros_like(features[:, 0, :, 0], bool), class_numbers(sample))
    items, features = read_features(backbone, list(masks)[:_MOST_LEARNED], activity)
    detector = learn_subject(features, (rle.region(masks[item]).mask for item in items), guess)
    return settings | {"detector": encode_detector(detector)}
