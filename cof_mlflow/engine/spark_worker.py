"""The code that runs in Spark's Python workers. Nothing here talks to an MLflow server."""

import gc
import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, describe
from cof_mlflow.classifiers.loading import ClassifierSpec
from cof_mlflow.classifiers.trial import predictions_differ
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.datasets.dataset import DatasetImage, read_hashes
from cof_mlflow.engine.build import build_pipeline
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.shard import pack
from cof_mlflow.engine.tasks import Task


@dataclass(frozen=True)
class SparkJobSpec:
    classifier_spec: ClassifierSpec  # If the model is a path, that is its name among Spark's files.
    test: ShortcutTest
    true_ids: dict[str, int]
    trial_answers: list[Prediction]  # The driver's predictions on the probe images, which a worker must reproduce.


_loaded: dict[tuple[str, str], Explainer] = {}  # What this process has loaded, by its job and its device.


def work(job: str, broadcast: Any, device: str, task: Task) -> bytes | str:
    """Run one task. Returns the packed shard, or the message of an error that a retry would not fix."""
    try:
        device = _with_assigned_gpu(device)
        with using_device(device):
            if (job, device) not in _loaded:  # Spark may give a reused process's next task another GPU.
                _unload()
                _loaded[job, device] = _load(pickle.loads(broadcast.value))
            _check_same_files(task.items)
            return pack(task.run(_loaded[job, device], lambda *_: None))
    except (CofError, FileNotFoundError, ModuleNotFoundError) as error:
        return describe(error)


def hash_images(items: list[DatasetImage]) -> list[str | None] | str:
    """Each image's hash, or the message of an error."""
    try:
        return read_hashes(items)
    except CofError as error:
        return describe(error)


def _with_assigned_gpu(device: str) -> str:
    from pyspark import TaskContext

    gpu = TaskContext.get().resources().get("gpu")
    return f"{device}:{gpu.addresses[0]}" if gpu and device in ("auto", "cuda") else device


def _unload() -> None:
    """Give back the memory on the last GPU, which another task may now have."""
    if _loaded:
        _loaded.clear()
        gc.collect()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _load(job_spec: SparkJobSpec) -> Explainer:
    from pyspark import SparkFiles

    classifier_spec = job_spec.classifier_spec
    if isinstance(classifier_spec.model, Path):
        classifier_spec = replace(
            classifier_spec, model=Path(SparkFiles.get(classifier_spec.model.name), "model").resolve()
        )
    _check_same_files(classifier_spec.examples)
    classifier = classifier_spec.load()
    if predictions_differ(classifier.trial_answers, job_spec.trial_answers):
        raise CofError("The model gives other answers than on the driver. Give both the same libraries and code.")
    return Explainer(job_spec.test, classifier, build_pipeline(job_spec.test), job_spec.true_ids)


def _check_same_files(items: Iterable[DatasetImage]) -> None:
    """Check that this worker sees the same image files as the driver, whose hash came with each item.

    Without this check, a file that only the driver has would be skipped as unreadable.
    """
    for item in items:
        if item.file and item.current_hash() != item.content_hash:
            raise CofError(
                f"{item.source} is missing, or differs from the driver's. "
                "Put the data on shared storage; for data that is downloaded or held as bytes, also TMPDIR."
            )
