"""Reads a tracked run back."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import mlflow
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.config.locations import LOCATIONS_FILE, names_entries
from cof_mlflow.config.shortcut_test import ShortcutTest, cue_kinds, read_stored_test
from cof_mlflow.core.schema import QUESTIONS, SEGMENTS, TRIALS, read_in_parts, read_table, to_frame
from cof_mlflow.evidence.verdict import RULE_VERSION, Verdicts
from cof_mlflow.report.summary import Summary
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.conditions import condition_table
from cof_mlflow.tables.missing_classes import classes_mostly_skipped
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tracking import upgrade
from cof_mlflow.tracking.errors import is_missing, mlflow_errors, store_name
from cof_mlflow.tracking.links import run_page
from cof_mlflow.tracking.models import NO_MODEL, resolve_model
from cof_mlflow.tracking.unity_catalog import tag_slug
from cof_mlflow.tracking.versions import key_of_run, params_of

RUN_TAG_PREFIX = "cof_run_id_"
COMPARISON_TAG = "cof_comparison"  # On a run, the page of the latest comparison that it took part in.
SERVED_PARAM = (
    "cof_served"  # For a run through an endpoint: `verified` if the server runs the version, or `unverified`.
)


def run_tag(test_name: str) -> str:
    """The tag by which a registry version records the run of one test."""
    return RUN_TAG_PREFIX + tag_slug(test_name)


def author_of(run: Run) -> str:
    return str(run.data.tags.get("mlflow.user") or run.info.user_id)


def fetch_test(download: Callable[[str], Path]) -> ShortcutTest:
    """A run's test. `download` puts the run's file of a name in one folder."""
    if names_entries(file := download("test.yaml")):
        download(LOCATIONS_FILE)
    return read_stored_test(file)


class StoredRun:
    """A finished `cof explain` run. Its files are downloaded when first needed, and deleted with this object."""

    def __init__(self, run_id: str, files: ScratchFolder | None = None, test: ShortcutTest | None = None) -> None:
        """Open the run.

        The process that made the run passes the `files` that it already has, and its `test`, which may hold functions
        that exist only in memory.
        """
        with mlflow_errors(f"read the run {run_id}"):
            run = _get_run(run_id)
        if "cof_fingerprint" not in run.data.params:
            raise CofError(
                f"The run {run_id} ('{run.info.run_name}') holds no CoF result. Make one with `cof explain`."
            )
        if run.info.status != "FINISHED":
            raise UnfinishedRun(run)
        self.run_id = run_id
        self.info, self.author = run.info, author_of(run)
        self.params = params_of(run)
        self.fingerprint, self.version_key = self.params["cof_fingerprint"], key_of_run(self.params)
        self.is_verified = self.params.get(SERVED_PARAM) != "unverified"
        self.comparison_page: str | None = run.data.tags.get(COMPARISON_TAG)
        self.metrics: dict[str, float] = run.data.metrics
        self.page = run_page(run.info.experiment_id, run_id)
        self.model_id = next((one.model_id for one in (run.inputs and run.inputs.model_inputs) or ()), None)
        self._tracking_uri = mlflow.get_tracking_uri()
        self._files = files or ScratchFolder()
        self._test_in_memory = test

    def is_deleted(self) -> bool:
        """Asks the store again, since the run may have been deleted after it was opened."""
        with mlflow_errors(f"read the run {self.run_id}"):
            return bool(MlflowClient(self._tracking_uri).get_run(self.run_id).info.lifecycle_stage != "active")

    def file(self, name: str) -> Path:
        path = Path(self._files.name, name)
        if not path.exists():
            with mlflow_errors(f"download {name} of the run {self.run_id}"):
                # A file in a folder comes with its folder, since MLflow's versions differ in where they put it alone.
                MlflowClient(self._tracking_uri).download_artifacts(self.run_id, Path(name).parts[0], self._files.name)
        return path

    @cached_property
    def summary(self) -> Summary:
        summary = Summary.model_validate_json(self.file("summary.json").read_bytes())
        places = json.loads(self.file(LOCATIONS_FILE).read_bytes())["summary"] if summary.has_locations else {}
        return summary.model_copy(update=places)

    @cached_property
    def test(self) -> ShortcutTest:
        return self._test_in_memory or fetch_test(self.file)

    @property
    def data_location(self) -> str:
        return self.summary.data_location

    @property
    def out_of_budget(self) -> bool:
        return self.summary.out_of_budget

    @property
    def missing_classes(self) -> list[str]:
        """Runs of earlier releases did not record them."""
        return self.summary.missing_classes or classes_mostly_skipped(self.images)

    @property
    def has_model(self) -> bool:
        return self.summary.model_uri != NO_MODEL

    @property
    def lost_functions(self) -> list[str]:
        """The segmenters and edits that were functions in another process's memory, and so cannot run again."""
        return [] if self._test_in_memory else self.summary.in_memory

    @property
    def results(self) -> pd.DataFrame:
        return self.tables.results

    @cached_property
    def images(self) -> pd.DataFrame:
        return read_table(self.file("images.parquet"))

    @cached_property
    def segments(self) -> pd.DataFrame:
        return read_table(self.file("segments.parquet"))

    @cached_property
    def training_images(self) -> pd.DataFrame:
        return read_table(self.file("training_images.parquet")) if self.summary.training_location else self.images[:0]

    @cached_property
    def training_segments(self) -> pd.DataFrame:
        if self.summary.training_location:
            return read_table(self.file("training_segments.parquet"))
        return to_frame(SEGMENTS.empty_table())

    @cached_property
    def areas(self) -> pd.DataFrame:
        return read_areas(self.file("segments.parquet"))

    @cached_property
    def training_areas(self) -> pd.DataFrame:
        return read_areas(self.file("training_segments.parquet")) if self.summary.training_location else self.areas[:0]

    def segments_in_parts(self) -> Iterator[pd.DataFrame]:
        """Those of the run's images, and then those of its training images."""
        yield from read_in_parts(self.file("segments.parquet"))
        if self.summary.training_location:
            yield from read_in_parts(self.file("training_segments.parquet"))

    @cached_property
    def tables(self) -> RunTables:
        return RunTables(self.file("results.parquet"), self.images)

    @cached_property
    def verdicts(self) -> Verdicts:
        """As they were given when the run was made, whatever today's rule would say."""
        if (rule_version := self.summary.rule_version) > RULE_VERSION:
            raise NewerRun(self.run_id)
        if not self._stores_verdicts:
            rows = upgrade.verdicts_of_rule_1(self.file, self.tables, self.test, self.summary)
        else:
            rows = read_table(self.file("verdicts.parquet"))
        rows = upgrade.with_todays_experiments(rows)
        return Verdicts.of(rows, cue_kinds(self.test), rule_version).with_names(self.summary.concept_names)

    @cached_property
    def conditions(self) -> pd.DataFrame:
        return condition_table(self.tables, self.test)

    @property
    def questions(self) -> pd.DataFrame:
        return self._questions_and_trials[0]

    @property
    def trials(self) -> pd.DataFrame:
        return self._questions_and_trials[1]

    @cached_property
    def _questions_and_trials(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        if not self._stores_verdicts:
            return to_frame(QUESTIONS.empty_table()), to_frame(TRIALS.empty_table())
        return upgrade.todays_trials(*(read_table(self.file(f"{name}.parquet")) for name in ("questions", "trials")))

    @property
    def _stores_verdicts(self) -> bool:
        """Whether it has the files of verdicts, questions and trials."""
        return self.summary.rule_version > 1 or self.summary.stores_verdicts

    @property
    def model_title(self) -> str:
        name, version = self.params["cof_model_name"], self.params["cof_model_version"]
        return f"{name} v{version}" if version.isdecimal() else f"{name} ({self.run_id[:6]})"

    @property
    def input_images(self) -> int:
        return int(self.metrics["cof_images"] + self.metrics["cof_images_skipped"])


class UnfinishedRun(CofError):
    def __init__(self, run: Run) -> None:
        self.run_id, self.params, self.status = run.info.run_id, params_of(run), run.info.status
        super().__init__(f"The run {self.run_id} is unfinished ({run.info.status}). Run `cof explain` again.")


class NewerRun(CofError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"The run {run_id} was judged by a newer release. Upgrade cof-mlflow.")


def _get_run(run_id: str) -> Run:
    try:
        return MlflowClient().get_run(run_id)
    except MlflowException as error:
        if is_missing(error):
            raise CofError(f"There is no run {run_id} in {store_name()}. Check MLFLOW_TRACKING_URI.") from None
        raise


def find_run(run: str, name: str | None) -> StoredRun:
    """The run with this id, or the run of the test `name` that is attached to this model version."""
    if not run.startswith("models:/"):
        if not re.fullmatch(r"[\w-]+", run):
            raise CofError(f"'{run}' is neither a run id nor a models:/ URI.")
        found = StoredRun(run)
        if name not in (None, found.params["cof_test"]):
            raise CofError(f"The run {run} holds the test '{found.params['cof_test']}', not '{name}'.")
        return found
    model = resolve_model(run)
    if model.version is None:
        raise CofError(f"{run} is not one registry version, so no run is attached to it. Give the run's id.")
    with mlflow_errors(f"read {run}"):
        tags = MlflowClient().get_model_version(model.name, model.version).tags
    attached = {key: value for key, value in tags.items() if key.startswith(RUN_TAG_PREFIX)}
    if not attached:
        raise CofError(
            f"No CoF run is attached to {model.title}. Run `cof explain --model {model.uri} --data …` first."
        )
    if name is None and len(attached) == 1:
        return StoredRun(next(iter(attached.values())))
    if name is not None and run_tag(name) in attached:
        return StoredRun(attached[run_tag(name)])
    names = format_names(_test_name(key, run_id) for key, run_id in attached.items())
    problem = "several tests attached" if name is None else f"no test '{name}' attached"
    raise CofError(f"{model.title} has {problem}. Choose with --name: {names}.")


def _test_name(tag: str, run_id: str) -> str:
    try:
        return StoredRun(run_id).params["cof_test"]
    except CofError:
        return tag.removeprefix(RUN_TAG_PREFIX)
