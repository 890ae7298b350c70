"""A finished run's CoF tables."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from cof_mlflow.core.errors import CofError, check_positive
from cof_mlflow.core.notices import logger
from cof_mlflow.core.options import as_list
from cof_mlflow.core.shortcut_test import searches_further
from cof_mlflow.tables.cof import count_table, rank
from cof_mlflow.tables.selection import Selection
from cof_mlflow.tables.sets import set_table
from cof_mlflow.tables.verdicts import with_verdicts
from cof_mlflow.workflows.explanation import Explanation, load_run


def cof_table(
    run: str | Explanation,
    *,
    name: str | None = None,
    frequency: Literal["count", "share", "of_images", "when_present"] = "when_present",
    by: str | Sequence[str] = (),
    class_: str | Sequence[str] = (),
    label: str | Sequence[str] = (),
    edit: str | Sequence[str] = (),
    only: Literal["misclassified", "corrected"] | None = None,
    min_images: int = 0,
    min_frequency: float | None = None,
    top: int | None = None,
    sets: bool = False,
) -> pd.DataFrame:
    """A run's CoF table: a row for each label, edit and `by` value, with all four frequencies and a verdict.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`.
        frequency: The one to sort by, and that `min_frequency` applies to.
        by: Any of `class` (the original prediction), `true_class` and `position`.
        class_: Count only the images predicted as these classes.
        label: Count only these labels.
        edit: Count only these edits.
        only: `misclassified` images; `corrected` also counts only their flips to the true class.
        min_images: Drop rows whose edit was made in fewer images. Like the next two, it changes no denominator.
        min_frequency: Drop rows below this count or ratio.
        top: Keep this many rows of each group.
        sets: Give the table of label sets instead, from the searches `labels` and `sets`. It takes `class_` and `top`.

    Returns:
        Ratios run from 0 to 1, and are NaN where their denominator is 0.
    """
    explanation = load_run(run, name=name)
    results, images = explanation.results, explanation.images
    classes, labels, edits = ([str(value) for value in as_list(given)] for given in (class_, label, edit))
    if sets:
        if frequency != "when_present" or by or labels or edits or only or min_images or min_frequency is not None:
            raise CofError("--sets goes only with --class and --top.")
        return _label_sets(explanation, classes, top)
    selection = Selection(classes, labels, edits, only)
    table = count_table(results, images, as_list(by), selection)
    table = with_verdicts(table, explanation._verdicts, classes[0] if len(classes) == 1 else None)
    for problem in selection.unknown_names(results, images):
        logger.warning(problem)
    ranked = rank(table, frequency, min_images=min_images, min_frequency=min_frequency, top=top)
    if ranked.empty:
        logger.info("No row passes the thresholds." if len(table) else "No edit was attempted in this selection.")
    return ranked


def _label_sets(explanation: Explanation, classes: list[str], top: int | None) -> pd.DataFrame:
    check_positive(top=top)
    if not searches_further(explanation.test):
        raise CofError("This run edited single segments only. Explain again with --search labels or --search sets.")
    for problem in Selection(classes).unknown_names(*explanation._tables):
        logger.warning(problem)
    table = set_table(*explanation._tables, classes)
    return table if top is None else table.groupby("search").head(top).reset_index(drop=True)
