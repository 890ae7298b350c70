"""`Explanation`, the public view of a finished run, and the functions that open one."""

from typing import Unpack

import pandas as pd

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.redaction import inert
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.options import RunOptions
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.report.rendering import render
from cof_mlflow.tables.consequences import consequences
from cof_mlflow.tables.groups import group_table
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.links import REPORT, link, where_to_see
from cof_mlflow.tracking.models import find_version
from cof_mlflow.tracking.stored_run import StoredRun, find_run
from cof_mlflow.tracking.versions import key_of_version


class Explanation:
    """One test's result on one model. `explain` and `load_run` make it, and its tables load when first used.

    Attributes:
        run_id: The MLflow run that holds it.
        metrics: The run's `cof_*` metrics.
    """

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self.run_id = run.run_id
        self.metrics = dict(run.metrics)

    @property
    def model_uri(self) -> str:
        """The model that was explained, with an alias resolved to its version number."""
        return self._run.summary.model_uri

    @property
    def finding(self) -> str:
        """The result in a sentence or two."""
        return self._run.summary.finding

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each cue that the model relies on or is suspected to, the gravest first.

        It has the `class`, the `images` with the cue, and the accuracy with and without it.
        """
        return consequences(self._run.tables, self._run.verdicts)

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust the table, such as skipped images or edits that change nothing."""
        return list(self._run.summary.warnings)

    @property
    def test(self) -> ShortcutTest:
        """The test that was run."""
        return self._run.test

    @property
    def results(self) -> pd.DataFrame:
        """One row for each attempted edit, whether or not it changed the prediction."""
        return self._run.results

    @property
    def images(self) -> pd.DataFrame:
        """One row for each input image, with an `error` where it was skipped."""
        return self._run.images

    @property
    def segments(self) -> pd.DataFrame:
        """One row for each segment, with its mask as COCO run-length encoding."""
        return self._run.segments

    @property
    def groups(self) -> pd.DataFrame:
        """One row for each value of the `group` column, with its `images` and `accuracy`, the worst first.

        It also has the accuracy's interval, whether the group `is_small`, and the share of each class and cue.
        """
        return group_table(self._run.images, self._run.areas)

    @property
    def conditions(self) -> pd.DataFrame:
        """One row for each condition, the worst first.

        It has the `accuracy` under it, its `change` from `low` to `high` on so many `images`, the `worst_class`, and
        the share of predictions that `changed`. Without true classes, the change is minus that share.
        """
        return self._run.conditions

    @property
    def training_segments(self) -> pd.DataFrame:
        """As `segments`, for the sample of the images that a scan was given as `train`."""
        return self._run.training_segments

    def _repr_html_(self) -> str:
        summary = self._run.summary
        notes = [f"{point.heading}: {' '.join(point.lines)} {point.command or ''}" for point in summary.points]
        notes += [*self.warnings, *summary.key]
        notes.append(f"{self._run.info.run_name}. Report: {where_to_see(link(self._run.page, REPORT))}")
        return render("notebook.html", sections=[(self.finding, self._run.summary.cells())], notes=notes)

    def __repr__(self) -> str:
        return f"<Explanation of {self.model_uri}, run {self.run_id}: {inert(self.finding)}>"


@takes_options
def load_run(run: str | Explanation, **options: Unpack[RunOptions]) -> Explanation:
    """Open a finished run.

    Args:
        run: A run id, or a `models:/…` URI, which means the run that is attached to that version.

    Example:
        >>> run = cof.load_run("models:/animals/1")
        >>> len(run.images), run.metrics["cof_accuracy"]
        (80, 1.0)
    """
    return run if isinstance(run, Explanation) else Explanation(find_run(run, options["name"]))


def open_run(run: str | Explanation, name: str | None = None) -> StoredRun:
    """The stored run for an `Explanation`, a run id or a `models:/…` URI."""
    return run._run if isinstance(run, Explanation) else find_run(run, name)


def open_model_run(run: str | Explanation, name: str | None = None) -> StoredRun:
    """Like `open_run`, for commands that need a model's predictions."""
    found = open_run(run, name)
    if not found.has_model:
        raise CofError(f"The run {found.run_id} scanned data with no model. Run `cof scan` again with --model.")
    return found


def open_own_run(run: str | Explanation, name: str | None) -> StoredRun:
    """Like `open_model_run`, for commands that write to a model version.

    A copied version carries the original's tags, and so points at the original's run. Such a version is refused.
    """
    found = open_model_run(run, name)
    if isinstance(run, str) and run.startswith("models:/"):
        with mlflow_errors(f"find the model {run}"):
            version = find_version(run)
        if key_of_version(version) != found.version_key:
            original = found.summary.model_uri
            raise CofError(f"{run} has a copy of the table of {original}. Run `cof explain` on it instead.")
        found.params["cof_model_name"] = version.name  # The model may have been renamed.
    return found
