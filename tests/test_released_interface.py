"""A program written against a released version keeps working. Later releases may only add to its interface."""

import inspect
from pathlib import Path

import pytest
import yaml
from scenes import PLANTED

import cof_mlflow
from cof_mlflow.cli.parser import build_program
from cof_mlflow.evaluator import known_keys

HERE = Path(__file__).parent
RELEASED = yaml.safe_load((HERE / "released/c65302c/interface.yaml").read_text())


@pytest.mark.parametrize(("function", "released"), RELEASED["functions"].items())
def test_each_function_keeps_its_arguments_and_their_defaults(function, released):
    current = [
        [parameter.name, parameter.kind.name, *[repr(parameter.default)] * (parameter.default is not parameter.empty)]
        for parameter in inspect.signature(getattr(cof_mlflow, function)).parameters.values()
    ]
    positional = [parameter for parameter in released if parameter[1] != "KEYWORD_ONLY"]
    assert current[: len(positional)] == positional and all(parameter in current for parameter in released)
    assert all(len(parameter) == 3 for parameter in current if parameter not in released), "new ones need a default"


def test_each_class_keeps_its_attributes(model, data):
    run = cof_mlflow.explain(model, data, **PLANTED, no_samples=True, no_attach=True)
    outcome = cof_mlflow.gate(run, no_shortcuts=True)
    segment = cof_mlflow.Segment("sky", [[True]])
    for instance in (run, cof_mlflow.compare(run, run), outcome, segment, run.test, cof_mlflow.CofError()):
        assert type(instance) is getattr(cof_mlflow, type(instance).__name__)
        assert all(hasattr(instance, name) for name in RELEASED["classes"][type(instance).__name__])
    name, passed, reason = check = outcome.checks[0]
    assert (name, passed, reason) == (check.name, check.passed, check.reason)
    assert not cof_mlflow.GateResult(outcome.checks).passed


@pytest.mark.parametrize(("command", "released"), RELEASED["commands"].items())
def test_each_command_keeps_its_flags(command, released):
    current = {}
    for parameter in build_program().commands[command].params:
        several = parameter.multiple or parameter.nargs == -1
        takes = "nothing" if getattr(parameter, "is_flag", False) else "several" if several else "one"
        current[parameter.opts[-1]] = takes, parameter.required, set(getattr(parameter.type, "choices", ()))
    for name, flag in released.items():
        takes, required, choices = current.pop(name)
        assert takes == flag["takes"] and required <= flag["required"] and choices >= set(flag.get("choices", ())), name
    assert not any(required for _, required, _ in current.values())


def test_the_project_keeps_its_entry_points_and_the_evaluator_its_keys():
    current = yaml.safe_load((HERE.parent / "MLproject").read_text())["entry_points"]
    for name, parameters in RELEASED["entry_points"].items():
        for key, released in parameters.items():  # A required parameter may become optional.
            assert released.items() <= current[name]["parameters"][key].items()
        assert all("default" in value for key, value in current[name]["parameters"].items() if key not in parameters)
    assert set(RELEASED["evaluator_keys"]) <= known_keys()
