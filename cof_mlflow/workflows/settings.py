"""Combines a test with the flags that override it."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, TypeAlias

from pydantic import ValidationError

from cof_mlflow.core.classifier_options import ClassifierOptions
from cof_mlflow.core.errors import CofError
from cof_mlflow.core.options import as_list, explain_invalid
from cof_mlflow.core.shortcut_test import ShortcutTest

KindLike: TypeAlias = str | Mapping[str, Any] | Callable[..., Any]


def resolve_test(
    test: ShortcutTest | str | PathLike[str] | None,
    *,
    preprocess: str | None = None,
    size: Any = None,
    classes: Any = None,
    **overrides: Any,
) -> ShortcutTest:
    """`overrides` are keys of the test. Each that is given replaces the test's whole value."""
    if not isinstance(test, ShortcutTest):
        test = ShortcutTest() if test is None else ShortcutTest.from_file(test)
    try:
        flags = ClassifierOptions.model_validate({"preprocess": preprocess, "resize": size, "classes": classes})
    except ValidationError as error:
        raise CofError(str(explain_invalid(error, "Invalid option")).replace("resize:", "size:")) from None
    given = {key: value for key, value in overrides.items() if as_list(value)}
    return ShortcutTest(**(dict(test) | given | {"classifier": flags.over(test.classifier)}))


def pin_models(test: ShortcutTest) -> ShortcutTest:
    pinned = {key: [kind.pinned() for kind in getattr(test, key)] for key in ("segmenters", "edits")}
    by_label = {label: [kind.pinned() for kind in kinds] for label, kinds in test.edits_by_label.items()}
    return test.model_copy(update=pinned | {"edits_by_label": by_label})
