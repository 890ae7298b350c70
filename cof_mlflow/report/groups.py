"""A run's groups for people: a table, and a few sentences."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.segment import CueKind
from cof_mlflow.evidence.verdict import FINDINGS, Verdicts
from cof_mlflow.report.formats import as_records, percent
from cof_mlflow.report.summary import Point
from cof_mlflow.report.wording import count, listed, with_name
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.groups import (
    CLASS_PREFIX,
    CUE_PREFIX,
    SMALL_GROUP,
    class_from_group,
    cues_by_group,
    group_table,
    has_groups,
    most_harmed,
    worst_group,
)
from cof_mlflow.tables.run_tables import RunTables

_MOST_GROUPS, _MOST_CLASSES, _MOST_CUES, _MOST_FINDINGS = 50, 3, 5, 2


class GroupReport:
    """Of a run whose images have groups. `names` say what its cues look like."""

    def __init__(self, images: pd.DataFrame, areas: pd.DataFrame, test: ShortcutTest, names: Mapping[str, str]) -> None:
        self.column, self._images, self._names = test.columns.group, images, names
        self.tables = {"groups": group_table(images, areas), "group_cues": cues_by_group(images, areas, test)}
        self._telling = self.tables["group_cues"].query("gives_group_away")
        self._lines = [*self._accuracy(), *self._class_from_group(), *self._group_from_cues()]
        self._findings: list[str] = []

    def add_findings(self, run: RunTables, verdicts: Verdicts, findings: pd.DataFrame) -> None:
        """`findings` are what `consequences` returns. No image has a probe, and the subject does no harm."""
        is_chosen = findings["verdict"].isin(FINDINGS) & ~findings["kind"].isin([CueKind.PROBE, CueKind.SUBJECT])
        self._findings = list(findings.loc[is_chosen, "label"])
        for row in as_records(findings[is_chosen].head(_MOST_FINDINGS)):
            if harm := most_harmed(run, verdicts, row["label"], row["class"]):
                self._lines.append(
                    f"{self._named(row['label'])} hurts '{harm.group}' most: {harm.misled} of its "
                    f"{count(harm.images, 'image')} are wrong in the way that this cue would cause, against "
                    f"{harm.share_elsewhere:.0%} of the others."
                )

    @property
    def points(self) -> list[Point]:
        return [Point(heading="Groups", lines=self._lines)] if self._lines else []

    @property
    def cells(self) -> pd.DataFrame:
        """The table as text, with the findings and the cues that tell the groups apart."""
        table, lines = self.tables["groups"], []
        cues = [
            label for label in dict.fromkeys([*self._findings, *self._telling["label"]]) if CUE_PREFIX + label in table
        ]
        for row in as_records(table.head(_MOST_GROUPS)):
            shares = pd.Series({key: row[key] for key in row if key.startswith(CLASS_PREFIX) and row[key]}, dtype=float)
            classes = (
                f"{key.removeprefix(CLASS_PREFIX)} {share:.0%}" for key, share in shares.nlargest(_MOST_CLASSES).items()
            )
            size = f"{row['images']:,}" + (f" in {count(row['units'], 'unit')}" if row["units"] < row["images"] else "")
            line = {"group": row["group"], "images": size + " (small)" * row["is_small"]}
            if table["accuracy"].notna().any():
                line["accuracy (95% interval)"] = "-" if row["accuracy"] is None else _with_interval(row)
            line["true classes"] = ", ".join(classes) or "-"
            lines.append(
                line | {with_name(label, self._names): f"{row[CUE_PREFIX + label]:.0%}" for label in cues[:_MOST_CUES]}
            )
        return pd.DataFrame(lines)

    @property
    def key(self) -> str:
        return (
            "A cue's column is the share of the group's images that have it, or that lie above a look's median. "
            f"A group is small with under {SMALL_GROUP} images or units. tables/groups.csv has all groups and cues."
        )

    def _accuracy(self) -> Iterator[str]:
        if (worst := worst_group(self._images)) is not None and self.tables["groups"]["accuracy"].nunique() > 1:
            size = count(worst["images"], "image") + ", a small group" * bool(worst["is_small"])
            yield f"The accuracy is lowest for '{worst['group']}' ({size}): {_with_interval(worst)}."

    def _class_from_group(self) -> Iterator[str]:
        if guess := class_from_group(self._images):
            yield (
                f"'{self.column}' gives the class away: a guess from it alone has a balanced accuracy of "
                f"{guess.by_group:.0%}, where chance gives {guess.overall:.0%}."
            )

    def _group_from_cues(self) -> Iterator[str]:
        if names := [self._named(label) for label in self._telling["label"]]:
            yield f"{listed(names)} give{'s' * (len(names) == 1)} the group away, so a model can tell the groups apart."

    def _named(self, label: str) -> str:
        return with_name(label, self._names, "'{}'")


def _with_interval(row: Mapping[str, float]) -> str:
    return f"{percent(row['accuracy'])} ({row['accuracy_low']:.0%} to {row['accuracy_high']:.0%})"


def group_report(
    images: pd.DataFrame, folder: Path, test: ShortcutTest, names: Mapping[str, str]
) -> GroupReport | None:
    return GroupReport(images, read_areas(folder / "segments.parquet"), test, names) if has_groups(images) else None
