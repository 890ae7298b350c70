"""Builds a finished run's segmenters and edits again."""

from collections.abc import Collection, Iterable, Sequence

from cof_mlflow.core.edit_kinds import EditKind
from cof_mlflow.core.errors import CofError
from cof_mlflow.core.options import as_list
from cof_mlflow.core.segmenter_kinds import SegmenterKind
from cof_mlflow.core.shortcut_test import ShortcutTest, edit_kinds
from cof_mlflow.edits.editor import Editor
from cof_mlflow.execution.cache import Cache
from cof_mlflow.workflows.explanation import Explanation
from cof_mlflow.workflows.settings import KindLike


def editor_of(run: Explanation, names: Collection[str]) -> Editor:
    """With these edits only, so that the files of the others need not be here."""
    test = run.test
    _refuse_functions(run, (kind for name, kind in edit_kinds(test).items() if name in names))

    def used(kinds: list[EditKind]) -> list[EditKind]:
        return [kind for kind in kinds if kind.name in names]

    by_label = {label: used(kinds) for label, kinds in test.edits_by_label.items()}
    try:
        return Editor(test.model_copy(update={"edits": used(test.edits), "edits_by_label": by_label}), Cache().edit)
    except FileNotFoundError as error:
        raise CofError(f"The run's edits need {error.filename}, which is not on this machine.") from error


def segmenters_of(run: Explanation, instead: KindLike | Sequence[KindLike]) -> ShortcutTest:
    """The run's test, ready to segment with."""
    if as_list(instead):
        return run.test.model_copy(update={"segmenters": ShortcutTest(segmenters=instead).segmenters})
    _refuse_functions(run, run.test.segmenters)
    return run.test


def _refuse_functions(run: Explanation, kinds: Iterable[SegmenterKind | EditKind]) -> None:
    """The stored test names the file that defined a function, and loading that could run a whole script again."""
    for kind in kinds:
        if run._own_test is None and kind.name in run._run.summary.in_memory:
            raise CofError(
                f"{kind.name} was a function in memory. Pass the Explanation that `explain` returned, "
                "or make the run with python:FILE.py:FUNCTION."
            )
