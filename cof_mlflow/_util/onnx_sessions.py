"""Converts a torch module for ONNX Runtime, which is up to twice as fast on a CPU, and keeps the copy in the cache."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
from numpy.typing import NDArray

from cof_mlflow._util.devices import is_out_of_memory
from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.errors import CofError, describe, require
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow._util.versions import require_version

_OLDEST_TORCH = "2.9"  # The first whose ONNX exporter is built on torch.export by default.


def convert_module(
    module: Any, example: NDArray[Any], identity: object, name: str, *, free_axis: int | None = None
) -> bytes:
    """The ONNX graph. Raises `CofError` with the reason if the module does not convert.

    Args:
        module: A torch module of one tensor.
        example: An input. The graph takes only this shape, apart from its length along `free_axis`.
        identity: A value that changes whenever the module does.
        name: What a message calls the module.
        free_axis: The axis, if any, along which inputs may differ in length.
    """
    require_version("torch", _OLDEST_TORCH, "converting it")
    if missing := [package for package in ("onnxruntime", "onnxscript") if not find_spec(package)]:
        raise CofError(f"for that, run `pip install {' '.join(missing)}`")
    key = digest(identity, example.shape, example.dtype.name, version("torch"), version("onnxscript"))
    if failure := read_entry("engines", f"{key} failed"):
        raise CofError(failure.decode())
    if not (graph := read_entry("engines", key)):
        logger.info(f"Converting {name} for ONNX Runtime. The result is kept for later runs.")
        try:
            graph = _export(module, example, free_axis)
        except CofError as error:
            if not is_out_of_memory(error.__cause__ or error):
                write_entry("engines", f"{key} failed", str(error).encode())
            raise
        write_entry("engines", key, graph)
    return graph


def can_convert() -> bool:
    return all(map(find_spec, ("onnxruntime", "onnxscript")))


def convert_to_int8(module: Any, example: NDArray[Any], name: str) -> bytes:
    """The ONNX graph with its matrix products in int8. It is for features, and never for a model under test."""
    require_version("torch", _OLDEST_TORCH, "converting it")
    logger.info(f"Converting {name} for ONNX Runtime. The result is kept for later runs.")
    model = require("onnx", "onnx").load_from_string(_export(module, example, None))
    del model.graph.value_info[:]  # The exporter's shapes contradict those that the quantiser infers.
    with _quietly(), ScratchFolder() as folder:
        # Without `reduce_range`, the sums overflow on processors that lack VNNI.
        options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
        require("onnxruntime.quantization", None).quantize_dynamic(model, file := Path(folder, "int8.onnx"), **options)
        return file.read_bytes()


def thread_count() -> int:
    """As many as torch would use. Spark sets the variable to a task's share of the cores."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return (stated.isdecimal() and int(stated)) or joblib.cpu_count(only_physical_cores=True)


def open_session(graph: bytes, threads: int = 1) -> Any:
    """`threads` share one call. Raises `CofError` if ONNX Runtime cannot load the graph."""
    runtime = require("onnxruntime", None)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between calls, others need the cores.
    try:
        return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise CofError(f"ONNX Runtime cannot load it ({describe(error, 120)})") from error


def _export(module: Any, example: NDArray[Any], free_axis: int | None) -> bytes:
    """torch.export refuses a branch that depends on the data. The older tracer would silently keep one side of it."""
    torch = require("torch", "torch")
    shapes = None if free_axis is None else ({free_axis: torch.export.Dim.DYNAMIC},)
    with _quietly():
        inputs = (torch.from_numpy(example),)
        program = torch.onnx.export(module, inputs, dynamo=True, dynamic_shapes=shapes, verbose=False)
        return bytes(program.model_proto.SerializeToString())


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides the converters' chatter, and turns their errors into a `CofError`."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except Exception as error:
        raise CofError(f"it does not convert ({type(error).__name__})") from error
    finally:
        logging.disable(level)
