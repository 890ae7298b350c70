"""A run's report, its model card and its full table."""

import gzip
import json
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, has_guessed_subject, probe_labels
from cof_mlflow.core.schema import read_table
from cof_mlflow.core.segment import REMAINDERS, SUBJECT, UNRECOGNISED
from cof_mlflow.cues.conditions import BACKDROP, BUILT_IN
from cof_mlflow.engine.compute import RunResults
from cof_mlflow.report.concepts import example_addresses
from cof_mlflow.report.cue_tables import SWAY_MEANING, VERDICT_MEANINGS, describe_rule, frequency_table, table_key
from cof_mlflow.report.finding import Conclusion
from cof_mlflow.report.formats import as_markdown, as_records, markdown_text, readable_sets
from cof_mlflow.report.page_data import Pictures, card, page_data
from cof_mlflow.report.rendering import render
from cof_mlflow.report.samples import ChosenSamples
from cof_mlflow.report.summary import Summary
from cof_mlflow.report.summary_text import describe_data, summary_as_markdown, table_as_markdown
from cof_mlflow.report.thumbnails import THUMBNAILS_FILE, as_addresses
from cof_mlflow.report.wording import edit_effects
from cof_mlflow.tables.cof import FREQUENCIES
from cof_mlflow.tables.selection import single_edits
from cof_mlflow.tables.sets import set_table
from cof_mlflow.tables.warnings import without_image_names

FULL_TABLE = "cof_table.md"
_MOST_SKIPPED, _MOST_LABEL_SETS, _MOST_FINDINGS = 100, 8, 12


class TestRecord(NamedTuple):
    """What a summary records of the test, as `Summary` describes these fields."""

    test_parts: dict[str, str]
    in_memory: list[str]


class RunIdentity(NamedTuple):
    title: str
    run_id: str
    model_uri: str
    params: dict[str, Any]
    test: TestRecord


@dataclass(frozen=True)
class RunPage:
    run: RunIdentity
    results: RunResults
    summary: Summary
    conclusion: Conclusion
    table: pd.DataFrame  # The ranked CoF table.

    def save_report(self, chosen: ChosenSamples, file: Path) -> None:
        tables, verdicts = self.results.tables, self.results.verdicts
        pictures = {} if self.summary.private else as_addresses(read_table(file.with_name(THUMBNAILS_FILE)))
        data = page_data(tables, verdicts, chosen, pictures) | {
            "runId": self.run.run_id,
            "private": self.summary.private,
            "effects": list(edit_effects(self.results.test).items()),
            "guesses": [(concept.label, concept.guess) for concept in self.summary.concepts],
        }
        skipped = tables.images.dropna(subset="error")
        failed = tables.gather(lambda piece: single_edits(piece.results).dropna(subset="error").head(_MOST_SKIPPED))
        findings = self.conclusion.concerns[:_MOST_FINDINGS]
        others = {one.label for one in self.summary.concepts if one.images}.difference(row.label for row in findings)
        page = render(
            "run.html",
            **self._facts(),
            data=b64encode(gzip.compress(json.dumps(data, allow_nan=False).encode(), 6, mtime=0)).decode(),
            multilabel=data["multilabel"],
            frequencies=FREQUENCIES,
            verdict_meanings=VERDICT_MEANINGS,
            rule=describe_rule(self.results.test.tolerance),
            sway_meaning=SWAY_MEANING,
            findings=[self._finding(row, chosen, pictures) for row in findings],
            other_concepts={label: self._to_judge(label) for label in others},
            sets=[card(row, pictures) for row in as_records(chosen.sets)],
            label_sets=readable_sets(set_table(tables).groupby("search").head(_MOST_LABEL_SETS)),
            conditions=self._conditions(chosen, pictures),
            has_guess=has_guessed_subject(self.results.test),
            groups=self.conclusion.groups,
            skipped=as_records(skipped.head(_MOST_SKIPPED)),
            failed=as_records(failed.head(_MOST_SKIPPED)),
            examples=example_addresses(self.summary.concepts, file.parent),
        )
        file.write_text(page, encoding="utf-8")

    def _conditions(self, chosen: ChosenSamples, pictures: Pictures) -> list[dict[str, Any]]:
        """Each with its strength in words, and the pictures and answers of one image."""
        examples = {row["condition"]: card(row, pictures) for row in as_records(chosen.conditions)}
        strengths = {name: one.strength for name, one in BUILT_IN.items()} | {BACKDROP: "the subject on your photos"}
        return [
            row | {"strength": strengths.get(row["condition"], ""), "example": examples.get(row["condition"])}
            for row in as_records(self.results.conditions)
        ]

    def _finding(self, row: Any, chosen: ChosenSamples, pictures: Pictures) -> dict[str, Any]:
        examples = as_records(chosen.evidence[chosen.evidence["label"] == row.label])
        return {
            "label": row.label,
            "sentence": self.conclusion.sentence(row),
            "points": list(self.conclusion.points_on(row)),
            "cards": [card(example, pictures) for example in examples],
            "cue": None if row.label in (UNRECOGNISED, SUBJECT) else self._to_judge(row.label),
        }

    def _to_judge(self, label: str) -> dict[str, Any]:
        """What a cue's review fields show. Only a region can be renamed."""
        return {
            "name": self.results.verdicts.names.get(label, ""),
            "is_region": label not in (*self.results.test.looks, *probe_labels(self.results.test), *REMAINDERS),
            "is_expected": label in self.results.test.expect.get(EVERY_CLASS, []),
        }

    def save_model_card(self, file: Path) -> None:
        text = render(
            "model_card.md",
            **self._facts(),
            warnings=map(without_image_names, self.summary.warnings),
            conclusion=summary_as_markdown(self.summary, None),
            table=table_as_markdown(self.summary, in_ui=False),
            classes=self.results.tables.images["true_class"].value_counts().to_dict(),
        )
        file.write_text(text, encoding="utf-8")

    def save_full_table(self, file: Path) -> None:
        cells = frequency_table(self.table, *reversed(FREQUENCIES))
        key = "\n".join(
            f"- {markdown_text(line)}" for line in table_key(cells, self.results.test, self.results.verdicts)
        )
        heading = f"# The Counterfactual Frequency (CoF) table of {markdown_text(self.run.title)}"
        exact = "`tables/cof.csv` has the exact figures with their intervals, and the files beside it split them up."
        file.write_text("\n\n".join([heading, as_markdown(cells), key, exact]) + "\n", encoding="utf-8")

    def _facts(self) -> dict[str, Any]:
        facts = {name: getattr(self.results, name) for name in ("test", "metrics", "verdicts")}
        facts |= {"summary": self.summary, "data_line": describe_data(self.summary, self.results.metrics)}
        return facts | {"title": self.run.title, "run_id": self.run.run_id, "params": self.run.params}
