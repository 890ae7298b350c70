"""Expose the shortcuts of image classifiers with Counterfactual Frequency (CoF) tables.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cof_mlflow.core.errors import CofError
    from cof_mlflow.core.segment import Segment
    from cof_mlflow.core.shortcut_test import ShortcutTest
    from cof_mlflow.workflows.attach import attach
    from cof_mlflow.workflows.augment import augment
    from cof_mlflow.workflows.compare import Comparison, compare
    from cof_mlflow.workflows.explain import explain
    from cof_mlflow.workflows.explanation import Explanation, load_run
    from cof_mlflow.workflows.gate import GateResult, gate
    from cof_mlflow.workflows.segment import segment
    from cof_mlflow.workflows.show import show
    from cof_mlflow.workflows.table import cof_table

__all__ = [
    "CofError",
    "Comparison",
    "Explanation",
    "GateResult",
    "Segment",
    "ShortcutTest",
    "attach",
    "augment",
    "cof_table",
    "compare",
    "explain",
    "gate",
    "load_run",
    "segment",
    "show",
]

# Importing MLflow takes seconds, which `cof --help` and a plug-in that only needs `Segment` should not pay.
_HOMES = {
    "CofError": "core.errors",
    "Segment": "core.segment",
    "ShortcutTest": "core.shortcut_test",
    "segment": "workflows.segment",
    "show": "workflows.show",
    "attach": "workflows.attach",
    "augment": "workflows.augment",
    "compare": "workflows.compare",
    "Comparison": "workflows.compare",
    "gate": "workflows.gate",
    "GateResult": "workflows.gate",
    "explain": "workflows.explain",
    "Explanation": "workflows.explanation",
    "cof_table": "workflows.table",
    "load_run": "workflows.explanation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
