"""Turns the command line that `mlflow run` builds from MLproject into an ordinary one."""

import json
import os
from collections.abc import Sequence

from cof_mlflow.core.errors import CofError
from cof_mlflow.tracking import PROJECT_RUN_VARIABLE

_SWITCHES = {
    "--no-attach",
    "--no-controls",
    "--no-samples",
    "--no-shortcuts",
    "--copy-metrics",
    "--json",
    "--traceback",
}
_POSITIONAL = {("compare", "--baseline"), ("compare", "--candidate"), ("gate", "--candidate")}
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def from_project(arguments: Sequence[str]) -> list[str]:
    """`--workdir DIR COMMAND --KEY VALUE…`, where a value is empty if unset, and a JSON list if there are several.

    Moves into DIR, so that every relative path, a relative tracking URI too, means what it meant to the caller.
    """
    if len(arguments) < 3 or len(arguments) % 2 == 0:
        raise CofError("--workdir is for MLproject's entry points, and takes: --workdir DIR COMMAND [--KEY VALUE]...")
    _, workdir, command, *pairs = arguments
    os.chdir(workdir)
    if run_id := os.environ.pop("MLFLOW_RUN_ID", None):
        os.environ[PROJECT_RUN_VARIABLE] = run_id

    translated = [command]
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        flag = key.replace("_", "-")
        if value == "":
            continue
        if flag in _SWITCHES:
            if value.lower() not in _TRUTH:
                raise CofError(f"The parameter {key.lstrip('-')} must be true or false, not '{value}'.")
            translated += [flag] * _TRUTH[value.lower()]
        elif (command, flag) in _POSITIONAL:
            translated += _values(key, value)
        elif flag == "--classes" and value.startswith("["):
            translated.append(f"{flag}={value}")
        else:
            translated += [f"{flag}={one}" for one in _values(key, value)]
    return translated


def _values(key: str, value: str) -> list[str]:
    if not (value.startswith("[") and value.endswith("]")):
        return [value]
    try:
        return [str(one) for one in json.loads(value)]
    except ValueError:
        raise CofError(
            f'The parameter {key.lstrip("-")} is not a JSON list: {value}. Write it as ["a", "b"].'
        ) from None
