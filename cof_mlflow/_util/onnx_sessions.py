"""Converts a torch module for ONNX Runtime, which is up to twice as fast on a CPU, and keeps the copy in the cache."""

import io
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from numpy.typing import NDArray

from cof_mlflow._util.devices import is_out_of_memory
from cof_mlflow._util.disk_cache import read_entry, write_entry
from cof_mlflow._util.errors import CofError, describe, require
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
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
        graph = _convert(module, example, free_axis, key)
    return graph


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


def _convert(module: Any, example: NDArray[Any], free_axis: int | None, key: str) -> bytes:
    """Exports the module to ONNX, and caches the graph or the reason why that failed.

    It uses torch.export, which refuses a branch that depends on the data. The older tracer would silently keep only one
    side of the branch.
    """
    torch = require("torch", "torch")
    shapes = None if free_axis is None else ({free_axis: torch.export.Dim.DYNAMIC},)
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            inputs = (torch.from_numpy(example),)
            program = torch.onnx.export(module, inputs, dynamo=True, dynamic_shapes=shapes, verbose=False)
            graph = program.model_proto.SerializeToString()
    except Exception as error:
        reason = f"it does not convert ({type(error).__name__})"
        if not is_out_of_memory(error):
            write_entry("engines", f"{key} failed", reason.encode())
        raise CofError(reason) from error
    finally:
        logging.disable(level)
    write_entry("engines", key, graph)
    return graph
