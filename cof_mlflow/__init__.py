"""Expose the shortcuts of image classifiers with Counterfactual Frequency (CoF) tables.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cof_mlflow._util.errors import CofError
    from cof_mlflow.api.attach import attach
    from cof_mlflow.api.augment import augment, balancing_transform
    from cof_mlflow.api.compare import Comparison, compare
    from cof_mlflow.api.explain import explain
    from cof_mlflow.api.explanation import Explanation, load_run
    from cof_mlflow.api.gate import GateResult, gate
    from cof_mlflow.api.history import history
    from cof_mlflow.api.repair import Repair, repair
    from cof_mlflow.api.review import review
    from cof_mlflow.api.scan import scan
    from cof_mlflow.api.segment import segment
    from cof_mlflow.api.show import show
    from cof_mlflow.api.subject import subject
    from cof_mlflow.api.table import cof_table
    from cof_mlflow.config.shortcut_test import ShortcutTest
    from cof_mlflow.core.segment import Segment

__version__ = "0.2.0"

__all__ = [
    "CofError",
    "Comparison",
    "Explanation",
    "GateResult",
    "Repair",
    "Segment",
    "ShortcutTest",
    "attach",
    "augment",
    "balancing_transform",
    "cof_table",
    "compare",
    "explain",
    "gate",
    "history",
    "load_run",
    "repair",
    "review",
    "scan",
    "segment",
    "show",
    "subject",
]

# Importing MLflow takes seconds, which `cof --help` and a plug-in that only needs `Segment` should not pay.
_HOMES = {
    "CofError": "_util.errors",
    "Segment": "core.segment",
    "ShortcutTest": "config.shortcut_test",
    "scan": "api.scan",
    "repair": "api.repair",
    "Repair": "api.repair",
    "review": "api.review",
    "segment": "api.segment",
    "show": "api.show",
    "subject": "api.subject",
    "attach": "api.attach",
    "augment": "api.augment",
    "balancing_transform": "api.augment",
    "compare": "api.compare",
    "Comparison": "api.compare",
    "gate": "api.gate",
    "history": "api.history",
    "GateResult": "api.gate",
    "explain": "api.explain",
    "Explanation": "api.explanation",
    "cof_table": "api.table",
    "load_run": "api.explanation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
