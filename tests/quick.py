"""`pytest --quick` runs the tests that need no MLflow store, no second Python and no deep-learning framework.

Nobody keeps a list of them: a test or a module is skipped at the moment when it reaches for one of those.
Judging a run takes a second or two, so the modules that use `rule_models.judged` keep only each test's first case, and
none of their property tests.
"""

import subprocess
import sys

import mlflow
import pytest
from hypothesis import is_hypothesis_test

FRAMEWORKS = {"torch", "transformers", "diffusers", "tensorflow", "keras", "pyspark", "playwright"}


def skip(need):
    pytest.skip(f"it needs {need}, so it is no quick test", allow_module_level=True)


class FrameworkGuard:
    """Python asks it first about every module that is not yet imported."""

    def find_spec(self, name, path, target=None):
        if name in FRAMEWORKS:
            skip(name)


def pytest_configure(config):
    start_process = subprocess.Popen.__init__

    def start_anything_but_python(process, args, *others, **keywords):
        if isinstance(args, list) and args[0] == sys.executable:
            skip("another Python process")
        start_process(process, args, *others, **keywords)

    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr(sys, "meta_path", [FrameworkGuard(), *sys.meta_path])
    patch.setattr(subprocess.Popen, "__init__", start_anything_but_python)
    patch.setattr(mlflow.MlflowClient, "__init__", lambda *_, **__: skip("an MLflow store"))


def pytest_collection_modifyitems(config, items):
    kept, left_out, seen = [], [], set()
    for item in items:
        is_repeated = item.function in seen or is_hypothesis_test(item.function)
        (left_out if is_repeated and hasattr(item.module, "judged") else kept).append(item)
        seen.add(item.function)
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)
