"""Writes a run's tables, charts and sample pictures."""

from pathlib import Path

import pandas as pd

from cof_mlflow.core.hashing import slug
from cof_mlflow.report.formats import as_csv
from cof_mlflow.report.pictures import draw_counterfactual
from cof_mlflow.report.plots import plot_table
from cof_mlflow.report.redraw import Sample
from cof_mlflow.report.summary import headline
from cof_mlflow.tables.cof import rank

_MOST_SAMPLES = 24


def save_tables(tables: dict[str, pd.DataFrame], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        # The byte-order mark is how Excel tells UTF-8.
        (folder / f"{name}.csv").write_text(as_csv(table), encoding="utf-8-sig")


def save_plots(table: pd.DataFrame, title: str, folder: Path) -> None:
    if not table.empty:
        plot_table(headline(table), "when_present", title, folder / "when_present.png")
        plot_table(rank(table, "count"), "count", title, folder / "count.png")


def save_samples(samples: list[Sample], folder: Path) -> None:
    """The first counterfactuals. The fragile images' rows, which have `flips`, are for the report alone."""
    shown = [(row, panels) for row, panels in samples if row["role"] == "segment" and row["flips"] is None]
    for number, (row, panels) in enumerate(shown[:_MOST_SAMPLES], start=1):
        folder.mkdir(exist_ok=True)
        draw_counterfactual(panels, row).save(folder / f"{slug(row['label'])}_{number:02}.png", compress_level=1)
