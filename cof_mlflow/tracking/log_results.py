"""Logs a record of results to a tracked run: its params at the start, and all that it found at the end."""

from collections.abc import Mapping
from pathlib import Path

from cof_mlflow import __version__
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import ShortcutTest, all_kinds, identity
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.engine.survey import Survey
from cof_mlflow.kinds.plugin import Plugin
from cof_mlflow.report.artifacts import Artifacts, SavePictures, write_artifacts
from cof_mlflow.report.formats import markdown_text
from cof_mlflow.report.run_page import RunIdentity, TestRecord
from cof_mlflow.report.summary_text import summary_as_markdown, table_as_markdown
from cof_mlflow.report.survey import write_survey
from cof_mlflow.tracking.links import REPORT, link, page_of
from cof_mlflow.tracking.models import ModelRef
from cof_mlflow.tracking.runs import RunWriter


def run_title(model: ModelRef, test: ShortcutTest) -> str:
    return f"{model.title} · {test.name}"


def log_start(
    run: RunWriter, model: ModelRef, dataset: Dataset, test: ShortcutTest, recipe: str, *, private: bool
) -> RunIdentity:
    """Log what the run is about before the work begins, so that even a failed run can be traced to its model."""
    # `mlflow run` has already logged params under the flags' names, with shell-quoted values. A param cannot change, so
    # ours have other names.
    params = {
        "cof_model_name": model.name,
        "cof_model_version": model.version or "none",
        "cof_model_registered_at": model.registered_at,
        "cof_test": test.name,
        "cof_fingerprint": test.fingerprint,
        "cof_data_digest": dataset.digest,
        "cof_recipe": recipe,
        "cof_version": __version__,
        "cof_methods": ", ".join(sorted({f"{kind.kind} {kind.method_version}" for kind in all_kinds(test)})),
    }
    run.log_params(params)
    run.log_inputs(dataset, model.model_id, private=private)
    record = TestRecord(
        {part: digest(value) for part, value in identity(test).items()},
        [kind.name for kind in all_kinds(test) if isinstance(kind, Plugin) and callable(kind.function)],
    )
    return RunIdentity(run_title(model, test), run.run_id, model.uri, params, record)


def log_results(
    run: RunWriter, about: RunIdentity, results: RunResults, model_id: str | None, save_pictures: SavePictures | None
) -> None:
    """Log the artifacts, the metrics and the run's note. Without `save_pictures`, no picture is drawn or logged."""
    _log_artifacts(run, write_artifacts(results, about, save_pictures), results.folder)
    run.log_metrics(results.metrics, model_id, results.data)


def log_survey(run: RunWriter, about: RunIdentity, survey: Survey, *, private: bool) -> None:
    _log_artifacts(run, write_survey(survey, about, private=private), survey.folder)
    run.log_metrics(survey.metrics, None, survey.data)


def _log_artifacts(run: RunWriter, artifacts: Artifacts, folder: Path) -> None:
    summary, table = artifacts
    run.log_files(folder)
    # MLflow sets this table side by side across runs by its first column, so that must tell the rows apart.
    row_names = table["label"] + " · " + table["edit"] if "edit" in table else table["label"]
    run.log_table(table.assign(row=row_names)[["row", *table.columns]], "cof_table.json")
    note = [
        f"[Report]({link(page_of(run.run_id), REPORT)})",
        summary_as_markdown(summary, run.run_id),
        table_as_markdown(summary),
        *map(markdown_text, summary.warnings),
    ]
    run.log_tags({"mlflow.note.content": "\n\n".join(note), "cof_finding": summary.finding})


def log_speed(run: RunWriter, engine: str, seconds: Mapping[str, float]) -> None:
    """Log the engine and each stage's time. They are tags, so that two runs with the same result have equal metrics."""
    logger.info(f"Seconds with {engine}: {', '.join(f'{stage} {spent:.1f}' for stage, spent in seconds.items())}.")
    run.log_tags({"cof_engine": engine} | {f"cof_seconds_{stage}": f"{spent:.2f}" for stage, spent in seconds.items()})
