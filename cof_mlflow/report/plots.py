"""Bar charts of CoF tables."""

import textwrap
import warnings
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cof_mlflow.evidence.verdict import FINDINGS
from cof_mlflow.report.formats import printable
from cof_mlflow.tables.cof import FREQUENCIES

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MAX_BARS = 20


def plot_table(table: pd.DataFrame, frequency: str, title: str, file: Path) -> None:
    """Save a bar chart of the first rows of a ranked table."""
    rows = table.dropna(subset=frequency).head(_MAX_BARS)
    names = rows["label"] if table["edit"].nunique() == 1 else rows["label"] + " · " + rows["edit"]
    figure = Figure(figsize=(8, 1.6 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [COLOURS[verdict in FINDINGS] for verdict in rows["verdict"]]
    bars = axes.barh(range(len(rows)), rows[frequency], color=colours, height=0.65)
    axes.set_yticks(range(len(rows)), [clip(name) for name in names], parse_math=False)
    if frequency == "count":
        axes.bar_label(bars, padding=4)
    else:
        axes.hlines(range(len(rows)), rows[f"{frequency}_low"], rows[f"{frequency}_high"], "#1b1f24", linewidth=1)
        notes = [
            f"{row.images_flipped} of {row.images_present} images"
            + (f" · {row.verdict}" if pd.notna(row.verdict) else "")
            for row in rows.itertuples()
        ]
        right_axis = axes.secondary_yaxis("right")
        right_axis.set_yticks(range(len(rows)), notes)
        right_axis.tick_params(length=0)
        right_axis.spines["right"].set_visible(False)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlim(0, 1)
    axes.invert_yaxis()
    axes.set_xlabel("\n".join(textwrap.wrap(f"{frequency}: {FREQUENCIES[frequency]}", 80)))
    axes.set_title(clip(title, 70), loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    save(figure, file)


def clip(text: str, width: int = 36) -> str:
    return printable(text if len(text) <= width else text[: width - 1] + "…")


def save(figure: Figure, file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, dpi=110)
