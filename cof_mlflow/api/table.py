"""A finished run's CoF tables."""

from typing import Unpack

import pandas as pd

from cof_mlflow._util.errors import CofError, check_positive, suggest_name
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_run
from cof_mlflow.api.options import TableOptions
from cof_mlflow.config.shortcut_test import searches_further
from cof_mlflow.evidence.verdict import Verdict, with_verdicts
from cof_mlflow.imaging.region import POSITIONS
from cof_mlflow.report.survey import with_cue_names
from cof_mlflow.tables.associations import association_table
from cof_mlflow.tables.cof import count_table, counted_names, rank
from cof_mlflow.tables.selection import Selection
from cof_mlflow.tables.sets import set_table
from cof_mlflow.tracking.stored_run import StoredRun


@takes_options
def cof_table(run: str | Explanation, **options: Unpack[TableOptions]) -> pd.DataFrame:
    """A run's CoF table: a row for each label, edit and `by` value, with all four frequencies and a verdict.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`.

    Returns:
        Ratios run from 0 to 1, and are NaN where their denominator is 0. A scan's findings come first. A scan
        without a model gives a row for each cue instead, with the class that it tells best and its `auc`.

    Example:
        >>> table = cof.cof_table("models:/animals/1", by="class", top=1)
        >>> table.loc[table["class"] == "horse", ["label", "when_present", "verdict"]].values.tolist()
        [['top left', 1.0, 'shortcut']]
    """
    stored = open_run(run, options["name"])
    classes, labels, edits = (
        [str(value) for value in as_list(given)] for given in (options["class_"], options["label"], options["edit"])
    )
    selection, by = Selection(classes, labels, edits, options["only"]), as_list(options["by"])
    kept = _rows_to_keep(options)
    by += ["position"] * ("position" in kept)
    frequency, min_images, min_frequency = options["frequency"], options["min_images"], options["min_frequency"]
    if not stored.has_model:
        return _class_cues(stored, options, classes, labels)
    if options["sets"]:
        if (
            frequency != "when_present"
            or by
            or selection != Selection(classes, [], [])
            or min_images
            or kept
            or min_frequency is not None
        ):
            raise CofError("--sets goes only with --class and --top.")
        return _label_sets(stored, classes, options["top"])
    table = count_table(stored.tables, by, selection)
    table = with_verdicts(table, stored.verdicts, classes[0] if len(classes) == 1 else None)
    for problem in selection.unknown_names(counted_names(stored.tables), stored.images):
        logger.warning(problem)
    first = stored.verdicts.leading if frequency == "when_present" else []
    rows = table[table[list(kept)].isin(kept).all(axis=1)] if kept else table
    ranked = rank(rows, frequency, min_images=min_images, min_frequency=min_frequency, top=options["top"], first=first)
    if ranked.empty:
        logger.info("No row passes the filters." if len(table) else "No edit was made that fits this selection.")
    return ranked


def _rows_to_keep(options: TableOptions) -> dict[str, list[str]]:
    """The values that each of these columns must have, where the options name any."""
    kept = {"verdict": as_list(options["verdict"]), "position": as_list(options["position"])}
    for column, known in (("verdict", list(map(str, Verdict))), ("position", list(POSITIONS))):
        for name in set(kept[column]).difference(known):
            raise CofError(f"--{column} cannot be '{name}'. {suggest_name(name, known)}")
    return {column: names for column, names in kept.items() if names}


def _class_cues(stored: StoredRun, options: TableOptions, classes: list[str], labels: list[str]) -> pd.DataFrame:
    if any(options[key] for key in ("by", "edit", "only", "min_frequency", "sets", "verdict", "position")):  # type: ignore[literal-required]
        raise CofError("This scan had no model, so its table takes only --class, --label, --min-images and --top.")
    check_positive(top=options["top"])
    table = association_table(stored.images, stored.areas, stored.test)
    table = with_cue_names(table, stored.summary.concept_names)
    for column, wanted in (("class", classes), ("label", labels)):
        table = table[table[column].isin(wanted)] if wanted else table
    return table[table["images"] >= options["min_images"]].iloc[: options["top"]].reset_index(drop=True)


def _label_sets(stored: StoredRun, classes: list[str], top: int | None) -> pd.DataFrame:
    check_positive(top=top)
    if not searches_further(stored.test):
        raise CofError("This run edited single segments only. Explain again with --search labels or --search sets.")
    for problem in Selection(classes).unknown_names(counted_names(stored.tables), stored.images):
        logger.warning(problem)
    table = set_table(stored.tables, classes)
    return table if top is None else table.groupby("search").head(top).reset_index(drop=True)
