"""Combines a test with the flags that override it."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from pydantic import ValidationError

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.settings import as_list, validation_error
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.config.locations import without_folders
from cof_mlflow.config.shortcut_test import ShortcutTest


def resolve_test(test: ShortcutTest | str | PathLike[str] | None, **overrides: Any) -> ShortcutTest:
    """The test, with each key that is given in `overrides` replaced. `classifier.resize` names a nested key."""
    if not isinstance(test, ShortcutTest):
        test = ShortcutTest() if test is None else ShortcutTest.from_file(test)
    try:
        flags = ClassifierSettings.model_validate(_nested(overrides, "classifier"))
    except ValidationError as error:
        raise CofError(str(validation_error(error, "Invalid option")).replace("resize:", "size:")) from None
    given = {key: value for key, value in overrides.items() if "." not in key and as_list(value)}
    nested = {"classifier": flags.over(test.classifier), "columns": dict(test.columns) | _nested(overrides, "columns")}
    return ShortcutTest(**(dict(test) | given | nested))


def _nested(overrides: dict[str, Any], block: str) -> dict[str, Any]:
    prefix = f"{block}."
    return {
        key.removeprefix(prefix): value
        for key, value in overrides.items()
        if key.startswith(prefix) and _is_given(value)
    }


def pin_models(test: ShortcutTest) -> ShortcutTest:
    """The test with every pretrained model fixed at its current commit."""
    return _with_each_kind(test, lambda kind: kind.pinned())


def without_paths_in_names(test: ShortcutTest) -> ShortcutTest:
    """A segmenter's or an edit's name is the text that the user gave, and every table and report shows it."""

    names: dict[str, str] = {}

    def renamed(one: Any) -> Any:
        short = without_folders(one.name)
        names.setdefault(one.name, f"{short} ({len(names) + 1})" if short in names.values() else short)
        inner = {key: renamed(edit) for key in ("edit",) if (edit := getattr(one, key, None))}
        return one.model_copy(update={"name": names[one.name]} | inner)

    return ShortcutTest(**dict(_with_each_kind(test, renamed)) | {"conditions": list(map(renamed, test.conditions))})


def _with_each_kind(test: ShortcutTest, change: Callable[[Any], Any]) -> ShortcutTest:
    changed = {key: list(map(change, getattr(test, key))) for key in ("segmenters", "edits")}
    by_label = {label: list(map(change, kinds)) for label, kinds in test.edits_by_label.items()}
    return test.model_copy(update=changed | {"edits_by_label": by_label})


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, tuple) and not value)
