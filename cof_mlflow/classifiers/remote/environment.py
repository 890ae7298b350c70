"""Runs a model in the environment that it was logged with. MLflow builds that once, and keeps it."""

import os
import pickle
import shutil
import subprocess
import threading
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.models import Model

from cof_mlflow._util.devices import wanted_device
from cof_mlflow._util.errors import CofError
from cof_mlflow._util.log import logger
from cof_mlflow._util.redaction import redact
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.remote.channel import READY, receive, send

_PROGRAMS = {"uv": "uv", "virtualenv": "pyenv", "conda": "conda"}  # What MLflow needs for each.


def load_in_environment(folder: Path, uri: str, manager: str) -> LoadedModel:
    worker = _Worker(build_environment(folder, uri, manager))
    loaded = worker.call("load", str(folder.resolve()), uri, wanted_device())
    functions = {name: partial(worker.call, name) for name in loaded["functions"]}
    return replace(LoadedModel(**loaded["fields"] | functions), place=f"its own {manager} environment")


def build_environment(folder: Path, uri: str, manager: str) -> Any:
    from mlflow.pyfunc.backend import PyFuncBackend

    logger.info(f"Preparing the model's environment with {manager}. The first time, that takes minutes.")
    config = Model.load(folder).flavors.get("python_function", {"env": "conda.yaml"})
    try:
        return PyFuncBackend(config, env_manager=manager).prepare_env(str(folder), capture_output=True)
    except Exception as error:  # MLflow raises several types, and an installer gives its reason last.
        reason = " ".join(redact(str(error)).split())[-700:]
        raise CofError(
            f"MLflow cannot build the environment of {uri} with {manager}, for which it needs the program "
            f"`{_PROGRAMS[manager]}` and the model's requirements.txt: {reason}"
        ) from error


class _Worker:
    """The process ends when this object does, or when this process dies, since either closes its input."""

    def __init__(self, environment: Any) -> None:
        # This package may lie among our own libraries, which the worker must not see. So it gets a copy.
        package, self._code = Path(__file__).parents[2], ScratchFolder()
        shutil.copytree(package, Path(self._code.name, package.name), ignore=shutil.ignore_patterns("__pycache__"))
        path = os.pathsep.join(filter(None, [self._code.name, os.environ.get("PYTHONPATH")]))
        self._process = environment.execute(
            "python -m cof_mlflow.classifiers.remote.worker",
            command_env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            synchronous=False,
        )
        self._requests, self._answers = self._process.stdin.buffer, self._process.stdout.buffer
        self._lock = threading.Lock()
        weakref.finalize(self, _stop, self._process)
        if READY not in self._answers:
            raise self._died()

    def call(self, name: str, *arguments: Any) -> Any:
        try:
            with self._lock:
                send(self._requests, (name, arguments))
                outcome, value = receive(self._answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._died() from None
        if outcome != "result":
            raise (CofError if outcome == "refusal" else RuntimeError)(value)
        return value

    def _died(self) -> CofError:
        return CofError(
            f"The process in the model's environment ended with status {self._process.wait()}. Its own messages are "
            "above. It needs Python 3.9 or later, and may have run out of memory."
        )


def _stop(process: subprocess.Popen[str]) -> None:
    for stream in (process.stdin, process.stdout):
        with suppress(OSError):
            assert stream is not None
            stream.close()
    try:
        process.wait(3)
    except subprocess.TimeoutExpired:
        process.kill()
