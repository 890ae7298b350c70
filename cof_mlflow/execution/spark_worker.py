"""What runs in Spark's Python workers. Nothing here talks to an MLflow server."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cof_mlflow.classifiers.probes import differ
from cof_mlflow.core.device import using_device
from cof_mlflow.core.errors import CofError, describe
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.shortcut_test import ShortcutTest
from cof_mlflow.datasets.dataset import Item
from cof_mlflow.edits.editor import Editor
from cof_mlflow.execution.blueprint import Blueprint
from cof_mlflow.execution.cache import Cache
from cof_mlflow.execution.saved import pack
from cof_mlflow.execution.tasks import Task
from cof_mlflow.scap.explainer import Explainer
from cof_mlflow.segmenters.pipeline import Segmentation


@dataclass(frozen=True)
class Order:
    blueprint: Blueprint  # A model's path is its name among Spark's files.
    test: ShortcutTest
    true_ids: dict[str, int]
    probe_answers: list[Prediction]  # The driver's.
    device: str


_loaded: dict[str, tuple[Order, Explainer]] = {}  # The job that this process has loaded.


def work(job: str, broadcast: Any, task: Task) -> bytes | str:
    """The packed shard, or the message of an error that another try would not mend."""
    try:
        if job not in _loaded:
            _loaded.clear()
            order = _on_own_gpu(pickle.loads(broadcast.value))
            _loaded[job] = order, _load(order)
        order, explainer = _loaded[job]
        _check_shared(task.items)
        with using_device(order.device):
            return pack(task.run(explainer, lambda *_: None))
    except (CofError, FileNotFoundError, ModuleNotFoundError) as error:
        return describe(error)


def _on_own_gpu(order: Order) -> Order:
    from pyspark import TaskContext

    gpu = TaskContext.get().resources().get("gpu")
    return replace(order, device=f"cuda:{gpu.addresses[0]}") if gpu and order.device in ("auto", "cuda") else order


def _load(order: Order) -> Explainer:
    from pyspark import SparkFiles

    blueprint, cache = order.blueprint, Cache()
    if isinstance(blueprint.model, Path):
        blueprint = replace(blueprint, model=Path(SparkFiles.get(blueprint.model.name), "model").resolve())
    _check_shared(blueprint.examples)
    with using_device(order.device):
        classifier = blueprint.load()
    if differ(classifier.probe_answers, order.probe_answers):
        raise CofError("The model gives other answers than on the driver. Give both the same libraries and code.")
    parts = Segmentation(order.test, cache.segmenter), Editor(order.test, cache.edit)
    return Explainer(order.test, classifier, *parts, order.true_ids)


def _check_shared(items: Iterable[Item]) -> None:
    """Or a file that only the driver has would be skipped as unreadable. Each item came with the driver's hash."""
    for item in items:
        if isinstance(item.source, Path) and replace(item).content_hash != item.content_hash:
            raise CofError(
                f"{item.source} is missing, or differs from the driver's. "
                "Put the data on shared storage; for data that is downloaded or held as bytes, also TMPDIR."
            )
