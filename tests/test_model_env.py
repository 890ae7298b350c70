"""Models that run in the environment that they were logged with."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from mlflow.utils.environment import Environment
from scenes import PLANTED, PLANTED_FLAGS, flips, log_sklearn, planted_flips
from untracked import untracked_run

from cof_mlflow import CofError, explain, load_run

MODEL = """
import os
import mlflow, numpy

class Corner(mlflow.pyfunc.PythonModel):
    def predict(self, context, batch):
        print("This must not be taken for an answer.")
        if numpy.__version__ != {numpy!r} or not batch[:, 12, 12].any() and {dies}:
            os._exit(9)
        return {{"logits": batch[:, :8, :8, ::-2].mean(axis=(1, 2)) * 5, "features": batch.reshape(len(batch), -1)}}

mlflow.models.set_model(Corner())
"""


@pytest.fixture(autouse=True)
def our_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MLFLOW_ENV_ROOT", str(tmp_path / "environments"))


@pytest.fixture
def same_libraries(monkeypatch):
    """The worker is real, and runs with this environment's libraries, so that nothing need be installed."""
    build = "cof_mlflow.classifiers.remote.environment.build_environment"
    monkeypatch.setattr(build, lambda *_: Environment("echo An activation script may print."))


def log_pyfunc(name, requirements, numpy="1.26.4", dies=False):
    Path("corner.py").write_text(MODEL.format(numpy=numpy, dies=dies))
    settings = {"cof": {"preprocess": "unit", "resize": 24, "classes": ["blue", "red"]}}
    with mlflow.start_run():
        mlflow.pyfunc.log_model(
            name="model",
            python_model="corner.py",
            pip_requirements=requirements,
            metadata=settings,
            registered_model_name=name,
        )
    return f"models:/{name}/1"


@pytest.mark.heavy
def test_mlflow_builds_an_environment_with_mlflow_2_and_numpy_1(name, data, cof):
    if not shutil.which("uv") or sys.version_info >= (3, 13):
        pytest.skip("this needs uv, and a Python that NumPy 1 supports")
    model = log_pyfunc(name, ["mlflow-skinny==2.22.1", "numpy==1.26.4", "pandas==2.1.4", "setuptools<80"])
    status, _, err = cof(
        "explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--no-controls", "--model-env", "uv"
    )
    if "Failed to fetch" in err:
        pytest.skip("no package index can be reached")
    assert status == 0 and "was logged with" not in err, err
    assert flips(load_run(model)) == planted_flips() and load_run(model).metrics["cof_accuracy"] == 1


def test_the_rows_are_those_of_this_process(same_libraries, model, data):
    here, there = (untracked_run(model, data, **PLANTED, model_env=where) for where in ("local", "uv"))
    pd.testing.assert_frame_equal(here.results, there.results)


@pytest.mark.heavy
def test_a_worker_that_dies_and_an_environment_that_cannot_be_built_are_named(name, data, request):
    import numpy

    model = log_pyfunc(name, ["./no-such-package"], numpy.__version__, dies=True)
    with pytest.raises(CofError, match=r"cannot build the environment.*needs the program `uv`"):
        explain(model, data, **PLANTED, model_env="uv")
    request.getfixturevalue("same_libraries")
    with pytest.raises(CofError, match="ended with status 9"):
        explain(model, data, **PLANTED, model_env="uv")


def test_other_versions_than_the_logged_ones_give_a_warning(data):
    folder = Path(mlflow.artifacts.download_artifacts(log_sklearn().model_uri, dst_path="model"))
    assert explain(folder, data, **PLANTED, no_controls=True).warnings == []
    (folder / "requirements.txt").write_text("mlflow==2.0\nscikit-learn==1.0.2\nnumpy>=1\n-e ./mine\n")
    (warning,) = explain(folder, data, **PLANTED, no_controls=True).warnings
    assert warning.startswith("The model was logged with scikit-learn==1.0.2 (here 1.") and "--model-env" in warning


def test_the_worker_imports_only_what_python_3_9_and_mlflow_have():
    code = "import sys, cof_mlflow.classifiers.remote.worker; print(*(one.__file__ for name, one in sys.modules.items()"
    listed = subprocess.run([sys.executable, "-c", f"{code} if 'cof_mlflow' in name))"], capture_output=True, text=True)
    files = [file for file in listed.stdout.split() if "editable" not in file]
    assert len(files) > 10
    for file in files:
        nodes = list(ast.walk(ast.parse(Path(file).read_text(), feature_version=(3, 9))))
        imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        imported |= {one.name for node in nodes if isinstance(node, ast.Import) for one in node.names}
        others = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
        assert others <= {"cof_mlflow", "mlflow", "numpy", "packaging", "pandas", "torch", "PIL"}, file
        assert "__future__" in imported or not any(isinstance(node, ast.BitOr) for node in nodes), file
