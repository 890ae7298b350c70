import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import mlflow
import pytest
import yaml
from scenes import flips, log_sklearn, planted_flips, write_scenes

import cof_mlflow
from cof_mlflow import load_run
from cof_mlflow.cli.mlproject import from_project, project_file
from cof_mlflow.cli.parser import build_program

ROOT = Path(__file__).parents[1]


def test_conda_yaml_is_in_step_with_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = [line for name in ("torch", "transformers", "diffusion", "tensorflow", "spark") for line in extras[name]]
    wanted += [line for line in extras["dev"] if line.startswith("onnx")]
    assert not any("onnxruntime" in line for name in extras.keys() - {"dev"} for line in extras[name])
    listed = yaml.safe_load((ROOT / "conda.yaml").read_text())["dependencies"][-1]["pip"]
    assert sorted(listed) == sorted(line for line in project["dependencies"] + wanted if "cof-mlflow" not in line)
    assert not (ROOT / "uv.lock").exists()


def test_each_entry_point_passes_on_every_flag_of_its_command():
    assert (ROOT / "MLproject").read_text() == project_file(), "run `make MLproject`"
    commands = build_program().commands
    for name, entry in yaml.safe_load((ROOT / "MLproject").read_text())["entry_points"].items():
        flags = {parameter.name for parameter in commands["explain" if name == "main" else name].params}
        assert set(entry["parameters"]) == flags | {"workdir"} == set(re.findall(r"{(\w+)}", entry["command"]))


def test_project_parameters_become_flags(tmp_path):
    given = [
        "--edit",
        '["blur", "fill:1,2,3"]',
        "--test",
        "",
        "--no_attach",
        "True",
        "--json",
        "false",
        "--expect",
        "-x",
    ]
    expected = ["explain", "--edit=blur", "--edit=fill:1,2,3", "--no-attach", "--expect=-x"]
    assert from_project(["--workdir", str(tmp_path), "explain", *given]) == expected


def test_mlflow_run_from_another_folder_with_spaces_in_relative_paths(empty_database, tmp_path):
    shutil.copy(empty_database, tmp_path / "rel.db")
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/rel.db")
    log_sklearn("corner")
    write_scenes(tmp_path / "my photos")
    (tmp_path / "my edits.py").write_text("def blue(image, segment):\n    image[:] = (0, 0, 255)\n    return image")
    parameters = {
        "model": "models:/corner/1",
        "data": "my photos",
        "segmenter": "grid:3",
        "no_controls": "true",
        "edit": json.dumps(["python:my edits.py:blue", "blur"]),
    }
    done = subprocess.run(
        [sys.executable, "-m", "mlflow", "run", ROOT, "--env-manager", "local"]
        + [f"-P{key}={value}" for key, value in parameters.items()],
        env=os.environ
        | {
            "MLFLOW_TRACKING_URI": "sqlite:///rel.db",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    explanation = load_run("models:/corner/1")
    assert flips(explanation) == planted_flips()
    assert mlflow.get_run(explanation.run_id).data.tags["mlflow.project.entryPoint"] == "main"
    assert mlflow.get_run(explanation.run_id).info.run_name == "corner v1 · default"


def test_the_public_api_is_lazy():
    code = "import sys, cof_mlflow.cli; from cof_mlflow import Segment; print({'mlflow', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
    assert all(getattr(cof_mlflow, name).__doc__ for name in cof_mlflow.__all__)
    assert {module.name for module in pkgutil.iter_modules(cof_mlflow.__path__)}.isdisjoint(cof_mlflow.__all__)
    with pytest.raises(AttributeError):
        _ = cof_mlflow.missing
