"""A scan without a model: segments and measures the images, and finds the cues that give their class away."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cof_mlflow._util.errors import ImageError
from cof_mlflow._util.progress import progress
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core import schema
from cof_mlflow.core.schema import read_table, table_writer
from cof_mlflow.datasets.dataset import Dataset, DataSource
from cof_mlflow.engine.concept_names import name_concepts
from cof_mlflow.engine.explainer import picture_columns
from cof_mlflow.engine.segmentation import Segmentation
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.associations import association_table
from cof_mlflow.tables.warnings import data_warnings


@dataclass(frozen=True)
class Survey:
    """All that one test found out about the data alone."""

    test: ShortcutTest
    data: DataSource
    folder: Path  # Holds the three Parquet files of any run. The results have no rows.
    images: pd.DataFrame
    associations: pd.DataFrame
    suggested_names: dict[str, str]
    notes: dict[str, str]  # Sentences for the summary, by their heading.

    @property
    def metrics(self) -> dict[str, float]:
        skipped = self.images["error"].notna().sum()
        metrics = {"cof_images": len(self.images) - skipped, "cof_images_skipped": skipped}
        if self.associations["auc"].notna().any():
            metrics["cof_class_cues"] = self.associations["gives_class_away"].sum()
        return {key: float(value) for key, value in metrics.items()}

    @property
    def warnings(self) -> list[str]:
        return data_warnings(self.images)


def survey_dataset(dataset: Dataset, test: ShortcutTest, segmentation: Segmentation, folder: Path) -> Survey:
    pq.write_table(schema.RESULTS.empty_table(), folder / "results.parquet")
    with (
        table_writer(folder / "images.parquet", schema.IMAGES) as add_images,
        table_writer(folder / "segments.parquet", schema.SEGMENTS) as add_segments,
        progress("Measuring", len(dataset.items)) as advance,
    ):
        for item in dataset.items:
            row: dict[str, Any] = {"image_id": item.image_id, "content_hash": item.content_hash}
            row |= {"true_class": item.true_class} | dataset.manifest_columns.get(item.image_id, {})
            try:
                image = item.load()
                segmented = segmentation(image, item.image_id)
            except ImageError as error:
                row["error"] = str(error)
            else:
                row |= picture_columns(item, image, test) | segmented.columns
                add_segments(pa.Table.from_pylist([one.row(item.image_id) for one in segmented.found], schema.SEGMENTS))
            add_images(pa.Table.from_pylist([row], schema.IMAGES))
            advance()
    images = read_table(folder / "images.parquet")
    table = association_table(images, read_areas(folder / "segments.parquet"), test)
    names, notes = name_concepts(table.loc[table["gives_class_away"], "label"], test, dataset, folder)
    return Survey(test, dataset, folder, images, table, names, notes)
