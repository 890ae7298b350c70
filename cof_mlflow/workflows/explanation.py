"""A finished run as users hold it."""

from functools import cached_property

import pandas as pd

from cof_mlflow.core.schema import read_table
from cof_mlflow.core.shortcut_test import ShortcutTest, read_stored_test
from cof_mlflow.report.rendering import render
from cof_mlflow.tables.comparison import RunTables
from cof_mlflow.tables.verdicts import Verdicts, judge, with_verdicts
from cof_mlflow.tracking.store import REPORT, where_to_see
from cof_mlflow.tracking.stored import StoredRun, find_run


class Explanation:
    """One test's result on one model. `explain` and `load_run` make it; its tables load when first used.

    Attributes:
        run_id: The MLflow run that holds it.
        metrics: The run's `cof_*` metrics.
    """

    def __init__(self, run: StoredRun, test: ShortcutTest | None = None) -> None:
        self._run = run
        self._own_test = test  # With its functions in memory, which a stored test can only name.
        self.run_id = run.run_id
        self.metrics = dict(run.metrics)

    @property
    def model_uri(self) -> str:
        """The model that was explained, with an alias resolved to its version number."""
        return self._run.summary.model_uri

    @property
    def finding(self) -> str:
        """The result in one sentence."""
        return self._run.summary.finding

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust the table, such as skipped images or edits that change nothing."""
        return list(self._run.summary.warnings)

    @cached_property
    def test(self) -> ShortcutTest:
        return self._own_test or read_stored_test(self._run.file("test.yaml"))

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row for each attempted edit, flips and non-flips alike."""
        return read_table(self._run.file("results.parquet"))

    @cached_property
    def images(self) -> pd.DataFrame:
        """One row for each input image, with an `error` where it was skipped."""
        return read_table(self._run.file("images.parquet"))

    @cached_property
    def segments(self) -> pd.DataFrame:
        """One row for each segment, with its mask as COCO run-length encoding."""
        return read_table(self._run.file("segments.parquet"))

    @property
    def _title(self) -> str:
        name, version = (self._run.params[f"cof_model_{key}"] for key in ("name", "version"))
        return f"{name} v{version}" if version.isdecimal() else f"{name} ({self.run_id[:6]})"

    @property
    def _tables(self) -> RunTables:
        return RunTables(self.results, self.images)

    @cached_property
    def _verdicts(self) -> Verdicts:
        return judge(self.results, self.images, self.test.expect)

    @property
    def _label_verdicts(self) -> pd.Series:
        labels = with_verdicts(self.results[["label"]].drop_duplicates(), self._verdicts)
        return labels.set_index("label")["verdict"]

    def _repr_html_(self) -> str:
        notes = [*self.warnings, f"{self._run.info.run_name}. Report: {where_to_see(self._run.page + REPORT)}"]
        return render("notebook.html", sections=[(self.finding, self._run.summary.cells())], notes=notes)

    def __repr__(self) -> str:
        return f"<Explanation of {self.model_uri}, run {self.run_id}: {self.finding}>"


def load_run(run: str | Explanation, *, name: str | None = None) -> Explanation:
    """Open a finished run.

    Args:
        run: A run id, or a `models:/…` URI, meaning the run attached to that version.
        name: The test's name, where several are attached to the version.
    """
    return run if isinstance(run, Explanation) else Explanation(find_run(run, name))
