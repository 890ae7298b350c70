"""The report of a comparison: each label across the versions, and the images that they flip differently."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cof_mlflow.report.comparison import by_importance, measured, points
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.rendering import render
from cof_mlflow.report.thumbnails import as_addresses, key_of
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import counted_edits

_MOST_LABELS, _MOST_GROUPS, _EXAMPLES_PER_GROUP = 200, 8, 4
_CONSIDERED_PER_GROUP, MOST_ERRORS = 100, 24
_KEYS = ["image_id", "segment", "label", "edit"]


class ComparedRun(NamedTuple):
    title: str
    run_id: str
    address: str | None  # Of its report, if the store has a web address.
    tables: RunTables
    thumbnails: pd.DataFrame | None  # None for a private run.


def save_comparison(
    title: str,
    findings: list[str],
    table: pd.DataFrame,
    images: pd.DataFrame,
    errors: pd.DataFrame,
    conditions: pd.DataFrame,
    versions: Sequence[ComparedRun],
    file: Path,
) -> None:
    """`table` and `images` are those of the `Comparison`. `versions` start with the baseline."""
    ordered = by_importance(table)
    labels, by_label = list(ordered["label"].unique()), table.groupby("label", sort=False)
    private = any(version.thumbnails is None for version in versions)
    page = render(
        "comparison.html",
        title=title,
        findings=findings,
        versions=versions,
        accuracy=as_records(table.drop_duplicates("candidate_run_id").dropna(subset="accuracy_change")),
        labels={label: as_records(by_label.get_group(label)) for label in labels[:_MOST_LABELS]},
        all_labels=len(labels),
        groups=list(_example_groups(ordered, images, versions, private)),
        conditions={name: as_records(rows) for name, rows in conditions.groupby("condition", sort=False)},
        errors=as_records(errors),
        private=private,
        points=points,
        measured=measured,
    )
    file.write_text(page, encoding="utf-8")


def _example_groups(
    table: pd.DataFrame, images: pd.DataFrame, versions: Sequence[ComparedRun], private: bool
) -> Iterator[dict[str, Any]]:
    """Examples of the images that the table counts as having stopped or started to flip. The classes take turns."""
    pictures = {} if private else as_addresses(pd.concat(version.thumbnails for version in versions))
    # The images that have a picture come first, since they make the best examples.
    images = images.sort_values("image_id", key=lambda ids: ~ids.isin({key[0] for key in pictures}), kind="stable")
    shown = images.groupby(["candidate_run_id", "label", "outcome"]).head(_CONSIDERED_PER_GROUP)["image_id"]
    made = [counted_edits(version.tables.piece_with(set(shown)).results).query("made") for version in versions]
    edits = dict(zip((version.run_id for version in versions), made, strict=True))
    by_group = images.groupby(["candidate_run_id", "label", "outcome"])
    wanted = ((row, outcome) for row in table.itertuples() for outcome in ("broken", "fixed") if getattr(row, outcome))
    for (row, outcome), _ in zip(wanted, range(_MOST_GROUPS), strict=False):
        changed = by_group.get_group((row.candidate_run_id, row.label, outcome))
        flipping = edits[row.candidate_run_id if outcome == "broken" else versions[0].run_id]
        flips = flipping[flipping["flip"]].merge(changed[["label", "image_id"]])
        flips = flips.assign(is_bare=[key_of(flip) not in pictures for flip in as_records(flips)])
        flips = flips.sort_values("is_bare", kind="stable").drop_duplicates("image_id")
        flips = flips.assign(turn=flips.groupby("original_class").cumcount())
        chosen = flips.sort_values(["is_bare", "turn"], kind="stable").head(_EXAMPLES_PER_GROUP)
        answers = [as_records(chosen[_KEYS].merge(rows.drop_duplicates(_KEYS), how="left")) for rows in made]
        examples = [
            flip | {"pictures": pictures.get(key_of(flip), [])[:3], "answers": said}
            for flip, *said in zip(as_records(chosen), *answers, strict=True)
        ]
        about = {"label": row.label, "candidate": row.candidate_model, "outcome": outcome, "images": len(changed)}
        yield about | {"examples": examples}
