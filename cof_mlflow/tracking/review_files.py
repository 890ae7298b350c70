"""Copies a run's files for its review, with the new names. Neither the model nor the images are needed."""

import io
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cof_mlflow.core.schema import copy_table, read_table, write_table
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.engine.set_search import set_name
from cof_mlflow.report.artifacts import save_samples
from cof_mlflow.report.concepts import CONCEPTS_FOLDER, SUBJECT_PICTURE
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.pictures import Panels
from cof_mlflow.report.redraw import Sample
from cof_mlflow.report.samples import ChosenSamples
from cof_mlflow.report.thumbnails import THUMBNAILS_FILE, key_of
from cof_mlflow.tracking.stored_run import StoredRun


def copy_files(run: StoredRun, names: Mapping[str, str], folder: Path) -> None:
    shutil.copy(run.file("images.parquet"), folder)
    copy_table(run.file("segments.parquet"), folder, lambda rows: _renamed(rows, names))
    copy_table(run.file("results.parquet"), folder, lambda rows: _renamed_results(rows, names))
    if run.summary.training_location:
        shutil.copy(run.file("training_images.parquet"), folder)
        copy_table(run.file("training_segments.parquet"), folder, lambda rows: _renamed(rows, names))
    if run.has_model:  # Cues that get one name keep their own questions, so joining them hides no finding.
        write_table(_renamed(run.questions, names), folder / "questions.parquet")
        write_table(run.trials, folder / "trials.parquet")
    if run.summary.private:
        return
    if run.has_model:
        write_table(_renamed(read_table(run.file(THUMBNAILS_FILE)), names), folder / THUMBNAILS_FILE)
    if run.test.subject and run.test.subject.source != "all":
        shutil.copy(run.file(SUBJECT_PICTURE), folder)
    if any(concept.images for concept in run.summary.concepts):
        shutil.copytree(run.file(CONCEPTS_FOLDER), folder / CONCEPTS_FOLDER)


def samples_from_thumbnails(chosen: ChosenSamples, results: RunResults) -> list[str]:
    stored = {key_of(row): row for row in as_records(read_table(results.folder / THUMBNAILS_FILE))}
    samples = [
        Sample(
            row, Panels(*(np.asarray(Image.open(io.BytesIO(found[name]))) for name in Panels._fields if found[name]))
        )
        for row in as_records(chosen.pictured)
        if (found := stored.get(key_of(row)))
    ]
    save_samples(samples, results.folder)
    return []


def _renamed(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    return table.assign(label=table["label"].replace(dict(names)))


def _renamed_results(results: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    results = _renamed(results, names)
    members = results["labels"].dropna().map(lambda labels: [names.get(label, label) for label in labels])
    if len(members):
        results = results.assign(labels=members, label=members.map(set_name).combine_first(results["label"]))
    return results
