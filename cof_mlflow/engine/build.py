"""Builds a test's segmenters and edits, for a new run or again for a finished one."""

from collections.abc import Callable, Collection, Iterable
from operator import methodcaller
from typing import NamedTuple

from cof_mlflow._util.errors import CofError
from cof_mlflow.config.shortcut_test import ShortcutTest, edit_kinds
from cof_mlflow.edits import EditKind
from cof_mlflow.engine.cache import cached_edit, cached_segmenter
from cof_mlflow.engine.editor import Editor
from cof_mlflow.engine.segmentation import Segmentation
from cof_mlflow.kinds.base import Kind


class Pipeline(NamedTuple):
    segmentation: Segmentation
    editor: Editor


def build_pipeline(test: ShortcutTest) -> Pipeline:
    """The test's segmenters and edits, with the disk cache in front of the slow ones."""
    return Pipeline(Segmentation(test, cached_segmenter), Editor(test, cached_edit))


def rebuild_editor(
    test: ShortcutTest,
    names: Collection[str],
    lost_functions: Collection[str],
    identity: Callable[[Kind], object] = methodcaller("identity"),
) -> Editor:
    """An editor with only these edits of a finished run, so that the other edits' files are not needed."""
    refuse_lost_functions((kind for name, kind in edit_kinds(test).items() if name in names), lost_functions)

    def used(kinds: list[EditKind]) -> list[EditKind]:
        return [kind for kind in kinds if kind.name in names]

    by_label = {label: used(kinds) for label, kinds in test.edits_by_label.items()}
    try:
        trimmed = test.model_copy(update={"edits": used(test.edits), "edits_by_label": by_label})
        return Editor(trimmed, cached_edit, identity)
    except FileNotFoundError as error:
        raise CofError(f"The run's edits need {error.filename}, which is not on this machine.") from error


def refuse_lost_functions(kinds: Iterable[Kind], lost_functions: Collection[str]) -> None:
    """Raise `CofError` if one of `kinds` was a function in the memory of the process that made the run.

    The stored test names the file that defined the function, but loading that file could run a whole script again.
    """
    for kind in kinds:
        if kind.name in lost_functions:
            raise CofError(
                f"{kind.name} was a function in memory. Pass the Explanation that `explain` returned, "
                "or make the run with python:FILE.py:FUNCTION."
            )
