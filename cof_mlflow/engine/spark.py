"""Runs tasks on Spark. The driver sends this package and the model; the images must be on S3 or a shared disk."""

import math
import os
import re
import shutil
import sys
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from cof_mlflow._util.devices import wanted_device
from cof_mlflow._util.errors import CofError, describe, require
from cof_mlflow._util.redaction import redact
from cof_mlflow.classifiers.loading import ClassifierSpec
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.datasets.s3 import S3Object
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.shard import Shard, unpack
from cof_mlflow.engine.spark_worker import SparkJobSpec, hash_images, work
from cof_mlflow.engine.tasks import Advance, Task

_MAX_JOBS, _MOST_HASHES_IN_TASK = 512, 2000


@contextmanager
def spark_context(spark: Any) -> Iterator[Any]:
    """A SparkContext whose workers have this package, for one run."""
    with _connect(spark) as context:
        name, package = f"cof-{uuid.uuid4().hex}", Path(__file__).parents[1]
        code = _folder_to_serve(context) / f"{name}-code"
        context.addPyFile(shutil.make_archive(str(code), "zip", package.parent, package.name))
        # Spark reuses Python workers that have the same environment, so this variable gives each run its own. Two
        # models in one process would share any modules that have the same name.
        context.environment["COF_JOB"] = name
        try:
            yield context
        finally:
            context.environment.pop("COF_JOB", None)


def _folder_to_serve(context: Any) -> Path:
    """Spark serves its files to every executor that joins until the session ends, so they must last that long."""
    return Path(tempfile.mkdtemp(prefix="cof-", dir=context._temp_dir))


@contextmanager
def _connect(spark: Any) -> Iterator[Any]:
    """The SparkContext of a master's address or a SparkSession. Only a session that was started here is stopped."""
    session_class = require("pyspark.sql", "spark").SparkSession
    if not isinstance(spark, str):
        if not isinstance(spark, session_class):
            raise CofError("`spark` must be a master such as local[2], or a classic SparkSession; not Spark Connect.")
        yield spark.sparkContext
        return
    # Spark tracks the active session for each thread only, so this looks for the process's context.
    if active := require("pyspark", "spark").SparkContext._active_spark_context:
        if active.master != spark:
            raise CofError(f"This process already runs Spark on {active.master}. Pass its session as `spark`.")
        yield active
        return
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise CofError("Spark needs Java 17 or later, and there is none on the path. Install it, or set JAVA_HOME.")
    os.environ.setdefault("SPARK_HOME", require("pyspark", "spark").__path__[0])  # `local-cluster` needs it.
    try:
        builder = session_class.builder.master(spark).appName("cof explain")
        new_session = builder.config("spark.ui.showConsoleProgress", False).getOrCreate()
    except Exception as error:
        raise CofError(f"Cannot start Spark on '{spark}': {describe(error, 300)}") from error
    if spark.startswith("local") and "PYSPARK_PYTHON" not in os.environ:  # Other machines may lack this path.
        new_session.sparkContext.pythonExec = sys.executable
    try:
        yield new_session.sparkContext
    finally:
        new_session.stop()


class SparkWorkers:
    """Runs each task as its own Spark job, so that it is saved when it is done and a slow one delays no other."""

    def __init__(self, context: Any, classifier_spec: ClassifierSpec, explainer: Explainer) -> None:
        self._context, self._name = context, f"cof-{uuid.uuid4().hex}"
        self._device = wanted_device()
        if isinstance(classifier_spec.model, Path):
            with tarfile.open(_folder_to_serve(context) / f"{self._name}.tar", "w", dereference=True) as archive:
                archive.add(classifier_spec.model, "model")  # Hadoop refuses an entry called `./`.
            context.addArchive(archive.name)
            classifier_spec = replace(classifier_spec, model=Path(f"{self._name}.tar"))
        job_spec = SparkJobSpec(classifier_spec, explainer.test, explainer.true_ids, explainer.classifier.trial_answers)
        try:
            self._job_spec = context.broadcast(require("pyspark.cloudpickle", "spark").dumps(job_spec))
        except Exception as error:
            raise CofError(f"A function of this run cannot be sent to Spark ({describe(error)}).") from error
        self._threads = ThreadPoolExecutor(_MAX_JOBS)

    @property
    def concurrency(self) -> int:
        """Twice the cluster's current number of cores. The surplus lets dynamic allocation grow the cluster."""
        return min(_MAX_JOBS, 2 * self._context.defaultParallelism)

    def start(self, task: Task, advance: Advance) -> Callable[[], Shard]:
        return self._threads.submit(self._run, task, advance).result

    def _run(self, task: Task, advance: Advance) -> Shard:
        self._context.setJobGroup(self._name, f"cof: {type(task).__name__.lower()} {len(task)}", interruptOnCancel=True)
        (answer,) = _map(self._context, partial(work, self._name, self._job_spec, self._device), [task])
        advance(len(task))
        return unpack(answer)

    def close(self) -> None:
        self._context.cancelJobGroup(self._name)
        self._threads.shutdown(wait=False, cancel_futures=True)


def hash_on_workers(context: Any, dataset: Dataset, examples: list[DatasetImage]) -> None:
    """Have the workers read the images for their hashes, so that they do not all pass through the driver.

    The driver reads only the `examples` and the files that a worker could not read. Each task compares its files with
    these hashes, and so a worker that does not see the driver's data is an error.
    """
    for item in examples:
        item.set_hash(item.content_hash)
    dataset.hash_images(partial(_hashes_from_workers, context), str | S3Object)
    for item in dataset.items:
        if item.content_hash is None:
            item.set_hash(item.current_hash())


def _hashes_from_workers(context: Any, items: list[DatasetImage]) -> list[str | None]:
    size = min(_MOST_HASHES_IN_TASK, math.ceil(len(items) / context.defaultParallelism))
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    return list(chain.from_iterable(_map(context, hash_images, batches)))


def _map(context: Any, function: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """Call `function` on each value in a Spark task of its own. An answer that is text is an error's message."""
    try:
        answers = context.parallelize(values, len(values)).map(function).collect()
    except Exception as error:
        raise CofError(f"Spark gave up on a shard: {_cause(error)}") from error
    if message := next((answer for answer in answers if isinstance(answer, str)), None):
        raise CofError(f"On a Spark worker: {message}")
    return answers


def _cause(error: Exception) -> str:
    """The last line of the worker's Python traceback, if the Java error holds one."""
    if missing := re.search(r'Cannot run program "([^"]+)"', str(error)):
        return f"A worker cannot start {missing[1]}. Set PYSPARK_PYTHON to the path of the workers' Python."
    lines = re.findall(r"^\w*(?:Error|Exception): .*", str(error), re.MULTILINE)
    if lines and lines[0].startswith(("ModuleNotFoundError", "ImportError")):
        return (
            f"{lines[0]}. Install this package's dependencies and the model's on every worker, "
            "in the Python that PYSPARK_PYTHON names."
        )
    return redact(lines[0]) if lines else describe(error, 700)
