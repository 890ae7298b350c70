"""The edits, by kind."""

from importlib import import_module

from cof_mlflow.core.edit_kinds import EditKind
from cof_mlflow.core.segment import Edit

_SHARED_MODULES = {"fill": "colour", "hue": "colour", "grey": "colour"}


def build_edit(kind: EditKind) -> Edit:
    """Each kind has a function with its name, by default in the module here with its name."""
    return getattr(import_module(f"{__name__}.{_SHARED_MODULES.get(kind.kind, kind.kind)}"), kind.kind)(kind)
