"""Checks and samples the training data of a repair."""

from collections.abc import Iterable
from contextlib import suppress

from cof_mlflow._util.errors import CofError, ImageError, format_names
from cof_mlflow._util.hashing import array_digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.balancing.sources import TrainingImage
from cof_mlflow.datasets.dataset import Dataset, read_hashes

_USUAL_SAMPLE, _LARGEST_SAMPLE, _IMAGES_PER_CLASS = 2_000, 10_000, 20
_HASHED_AT_ONCE = 256


def training_sample(data: Dataset, held_out: Dataset, seed: int) -> Dataset:
    """A few thousand images are enough to unlearn a cue, so time and memory stop growing there."""
    units = {item.unit for item in held_out.items} - {None}
    if related := [item.image_id for item in data.items if item.unit in units]:
        raise CofError(
            f"{len(related)} training images share a unit with the run's held-out images: {format_names(related, 3)}. "
            "A model that has trained on a unit cannot be tested on it. Remove them from --data."
        )
    held_out_hashes, shared = {item.content_hash for item in held_out.items} - {None}, []
    with progress("Reading the training data", len(data.items)) as advance:
        for start in range(0, len(data.items), _HASHED_AT_ONCE):
            items = data.items[start : start + _HASHED_AT_ONCE]
            hashes = read_hashes(items)
            shared += [item.image_id for item, one in zip(items, hashes, strict=True) if one in held_out_hashes]
            advance(len(items))
    _refuse_overlap(shared)
    limit = min(max(_USUAL_SAMPLE, _IMAGES_PER_CLASS * len(data.classes)), _LARGEST_SAMPLE)
    if len(data.items) > limit:
        logger.info(f"Training on a sample of {limit:,} of the {len(data.items):,} images, across the classes.")
    return data.sample(limit, seed)


def check_pixels_differ(sources: Iterable[TrainingImage], held_out: Dataset) -> None:
    """A held-out image that was saved again in another format has other bytes, and the same pixels."""
    digests = set()
    for item in held_out.items:
        with suppress(ImageError):
            digests.add(array_digest(item.load()))
    _refuse_overlap([source.image_id for source in sources if source.pixels_digest in digests])


def check_classes_match(data: Dataset, class_ids: dict[str, int], names: list[str] | None) -> None:
    if not names:
        raise CofError("The model has no class names, so no image's class is known. Run the test with --classes.")
    if unknown := [name for name in data.classes if name not in class_ids]:
        raise CofError(f"The training classes {format_names(unknown)} are none of the model's: {format_names(names)}.")
    if missing := [name for number, name in enumerate(names) if number not in class_ids.values()]:
        raise CofError(f"The training data has no image of {format_names(missing)}, so the model would forget those.")


def _refuse_overlap(image_ids: list[str]) -> None:
    if image_ids:
        raise CofError(
            f"{len(image_ids)} training images are among the run's held-out images: {format_names(image_ids, 3)}. "
            "A model that has trained on them cannot be tested on them. Remove them from --data."
        )
