"""Computes a plain record of results from a classifier, data and a test. Nothing here uses MLflow."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from cof_mlflow._util.hashing import slug
from cof_mlflow._util.log import logger
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.config.shortcut_test import ShortcutTest, searches_further
from cof_mlflow.core.schema import read_table, write_table
from cof_mlflow.datasets.dataset import Dataset, DataSource
from cof_mlflow.engine.build import Pipeline, build_pipeline
from cof_mlflow.engine.concept_names import name_concepts
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.preflight import target_class, true_class_ids
from cof_mlflow.engine.resume import SavedWork
from cof_mlflow.engine.runner import explain_dataset
from cof_mlflow.engine.tasks import InProcess, Workers
from cof_mlflow.evidence.judging import judge_cues, judged_views
from cof_mlflow.evidence.verdict import CONCERNS, Verdicts
from cof_mlflow.tables.conditions import condition_table
from cof_mlflow.tables.holders import count_holders
from cof_mlflow.tables.metrics import run_metrics
from cof_mlflow.tables.missing_classes import classes_mostly_skipped, classes_without_images
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import distinct_images
from cof_mlflow.tables.sets import coverage
from cof_mlflow.tables.warnings import run_warnings


@dataclass(frozen=True)
class RunResults:
    """All that one test found out about one model."""

    test: ShortcutTest
    data: DataSource
    folder: Path  # Holds the run's Parquet files.
    tables: RunTables
    trials: pd.DataFrame  # Each with the columns of its question.
    verdicts: Verdicts
    conditions: pd.DataFrame
    metrics: dict[str, float]
    recipe: str  # How the model was fed, and how its answers were read.
    warnings: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # Sentences for the summary, by their heading.
    seconds: dict[str, float] = field(default_factory=dict)  # The time spent in each stage.
    training_location: str | None = None  # Of the training images, if a scan took cues from them.
    missing_classes: list[str] = field(default_factory=list)  # The model's classes of which the data has no image.
    out_of_budget: bool = False  # Whether the controls stopped with experiments undecided, for want of model calls.


def compute_results(
    classifier: Classifier,
    dataset: Dataset,
    test: ShortcutTest,
    folder: Path,
    *,
    pipeline: Pipeline | None = None,
    saved: SavedWork | None = None,
    start_workers: Callable[[Explainer], Workers] = InProcess,
) -> RunResults:
    """Edit every segment, run the controls, and judge each cue.

    Args:
        classifier: The model.
        dataset: The images.
        test: The test.
        folder: Where the Parquet files are written.
        pipeline: The test's segmenters and edits, if the caller has built them already.
        saved: Where to keep finished shards, so that a run that is cut short can resume.
        start_workers: Returns the workers that run the shards, in this process or on a Spark cluster.
    """
    explainer = Explainer(test, classifier, pipeline or build_pipeline(test), true_class_ids(classifier, dataset))
    with closing(start_workers(explainer)) as workers:
        work = explain_dataset(explainer, dataset, folder, saved or SavedWork(), workers)

    target = target_class(classifier, test)
    results = judge_results(test, dataset, folder, classifier.recipe, target.name if target else None)
    warnings = run_warnings(results.tables, test, classifier.class_count)
    for warning in warnings:
        logger.warning(warning)
    names, notes = name_concepts(results.verdicts.named(*CONCERNS), test, dataset, folder)
    images, classes = results.tables.images, classifier.names or list(map(str, range(classifier.class_count)))
    missing = classes_without_images(images, classes)
    return replace(
        results,
        verdicts=results.verdicts.with_names(names),
        warnings=warnings,
        seconds=work.seconds,
        out_of_budget=work.out_of_budget,
        missing_classes=list(dict.fromkeys(missing + classes_mostly_skipped(images))),
        notes=notes,
        training_location=dataset.training.location if dataset.training else None,
    )


def judge_results(
    test: ShortcutTest, data: DataSource, folder: Path, recipe: str, target: str | None, given: Verdicts | None = None
) -> RunResults:
    """Judges the trials in `folder`, unless the verdicts are `given`, and stores the verdicts there.

    The sets were searched toward `target`.
    """
    tables = RunTables(folder / "results.parquet", read_table(folder / "images.parquet"))
    questions, trials = (read_table(folder / name) for name in ("questions.parquet", "trials.parquet"))
    images = len(distinct_images(tables.images))
    verdicts = given or judge_cues(judged_views(questions, trials, test), count_holders(tables), test, images)
    write_table(verdicts.rows, folder / "verdicts.parquet")
    metrics = run_metrics(tables, test.expect, verdicts)
    conditions = condition_table(tables, test)
    accuracies = conditions.set_index("condition")["accuracy"].dropna()
    metrics |= {f"cof_accuracy_under/{slug(name.replace(' ', '-'))}": accuracy for name, accuracy in accuracies.items()}
    metrics |= {"cof_worst_accuracy": accuracies.min()} if len(accuracies) else {}
    if searches_further(test):
        metrics |= coverage(tables, test.search, target)
    return RunResults(
        test, data, folder, tables, trials.join(questions, on="question"), verdicts, conditions, metrics, recipe
    )
