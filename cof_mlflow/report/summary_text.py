"""A run's summary as plain text for the terminal, and as Markdown for MLflow and the model card."""

import textwrap
from collections.abc import Iterator
from urllib.parse import urlencode

import pandas as pd

from cof_mlflow.report.formats import as_markdown, as_text, as_ui_markdown, markdown_code, markdown_text, printable
from cof_mlflow.report.summary import FINDING_PICTURE, HEADLINE_ROWS, Point, Summary
from cof_mlflow.report.wording import count

_WIDTH, _INDENT = 116, 15


def describe_data(summary: Summary, metrics: dict[str, float]) -> str:
    accuracy = f", with an accuracy of {metrics['cof_accuracy']:.1%}" if "cof_accuracy" in metrics else ""
    return f"{count(metrics['cof_images'], 'image')} from the data set '{summary.data_name}'{accuracy}"


def overview_cells(summary: Summary) -> pd.DataFrame:
    rows = [list(row.model_dump().values()) for row in summary.overview]
    return pd.DataFrame(rows, columns=["", "verdict", "sway (95% interval)", " "])


def _overview_as_text(summary: Summary) -> Iterator[str]:
    yield f"{'':20}{'verdict':14}sway (95% interval)"
    for row in summary.overview:
        start = f"  {row.kind:18}" + (f"{row.verdict:14}{row.sway:21}" if row.verdict else "")
        yield wrapped(row.detail, start) or start.rstrip()
    yield "  The sway is the share of images whose prediction a cue changes, beyond what a control edit does."


def summary_as_text(summary: Summary, points: list[Point], *, brief: bool = False) -> str:
    """With `brief`, the answer and the overview stand for the finding, if the run has them."""
    lines = [wrapped(summary.answer), "", *_overview_as_text(summary), ""] if summary.answer else []
    lines += [] if brief and lines else [wrapped(summary.finding)]
    for point in points:
        for number, line in enumerate(point.lines):
            heading = f"  {point.heading}" if number == 0 else ""
            lines.append(wrapped(line, heading.ljust(_INDENT)))
        if point.command:
            lines.append(" " * _INDENT + printable(point.command))
    return "\n".join(lines)


def table_as_text(summary: Summary) -> str:
    return "\n\n".join(filter(None, [as_text(summary.cells()) if summary.rows else "", key_as_text(summary.key)]))


def key_as_text(key: list[str]) -> str:
    return "\n".join(wrapped(line, "  ") for line in key)


def wrapped(text: str, start: str = "") -> str:
    """`text` in lines that fit a terminal. The first begins with `start`, and the others are indented as far."""
    wrapper = textwrap.TextWrapper(_WIDTH, start, " " * len(start), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(printable(text))


def artifact_address(run_id: str, path: str) -> str:
    """From any page of MLflow's, to the file itself."""
    return "get-artifact?" + urlencode({"path": path, "run_uuid": run_id})


def summary_as_markdown(summary: Summary, run_id: str | None, *, brief: bool = False) -> str:
    """With `brief`, it has only the answer and the next step. With a `run_id`, MLflow shows the picture."""
    parts = [f"**{markdown_text(summary.answer or summary.finding)}**"]
    if summary.answer:
        parts.append((as_ui_markdown if run_id else as_markdown)(overview_cells(summary)))
        parts.append(markdown_text(summary.finding))
    if summary.has_picture and run_id and not brief:
        address = artifact_address(run_id, FINDING_PICTURE)
        parts.append(f"![An example, as in the run's {FINDING_PICTURE}]({address})")
    if points := [point for point in summary.points if not brief or (summary.answer and point.command)]:
        parts.append("\n".join(map(_point_as_markdown, points)))
    return "\n\n".join(parts)


def _point_as_markdown(point: Point) -> str:
    command = [markdown_code(point.command)] if point.command else []
    return " ".join([f"- **{point.heading}:**", *map(markdown_text, point.lines), *command])


def table_as_markdown(summary: Summary, rows: int = HEADLINE_ROWS, *, in_ui: bool = True) -> str:
    """The first rows of the short table, and its key."""
    if not len(cells := summary.cells().head(rows)):
        return ""
    parts = [(as_ui_markdown if in_ui else as_markdown)(cells)]
    shown = f"These are {len(cells)} of {summary.total_rows} rows. " * (len(cells) < summary.total_rows)
    if note := shown + key_as_markdown(summary.key):
        parts.append(note.strip())
    return "\n\n".join(parts)


def key_as_markdown(key: list[str]) -> str:
    entries = (line.rpartition(": ") for line in key)
    return " ".join(f"*{markdown_text(term)}*: {markdown_text(meaning)}" for term, _, meaning in entries)
