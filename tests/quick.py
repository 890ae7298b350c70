"""`pytest --quick` runs the tests that need no MLflow store, no second Python and no deep-learning framework.

Nobody keeps a list of them: a test or a module is skipped at the moment when it reaches for one of those.
A test that makes a whole judged run takes seconds, so it is left out too, as are those of Spark.
"""

import inspect
import re
import subprocess
import sys

import mlflow
import pytest

FRAMEWORKS = {"torch", "transformers", "diffusers", "tensorflow", "keras", "pyspark", "playwright"}


def skip(need):
    pytest.skip(f"it needs {need}, so it is no quick test", allow_module_level=True)


class FrameworkGuard:
    """Python asks it first about every module that is not yet imported."""

    def find_spec(self, name, path, target=None):
        if name in FRAMEWORKS:
            skip(name)


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):
    """By now pytest-xdist has started its own processes."""
    start_process = subprocess.Popen.__init__

    def start_anything_but_python(process, args, *others, **keywords):
        if isinstance(args, list) and args[0] == sys.executable:
            skip("another Python process")
        start_process(process, args, *others, **keywords)

    patch = pytest.MonkeyPatch()
    session.config.add_cleanup(patch.undo)
    patch.setattr(sys, "meta_path", [FrameworkGuard(), *sys.meta_path])
    patch.setattr(subprocess.Popen, "__init__", start_anything_but_python)
    patch.setattr(mlflow.MlflowClient, "__init__", lambda *_, **__: skip("an MLflow store"))


def pytest_collection_modifyitems(config, items):
    kept, left_out = [], []
    for item in items:
        is_slow = item.module.__name__ == "test_spark" or re.search(r"\bjudged?\(", inspect.getsource(item.function))
        (left_out if is_slow else kept).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)
