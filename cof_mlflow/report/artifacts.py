"""Writes a run's summary, tables, charts, sample pictures and pages into its folder."""

import json
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import NamedTuple

import pandas as pd

from cof_mlflow._util.hashing import slug
from cof_mlflow._util.log import logger
from cof_mlflow._util.redaction import redact_uri
from cof_mlflow._util.sheets import as_csv
from cof_mlflow.config.locations import LOCATIONS_FILE
from cof_mlflow.config.shortcut_test import ShortcutTest, searches_further, yaml_without_paths
from cof_mlflow.core.schema import Role
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.engine.editor import Editor
from cof_mlflow.evidence.verdict import Verdict, with_verdicts
from cof_mlflow.report.concepts import describe_concepts, save_examples
from cof_mlflow.report.cue_tables import headline, short_table, table_key
from cof_mlflow.report.finding import Conclusion
from cof_mlflow.report.overview import answer, overview
from cof_mlflow.report.pictures import draw_counterfactual
from cof_mlflow.report.plots import plot_table
from cof_mlflow.report.redraw import Sample, redraw
from cof_mlflow.report.run_page import FULL_TABLE, RunIdentity, RunPage
from cof_mlflow.report.samples import ChosenSamples, choose_samples
from cof_mlflow.report.summary import FINDING_PICTURE, HEADLINE_ROWS, Summary
from cof_mlflow.report.thumbnails import THUMBNAILS_FILE, save_thumbnails
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.associations import association_table
from cof_mlflow.tables.cof import by_label, count_table, rank
from cof_mlflow.tables.sets import set_table

_MAX_SAMPLES = 24
_FINDING_SIDE = 190  # MLflow's version page does not scale a picture down, so four panels must fit its width.


class Artifacts(NamedTuple):
    summary: Summary
    cof_table: pd.DataFrame


SavePictures = Callable[[ChosenSamples, RunResults], list[str]]  # It returns warnings.


def write_artifacts(results: RunResults, run: RunIdentity, save_pictures: SavePictures | None) -> Artifacts:
    """Write the summary, tables, charts, pictures and pages beside the result tables.

    Args:
        results: What the run found. The files go into its folder.
        run: What the pages call the run and its model.
        save_pictures: Saves the samples and thumbnails. None keeps all pixels out of the artifacts.
    """
    test, folder, verdicts = results.test, results.folder, results.verdicts
    tables = _standard_tables(results)
    chosen = choose_samples(results, tables["cof"])
    concepts = describe_concepts(test, results.tables.images, folder, verdicts.names)
    conclusion = Conclusion(
        results, tables["cof"], concepts, run.run_id, is_registered=run.params["cof_model_version"] != "none"
    )
    picture_warnings = save_pictures(chosen, results) if save_pictures else []
    cells = short_table(tables["cof"], by_label(results.tables), verdicts)
    summary = Summary(
        model_uri=redact_uri(run.model_uri),
        recipe=results.recipe,
        data_name=results.data.name,
        data_location=redact_uri(results.data.location),
        training_location=results.training_location and redact_uri(results.training_location),
        finding=conclusion.finding,
        answer=answer(run.title.rpartition(" · ")[0], results, conclusion),
        overview=list(overview(results, conclusion)),
        points=conclusion.points,
        brief=conclusion.brief,
        has_picture=(folder / FINDING_PICTURE).is_file(),
        concepts=concepts,
        shortcuts=verdicts.named(Verdict.SHORTCUT) if "cof_shortcuts" in results.metrics else None,
        warnings=results.warnings + picture_warnings,
        out_of_budget=results.out_of_budget,
        missing_classes=results.missing_classes,
        private=save_pictures is None,
        rule_version=verdicts.rule_version,
        stores_verdicts=True,
        columns=list(cells.columns),
        rows=cells.head(HEADLINE_ROWS).to_numpy().tolist(),
        total_rows=len(cells),
        key=table_key(cells.head(HEADLINE_ROWS), test, verdicts),
        **run.test._asdict(),
    )
    summary = save_summary(summary, test, folder)
    findings = conclusion.consequences.assign(classes=conclusion.consequences["classes"].map("; ".join))
    of_conditions = {"conditions": results.conditions, "group_conditions": conclusion.group_conditions}
    tables |= {name: table for name, table in of_conditions.items() if len(table)}
    save_tables(
        tables | {"findings": findings} | (conclusion.groups.tables if conclusion.groups else {}), folder / "tables"
    )
    _save_plots(tables["cof"], run.title, folder / "plots")
    page = RunPage(run, results, summary, conclusion, tables["cof"])
    page.save_model_card(folder / "model_card.md")
    page.save_full_table(folder / FULL_TABLE)
    page.save_report(chosen, folder / "report.html")
    return Artifacts(summary, tables["cof"])


def save_summary(summary: Summary, test: ShortcutTest, folder: Path) -> Summary:
    """Returns the summary as it is shown. In a private run, only `LOCATIONS_FILE` says where anything is."""
    text = test.to_yaml()
    if summary.private:
        text, paths = yaml_without_paths(test)
        places = summary.model_dump(include={"model_uri", "data_location", "training_location"})
        (folder / LOCATIONS_FILE).write_text(json.dumps({"summary": places, "test": paths}, indent=1), encoding="utf-8")
        names = {key: PurePath(place).name for key, place in places.items() if place and PurePath(place).is_absolute()}
        summary = summary.model_copy(update=names | {"has_locations": True})
    (folder / "summary.json").write_text(summary.model_dump_json(indent=1), encoding="utf-8")
    (folder / "test.yaml").write_text(text, encoding="utf-8")
    return summary


def save_tables(tables: dict[str, pd.DataFrame], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        # Excel needs the byte-order mark to recognise UTF-8.
        (folder / f"{name}.csv").write_text(as_csv(table), encoding="utf-8-sig")


def _save_plots(table: pd.DataFrame, title: str, folder: Path) -> None:
    if not table.empty:
        plot_table(headline(table), "when_present", title, folder / "when_present.png")
        plot_table(rank(table, "count"), "count", title, folder / "count.png")


def save_samples(samples: list[Sample], folder: Path) -> None:
    """Save the first example of the first finding, and the first counterfactuals, as pictures."""
    if samples and samples[0].row["is_evidence"]:
        draw_counterfactual(samples[0].panels, samples[0].row, _FINDING_SIDE).save(folder / FINDING_PICTURE)
    shown = [(row, panels) for row, panels in samples if row["role"] == Role.SEGMENT and not row["is_evidence"]]
    for number, (row, panels) in enumerate(shown[:_MAX_SAMPLES], start=1):
        (folder / "samples").mkdir(exist_ok=True)
        file = folder / "samples" / f"{slug(row['label'])}_{number:02}.png"
        draw_counterfactual(panels, row).save(file, compress_level=1)


def draw_pictures(dataset: Dataset, editor: Editor, chosen: ChosenSamples, results: RunResults) -> list[str]:
    """Save the samples and thumbnails. A picture that cannot be drawn gives a warning, so the run is not lost."""
    samples, problems = redraw(chosen.pictured, dataset, editor, results.test, results.folder / "segments.parquet")
    save_examples(results.test, dataset, results.folder)
    save_samples(samples, results.folder)
    save_thumbnails(samples, results.folder / THUMBNAILS_FILE)
    warnings = [f"{len(problems)} samples have no picture. {problems[0]}."] if problems else []
    for warning in warnings:
        logger.warning(warning)
    return warnings


def _standard_tables(results: RunResults) -> dict[str, pd.DataFrame]:
    groupings = {"cof": [], "cof_by_class": ["class"], "cof_by_position": ["position"]}
    if results.tables.images["true_class"].notna().any():
        groupings["cof_by_true_class"] = ["true_class"]
    tables = {
        name: rank(with_verdicts(count_table(results.tables, by), results.verdicts), first=results.verdicts.leading)
        for name, by in groupings.items()
    }
    if results.verdicts.kinds and "cof_by_true_class" in tables:
        areas = read_areas(results.folder / "segments.parquet")
        tables["class_cues"] = association_table(results.tables.images, areas, results.test)
    if searches_further(results.test):
        tables["label_sets"] = set_table(results.tables)
    return tables
