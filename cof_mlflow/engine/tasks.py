"""The units of work, and the workers that run them. Each task gives one shard, wherever it runs."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeAlias

from cof_mlflow._util.hashing import digest
from cof_mlflow._util.progress import progress
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.datasets.dataset import DatasetImage
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.resume import SavedWork
from cof_mlflow.engine.shard import Shard
from cof_mlflow.engine.workbench import ExplainedImage

Advance: TypeAlias = Callable[..., None]


@dataclass(frozen=True)
class ExplainTask:
    """Explains some images. Given an `earlier` shard, it repeats only the images that failed there."""

    items: list[DatasetImage]
    earlier: Shard | None = None
    is_training: bool = False  # Training images are segmented and classified, and never edited.

    @property
    def name(self) -> str:
        return digest([(item.image_id, item.content_hash, item.true_class) for item in self.items])

    def __len__(self) -> int:
        return len(self.items)

    def resumed_from(self, earlier: Shard) -> Self:
        return replace(self, earlier=earlier)

    def run(self, explainer: Explainer, advance: Advance) -> Shard:
        if self.earlier is None:
            return explainer.explain(self.items, advance, self.is_training)
        failed = self.earlier.failed_images
        advance(len(self) - len(failed))
        return self.earlier.updated(
            explainer.explain([item for item in self.items if item.image_id in failed], advance, self.is_training)
        )


@dataclass(frozen=True)
class ControlTask:
    """Makes the pictures of some trials. `explained` holds every image that they need, by id."""

    recipes: list[Recipe]
    explained: dict[str, ExplainedImage]

    @property
    def items(self) -> list[DatasetImage]:
        return [image.item for image in self.explained.values()]

    @property
    def name(self) -> str:
        images = {key: (image.item.content_hash, image.row) for key, image in self.explained.items()}
        return digest(repr(self.recipes), images)

    def __len__(self) -> int:
        return len(self.recipes)

    def resumed_from(self, earlier: Shard) -> Self:
        return self

    def run(self, explainer: Explainer, advance: Advance) -> Shard:
        return explainer.control(self.recipes, self.explained, advance)


Task: TypeAlias = ExplainTask | ControlTask


class Workers(Protocol):
    @property
    def concurrency(self) -> int:
        """How many tasks should be in progress at once."""

    def start(self, task: Task, advance: Advance) -> Callable[[], Shard]:
        """Start the task, and return a function that waits for its shard."""

    def close(self) -> None:
        """Cancel the tasks that are still running."""


@dataclass(frozen=True)
class InProcess:
    explainer: Explainer
    concurrency: int = 1

    def start(self, task: Task, advance: Advance) -> Callable[[], Shard]:
        return lambda: task.run(self.explainer, advance)

    def close(self) -> None:
        pass


def run_tasks(activity: str, tasks: Sequence[Task], saved: SavedWork, workers: Workers) -> Iterator[Shard]:
    """Yield each task's shard in order. A saved shard is reused, and a new one is saved."""

    def start(task: Task) -> Callable[[], Shard]:
        earlier = saved.load(task.name)
        if earlier and not earlier.failed_images:
            advance(len(task))
            return lambda: earlier
        # Images that failed are tried again. What made a plug-in fail may be gone, and may be why the user stopped the
        # run.
        wait = workers.start(task.resumed_from(earlier) if earlier else task, advance)

        def finish() -> Shard:
            saved.save(task.name, shard := wait())
            return shard

        return finish

    with progress(activity, sum(map(len, tasks))) as advance:
        started: deque[Callable[[], Shard]] = deque()
        for task in tasks:
            started.append(start(task))
            while len(started) >= workers.concurrency:
                yield started.popleft()()
        while started:
            yield started.popleft()()
