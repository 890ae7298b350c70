"""Segments a dataset without a model, for `cof segment` and `cof augment`."""

from collections.abc import Iterator

from cof_mlflow.core.errors import CofError, ImageError, some
from cof_mlflow.core.notices import logger
from cof_mlflow.core.segment import RGBImage
from cof_mlflow.datasets.dataset import Dataset, Item
from cof_mlflow.execution.progress import progress
from cof_mlflow.segmenters.pipeline import Segmentation, Segmented


def segmented(dataset: Dataset, segmentation: Segmentation) -> Iterator[tuple[Item, RGBImage, Segmented]]:
    """Each image with its segments, before the label rules. Those that fail are named at the end."""
    skipped = []
    with progress("Segmenting", len(dataset.items)) as advance:
        for item in dataset.items:
            try:
                image = item.load()
                found = segmentation.before_rules(image, item.image_id)
            except ImageError as error:
                skipped.append(f"{item.image_id}: {error}")
            else:
                yield item, image, found
            advance()
    if len(skipped) == len(dataset.items):
        raise CofError(f"Every image failed. The first was {skipped[0]}.")
    if skipped:
        logger.warning(f"Skipped {some(skipped, 5)}.")
