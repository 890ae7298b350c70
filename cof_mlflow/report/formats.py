"""Formats a table as text, Markdown or JSON. A label is always shown as plain text, and never acts as markup."""

import io
import json
import re
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cof_mlflow._util.errors import format_names

_TEXT_COLUMNS = ("class", "true class", "cue", "label", "labels", "edit", "position", "verdict", "sway (95% interval)")


def percent(ratio: float | None) -> str:
    return "-" if ratio is None or pd.isna(ratio) else f"{ratio:z.1%}"


def readable_associations(table: pd.DataFrame) -> pd.DataFrame:
    """The table of a scan without a model, as text."""
    lines = []
    for row in as_records(table):
        shares = (
            "-" if row["in_class"] is None else f"{row['in_class']:.0%} of the class, {row['elsewhere']:.0%} of others"
        )
        measured = ["-"] * 5
        if row["auc"] is not None:
            auc = [f"{row['auc']:.2f}", f"{row['auc_low']:.2f}-{row['auc_high']:.2f}"]
            measured = [row["class"], row["direction"] or shares, *auc, "yes" if row["gives_class_away"] else "no"]
        lines.append([row["label"], row["kind"] or "-", *measured])
    return pd.DataFrame(lines, columns=["cue", "kind", "class", "how", "AUC", "95% interval", "gives the class away"])


def readable_sets(table: pd.DataFrame) -> pd.DataFrame:
    return table[["search", "labels"]].assign(
        of_images=table["of_images"].map(percent),
        images=[f"{row.images_flipped}/{row.images_in_group}" for row in table.itertuples()],
        mean_segments=table["mean_segments"].map("{:.1f}".format),
    )


def readable_history(history: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for row in as_records(history):
        version = " ".join([f"v{row['version']}", *(f"@{alias}" for alias in row["aliases"])])
        if row["run_id"] is None:
            lines.append([version, "-", "-", "-", "-", "never tested", "-", "-"])
            continue
        findings = [
            f"{label} ({verdict}{'' if label in row['standing'] else ', no longer standing'})"
            for key, verdict in (("shortcuts", "shortcut"), ("relied_on", "relied on"), ("suspected", "suspected"))
            for label in row[key]
        ]
        gates = " → ".join(gate["outcome"] for gate in row["gates"]) or "-"
        started, run = row["started"][:16].replace("T", " "), row["run_id"] + " (current)" * row["current"]
        lines.append(
            [version, started, row["test"], row["data"], str(row["images"]), format_names(findings, 3), gates, run]
        )
    return pd.DataFrame(
        lines, columns=["version", "started (UTC)", "test", "data", "images", "findings", "gate", "run"]
    )


def _is_numeric(column: pd.Series) -> bool:
    return column.name not in _TEXT_COLUMNS and all(re.match(r"[-+\d]", cell) for cell in column)


def as_text(cells: pd.DataFrame) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, column in cells.items():
        table.add_column(Text(name), justify="right" if _is_numeric(column) else "left")
    for row in cells.itertuples(index=False):
        table.add_row(*(Text(printable(cell)) for cell in row))
    buffer = io.StringIO()
    Console(file=buffer, width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def printable(text: str) -> str:
    """`text` on one line, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def markdown_text(text: str) -> str:
    """`text` with no markup left active: no HTML, link, emphasis or cell border."""
    escaped = re.sub(
        r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@(?=\w+\.)", r"\\\g<0>", printable(text)
    )
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_code(text: str) -> str:
    """`text` as inline code, inside more backticks than it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"


def as_markdown(cells: pd.DataFrame, gap: str = "") -> str:
    rule = ["--:" if _is_numeric(column) else ":--" for _, column in cells.items()]
    rows = [
        map(markdown_text, cells.columns),
        rule,
        *(map(markdown_text, row) for row in cells.itertuples(index=False)),
    ]
    return "\n".join(f"| {(' | ' if row is rule else f'{gap} | ').join(row)} |" for row in rows)


def as_ui_markdown(cells: pd.DataFrame) -> str:
    """A Markdown table with a space after each cell, for MLflow's descriptions and notes.

    MLflow draws those tables without padding, so `hue:60` and `4.0%` would read as 604.0%.
    """
    return as_markdown(cells, gap="&emsp;")


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def as_json(table: pd.DataFrame) -> str:
    return json.dumps(as_records(table), allow_nan=False)
