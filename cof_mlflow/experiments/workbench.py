"""Makes the pictures that the trials need, and returns the model's answers as rows of the result table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from cachetools import LRUCache, cached

from cof_mlflow._util.errors import ImageError
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.datasets.dataset import DatasetImage, changed_during_run
from cof_mlflow.engine.attempts import EditAttempt, result_row
from cof_mlflow.engine.batcher import Batcher, ImageVariants
from cof_mlflow.engine.editor import Editor
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import RGBImage

_MAX_CACHED_BYTES = 256 << 20


@dataclass(frozen=True)
class ExplainedImage:
    """What the controls need from an image whose segments have already been edited and classified."""

    item: DatasetImage
    row: dict[str, Any]  # Its row of the image table.
    masks: rle.MasksByLabel

    @property
    def prediction(self) -> Prediction:
        return Prediction(self.row["original_class_id"], self.row["original_class"], None)

    def load(self) -> RGBImage:
        try:
            return self.item.load()
        except ImageError as error:
            raise changed_during_run(self.item.image_id) from error


@dataclass(frozen=True)
class Workbench:
    """One image that is being changed, and all that a job may need for that."""

    recipient: MaskedImage
    variants: ImageVariants
    explained: Mapping[str, ExplainedImage]
    editor: Editor
    test: ShortcutTest
    batcher: Batcher
    load_source: Callable[[str, int], MaskedImage]

    def source(self, image_id: str) -> MaskedImage:
        """An image that gives pixels. It has no more detail than the model can see."""
        return self.load_source(image_id, self.variants.input_side)

    @cached_property
    def for_pasting(self) -> tuple[MaskedImage, ImageVariants]:
        return small_recipient(self.recipient, self.source(self.variants.image_id), self.variants, self.batcher)


@dataclass(frozen=True)
class Job(ABC):
    """Some pictures that are made of one image."""

    image_id: str
    label: str
    sources: tuple[str, ...] = ()  # The other images that it needs.
    kept: tuple[str, ...] = ()  # For the context, the cues that it lies around.
    calls: int = field(default=1, compare=False)  # To the model.
    follow_up: bool = field(default=False, compare=False)  # Whether earlier results led to it.

    @abstractmethod
    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        """Send the pictures to the model. There are none if the kept cues leave nothing to change."""


def run_jobs(
    jobs: Sequence[Job],
    explained: Mapping[str, ExplainedImage],
    editor: Editor,
    batcher: Batcher,
    test: ShortcutTest,
    advance: Callable[[], object],
) -> list[dict[str, Any]]:
    """The jobs should be sorted by image, so that few images are decoded twice."""

    def load_masked(image_id: str) -> MaskedImage:
        with batcher.timer("decode"):
            return MaskedImage(explained[image_id].load(), explained[image_id].masks)

    @cached(LRUCache(_MAX_CACHED_BYTES, lambda masked: masked.image.nbytes))
    def load_source(source_id: str, input_side: int) -> MaskedImage:
        return (recipient if source_id == image_id else load_masked(source_id)).shrunk(input_side)

    waiting = []
    for image_id, own_jobs in groupby(jobs, lambda job: job.image_id):
        recipient = load_masked(image_id)
        variants = ImageVariants(recipient.image, image_id, batcher)
        bench = Workbench(recipient, variants, explained, editor, test, batcher, load_source)
        for job in own_jobs:
            for attempt in job.attempts(bench):
                waiting.append((explained[image_id], replace(attempt, follow_up=job.follow_up, kept=job.kept or None)))
            advance()
    return [result_row(attempt, image.row, image.prediction) for image, attempt in waiting]


def small_recipient(
    recipient: MaskedImage, small: MaskedImage, variants: ImageVariants, batcher: Batcher
) -> tuple[MaskedImage, ImageVariants]:
    """A large photo takes its transplants at the donors' size, if the model can hardly tell that from the full size."""
    if small.image.shape != recipient.image.shape:
        small_variants = ImageVariants(small.image, variants.image_id, batcher)
        if small_variants.looks_like(variants):
            return small, small_variants
    return recipient, variants
