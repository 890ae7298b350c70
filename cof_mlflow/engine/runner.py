"""Streams a dataset through the search in shards, into the run's Parquet files."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.log import logger
from cof_mlflow.core import schema
from cof_mlflow.core.prediction import MODEL_FAILED
from cof_mlflow.core.schema import table_writer
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.estimate import estimate
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.resume import SavedWork
from cof_mlflow.engine.rounds import run_trials
from cof_mlflow.engine.shard import Shard
from cof_mlflow.engine.tasks import ExplainTask, Workers, run_tasks

SHARD_SIZE, _MODEL_FAILURES_TO_STOP = 32, 20
_FIRST_SHARD_SIZE = 8  # The first shard is small, so that the time estimate comes early.
_IMAGES_BEFORE_GIVING_UP = 2 * SHARD_SIZE  # If this many images all fail, the set-up is at fault and not the files.


class Work(NamedTuple):
    seconds: dict[str, float]  # By stage.
    out_of_budget: bool  # Whether the controls stopped with experiments undecided, for want of model calls.


def explain_dataset(explainer: Explainer, dataset: Dataset, folder: Path, saved: SavedWork, workers: Workers) -> Work:
    """Write the tables of results, images, segments, questions and trials into `folder`."""
    seconds = Counter[str]()
    with (
        table_writer(folder / "results.parquet", schema.RESULTS) as add_results,
        table_writer(folder / "images.parquet", schema.IMAGES) as add_images,
        table_writer(folder / "segments.parquet", schema.SEGMENTS) as add_segments,
    ):
        for shard in _explain_shards(explainer, dataset, saved, workers):
            add_results(shard.results)
            add_images(with_manifest_columns(shard.images, dataset))
            add_segments(shard.segments)
            seconds.update(shard.seconds)
    if dataset.training:
        seconds.update(_read_training(dataset.training, folder, saved, workers))
    controls, out_of_budget = run_trials(explainer, dataset, folder, saved, workers)
    if controls:
        schema.append_rows(folder / "results.parquet", pa.concat_tables(shard.results for shard in controls))
    for shard in controls:
        seconds.update(shard.seconds)
    return Work(dict(seconds), out_of_budget)


def _read_training(training: Dataset, folder: Path, saved: SavedWork, workers: Workers) -> Counter[str]:
    """Segment and classify the training images, and return the seconds that took."""
    parts = (training.items[start : start + SHARD_SIZE] for start in range(0, len(training.items), SHARD_SIZE))
    tasks, seconds = [ExplainTask(part, is_training=True) for part in parts], Counter[str]()
    with (
        table_writer(folder / "training_images.parquet", schema.IMAGES) as add_images,
        table_writer(folder / "training_segments.parquet", schema.SEGMENTS) as add_segments,
    ):
        for shard in run_tasks("Reading the training images", tasks, saved, workers):
            add_images(with_manifest_columns(shard.images, training))
            add_segments(shard.segments)
            seconds.update(shard.seconds)
    errors = schema.read_table(folder / "training_images.parquet")[["image_id", "error"]].dropna()
    if len(errors) == len(training.items):
        raise CofError("Every training image failed. The first was {}: {}.".format(*errors.iloc[0]))
    if len(errors):
        logger.warning("Skipped {} training images. The first was {}: {}.".format(len(errors), *errors.iloc[0]))
    return seconds


def with_manifest_columns(images: pa.Table, dataset: Dataset) -> pa.Table:
    """The groups and units are added last, so that a saved shard is right whichever columns are named."""
    for name in ("group", "unit") if dataset.manifest_columns else ():
        values = [dataset.manifest_columns.get(image_id, {}).get(name) for image_id in images["image_id"].to_pylist()]
        images = images.set_column(images.schema.get_field_index(name), name, pa.array(values, pa.string()))
    return images


def _explain_shards(explainer: Explainer, dataset: Dataset, saved: SavedWork, workers: Workers) -> Iterator[Shard]:
    failures, total, done = _FailureMonitor(), len(dataset.items), 0
    bounds = pairwise([0, *range(_FIRST_SHARD_SIZE, total, SHARD_SIZE), total])
    for shard in run_tasks("Explaining", [ExplainTask(dataset.items[slice(*pair)]) for pair in bounds], saved, workers):
        if done == 0 and workers.concurrency == 1:
            logger.info(estimate(shard, dataset, explainer))
        done += len(shard.images)
        failures.add(shard)
        if done >= min(_IMAGES_BEFORE_GIVING_UP, total):
            failures.check(saved)
        yield shard


class _FailureMonitor:
    """Stops a run in which every image or every edit fails, or in which the model fails on most of a shard."""

    def __init__(self) -> None:
        self._first_error: dict[str, str] = {}
        self._succeeded: set[str] = set()

    def add(self, shard: Shard) -> None:
        self._add("image", shard.images)
        self._add("edit", shard.results)
        tables = [table.select(["image_id", "error"]) for table in (shard.images, shard.results)]
        failed = pa.concat_tables(tables).filter(pc.starts_with(pc.field("error"), MODEL_FAILED))
        if len(failed) >= max(_MODEL_FAILURES_TO_STOP, (total := sum(map(len, tables))) / 2):
            first = failed.slice(0, 1).to_pylist()[0]
            raise CofError(
                f"The model failed on {len(failed)} of the last {total} pictures. "
                f"On {first['image_id']}, {first['error']}."
            )

    def _add(self, kind: str, table: pa.Table) -> None:
        if table["error"].null_count:
            self._succeeded.add(kind)
        elif len(table):
            first = table.slice(0, 1).to_pylist()[0]
            culprit = f"{first['edit']} on {first['image_id']}" if kind == "edit" else first["image_id"]
            self._first_error.setdefault(kind, f"{culprit}: {first['error']}")

    def check(self, saved: SavedWork) -> None:
        for kind, error in self._first_error.items():
            if kind not in self._succeeded:
                saved.discard()  # The cause may be outside the test, and gone at the next try.
                raise CofError(f"Every {kind} failed. The first was {error}.")
