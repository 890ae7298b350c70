"""Fills a tracked run: params and inputs at its start; tables, pictures and metrics at its end."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cof_mlflow.core.hashing import digest
from cof_mlflow.core.kinds import Plugin
from cof_mlflow.core.notices import logger
from cof_mlflow.core.schema import read_table
from cof_mlflow.core.secrets import redact_uri
from cof_mlflow.core.shortcut_test import ShortcutTest, all_kinds, identity, searches_further
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.report.artifacts import save_plots, save_samples, save_tables
from cof_mlflow.report.finding import finding
from cof_mlflow.report.formats import as_ui_markdown, markdown_text
from cof_mlflow.report.redraw import redraw
from cof_mlflow.report.run_page import RunPage
from cof_mlflow.report.samples import (
    Chosen,
    choose_samples,
)
from cof_mlflow.report.summary import Summary, headline_cells
from cof_mlflow.report.thumbnails import THUMBNAILS_FILE, save_thumbnails
from cof_mlflow.scap.explainer import Explainer
from cof_mlflow.tables.caveats import caveats
from cof_mlflow.tables.cof import count_table, rank
from cof_mlflow.tables.comparison import RunTables
from cof_mlflow.tables.metrics import run_metrics
from cof_mlflow.tables.sets import coverage, set_table
from cof_mlflow.tables.verdicts import SHORTCUT, Verdicts, judge, with_verdicts
from cof_mlflow.tracking.models import ModelRef
from cof_mlflow.tracking.runs import RunWriter
from cof_mlflow.tracking.store import REPORT, page_of


@dataclass(frozen=True)
class Job:
    model: ModelRef
    dataset: Dataset
    test: ShortcutTest
    explainer: Explainer
    warnings: list[str]  # Those that were given before the work began.
    private: bool  # Keeps all pixels out of the artifacts.
    folder: Path  # Becomes the run's artifacts.

    @property
    def title(self) -> str:
        return f"{self.model.title} · {self.test.name}"

    @cached_property
    def params(self) -> dict[str, Any]:
        # `mlflow run` has logged the flags' own names in shell-quoted form, and a param cannot change.
        return {
            "cof_model_name": self.model.name,
            "cof_model_version": self.model.version or "none",
            "cof_model_registered_at": self.model.registered_at,
            "cof_test": self.test.name,
            "cof_fingerprint": self.test.fingerprint,
            "cof_data_digest": self.dataset.digest,
            "cof_recipe": self.explainer.classifier.recipe,
        }


def record_start(run: RunWriter, job: Job) -> None:
    run.log_params(job.params)
    run.log_inputs(job.dataset, job.model.model_id)


def record_result(run: RunWriter, job: Job) -> None:
    results, images = (read_table(job.folder / f"{name}.parquet") for name in ("results", "images"))
    found = caveats(results, images, job.test, job.explainer.classifier.class_count)

    verdicts = judge(results, images, job.test.expect)
    metrics = run_metrics(results, images, job.test.expect, verdicts)
    tables = _standard_tables(results, images, verdicts)
    if searches_further(job.test):
        metrics |= coverage(results, images, job.test.search, target.name if (target := job.explainer.target) else None)
        tables["label_sets"] = set_table(results, images)
    chosen = choose_samples(results, tables["cof"], verdicts)
    if not job.private:
        found += _save_pictures(chosen, job)
    for warning in found:
        logger.warning(warning)
    summary = Summary(
        model_uri=redact_uri(job.model.uri),
        recipe=job.explainer.classifier.recipe,
        data_name=job.dataset.name,
        data_location=redact_uri(job.dataset.location),
        finding=finding(tables["cof"], verdicts, images),
        shortcuts=verdicts.named(SHORTCUT) if "cof_shortcuts" in metrics else None,
        test_parts={part: digest(value) for part, value in identity(job.test).items()},
        warnings=job.warnings + found,
        private=job.private,
        in_memory=[kind.name for kind in all_kinds(job.test) if isinstance(kind, Plugin) and callable(kind.function)],
        **headline_cells(tables["cof"]),
    )
    (job.folder / "summary.json").write_text(summary.model_dump_json(indent=1), encoding="utf-8")
    (job.folder / "test.yaml").write_text(job.test.to_yaml(), encoding="utf-8")
    save_tables(tables, job.folder / "tables")
    save_plots(tables["cof"], job.title, job.folder / "plots")
    page = RunPage(job.title, run.run_id, job.params, job.test, summary, metrics, RunTables(results, images), verdicts)
    page.save_model_card(job.folder / "model_card.md")
    page.save_report(chosen, job.folder / "report.html")

    run.log_files(job.folder)
    run.log_table(tables["cof"], "cof_table.json")
    run.log_metrics(metrics, job.model.model_id, job.dataset)
    note = [
        f"**{markdown_text(summary.finding)}** [Report]({page_of(run.run_id)}{REPORT})",
        as_ui_markdown(summary.cells()),
        *map(markdown_text, summary.warnings),
    ]
    run.log_tags({"mlflow.note.content": "\n\n".join(note), "cof_finding": summary.finding})


def record_speed(run: RunWriter, engine: str, seconds: dict[str, float]) -> None:
    """As tags, so that two runs with the same result have the same metrics."""
    logger.info(f"Seconds with {engine}: {', '.join(f'{stage} {spent:.1f}' for stage, spent in seconds.items())}.")
    run.log_tags({"cof_engine": engine} | {f"cof_seconds_{stage}": f"{spent:.2f}" for stage, spent in seconds.items()})


def _save_pictures(chosen: Chosen, job: Job) -> list[str]:
    """Returns a warning if some are left out. That must not cost the user a finished run."""
    samples, problems = redraw(chosen.pictured, job.dataset, job.explainer.editor, job.folder / "segments.parquet")
    save_samples(samples, job.folder / "samples")
    save_thumbnails(samples, job.folder / THUMBNAILS_FILE)
    return [f"{len(problems)} samples have no picture. {problems[0]}."] if problems else []


def _standard_tables(results: pd.DataFrame, images: pd.DataFrame, verdicts: Verdicts) -> dict[str, pd.DataFrame]:
    groupings = {"cof": [], "cof_by_class": ["class"], "cof_by_position": ["position"]}
    if images["true_class"].notna().any():
        groupings["cof_by_true_class"] = ["true_class"]
    return {name: rank(with_verdicts(count_table(results, images, by), verdicts)) for name, by in groupings.items()}
