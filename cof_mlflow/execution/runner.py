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
from cof_mlflow.execution.estimate import estimate
from cof_mlflow.execution.explainer import Explainer
from cof_mlflow.execution.resume import SavedWork
from cof_mlflow.execution.rounds import run_control_rounds
from cof_mlflow.execution.shard import Shard
from cof_mlflow.execution.tasks import ExplainTask, Workers, run_tasks

SHARD_SIZE, _MODEL_FAILURES_TO_STOP = 32, 20
_FIRST_SHARD_SIZE = 8  # The first shard is small, so that the time estimate comes early.
_IMAGES_BEFORE_GIVING_UP = 2 * SHARD_SIZE  # If this many images all fail, the set-up is at fault and not the files.


class Work(NamedTuple):
    seconds: dict[str, float]  # By stage.
    out_of_budget: bool  # Whether the controls stopped with experiments undecided, for want of model calls.


def explain_dataset(explainer: Explainer, dataset: Dataset, folder: Path, saved: SavedWork, workers: Workers) -> Work:
    """Write the tables of results, images, segments, questions and trials into `folder`."""
    seconds: Counter[str] = Counter()
    with (
        table_writer(folder / "results.parquet", schema.RESULTS) as add_results,
        table_writer(folder / "images.parquet", schema.IMAGES) as add_images,
        table_writer(folder / "segments.parquet", schema.SEGMENTS) as add_segments,
    ):
        for shard in _explain_shards(explainer, dataset, saved, workers):
            add_results(shard.results)
            add_images(shard.images)
            add_segments(shard.segments)
            seconds.update(shard.seconds)
    controls, out_of_budget = run_control_rounds(explainer, dataset, folder, saved, workers)
    if controls:
        schema.append_rows(folder / "results.parquet", pa.concat_tables(shard.results for shard in controls))
    for shard in controls:
        seconds.update(shard.seconds)
    return Work(dict(seconds), out_of_budget)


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
