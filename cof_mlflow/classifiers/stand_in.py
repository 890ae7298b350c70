"""Lets a converted model in the cache stand in for its original, which takes seconds to load with its libraries.

The original is then loaded only for a near tie, or for a picture of a shape that the copy does not take.
"""

import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.onnx_sessions import cached_graph
from cof_mlflow.classifiers.engine import Conversion, OnnxEngine
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.processor_copy import ProcessorCopy

_SECTION = "models"
_METHOD_VERSION = 2  # Raise it when a change to the loaders or to the checks outdates the records.
_LIBRARIES = ("cof-mlflow", "torch", "torchvision", "transformers", "timm", "pillow", "onnxruntime", "mlflow")
_PLAIN_FIELDS = (
    "flavour",
    "dtype",
    "layout",
    "interpolation",
    "batch_size",
    "fixed_batch",
    "classes",
    "processor_name",
    "outputs",
    "multi_label",
)


@dataclass(frozen=True)
class _Record:
    fields: dict[str, Any]  # Of the `LoadedModel`.
    shape: tuple[int | None, ...] | None
    has_processor: bool
    processor_copy: ProcessorCopy | None
    conversion: Conversion


_AS_JSON = TypeAdapter(_Record)


def remember(identity: object, model: LoadedModel, conversion: Conversion) -> None:
    """Keep what a later run needs to know of a model whose copy has passed its checks.

    A pickled model is not kept, because it imports code that may change while its files do not.
    """
    if model.is_self_contained:
        fields = {name: getattr(model, name) for name in _PLAIN_FIELDS}
        record = _Record(fields, model.shape, model.processor is not None, model.processor_copy, conversion)
        write_entry(_SECTION, _key(identity), _AS_JSON.dump_json(record))


def recall(identity: object, load_original: Callable[[], LoadedModel]) -> tuple[LoadedModel, OnnxEngine] | None:
    """A model that calls `load_original` when it is first used, and its engine. None if either is not in the cache."""
    try:
        record = _AS_JSON.validate_json(read_entry(_SECTION, _key(identity)) or b"")
    except ValidationError:
        return None
    if not (graph := cached_graph(record.conversion.graph_key)):
        return None

    @cache
    def original() -> Any:
        with using_device("cpu"):  # The copy was checked against the original on the CPU.
            return load_original()

    model = LoadedModel(
        lambda batch: original().forward(batch),
        processor=(lambda *given: original().processor(*given)) if record.has_processor else None,
        processor_copy=record.processor_copy,
        shape=record.shape,
        **record.fields,
    )
    return model, OnnxEngine(graph, record.conversion)


def _key(identity: object) -> str:
    versions = {}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return digest(identity, _METHOD_VERSION, versions, platform.machine())
