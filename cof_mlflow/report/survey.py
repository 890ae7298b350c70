"""Writes the summary, the table and the page of a scan without a model."""

from collections.abc import Mapping

import pandas as pd

from cof_mlflow._util.errors import format_names
from cof_mlflow._util.redaction import redact_uri
from cof_mlflow.config.shortcut_test import Expect, expected_mask, has_guessed_subject
from cof_mlflow.core.segment import CueKind
from cof_mlflow.cues.looks import cue_names
from cof_mlflow.engine.survey import Survey
from cof_mlflow.report.artifacts import Artifacts, save_summary, save_tables
from cof_mlflow.report.concepts import describe_concepts, example_addresses
from cof_mlflow.report.formats import as_records, readable_associations
from cof_mlflow.report.groups import group_report
from cof_mlflow.report.rendering import render
from cof_mlflow.report.run_page import RunIdentity
from cof_mlflow.report.summary import HEADLINE_ROWS, ConceptSummary, Point, Summary
from cof_mlflow.report.wording import cue_name

_AUC_KEY = "AUC: the chance that an image of the class shows more of the cue than another image; 0.5 tells nothing."
_GUESS = "It is a guess{shown}. To correct it, give masks of a few images as --subject."
_NEXT_STEP = Point(
    heading="Next",
    lines=["No model was tested, so these are only shortcuts that a model could learn. To see whether one did:"],
    command="cof scan --model MODEL --data IMAGES",
)


def write_survey(survey: Survey, run: RunIdentity, *, private: bool) -> Artifacts:
    table, folder = with_cue_names(survey.associations, survey.suggested_names), survey.folder
    concepts = describe_concepts(survey.test, survey.images, folder, survey.suggested_names)
    cells = readable_associations(table)
    groups = group_report(survey.images, folder, survey.test, cue_names(table["label"], survey.suggested_names))
    is_guess = has_guessed_subject(survey.test)
    guess = {"Subject": _GUESS.format(shown="" if private else ", which the report shows")} if is_guess else {}
    notes = [Point(heading=heading, lines=[text]) for heading, text in (guess | survey.notes).items()]
    summary = Summary(
        model_uri=run.model_uri,
        recipe="no model",
        data_name=survey.data.name,
        data_location=redact_uri(survey.data.location),
        finding=_finding(table, concepts, survey.test.expect),
        shortcuts=None,
        warnings=survey.warnings,
        private=private,
        concepts=concepts,
        columns=list(cells.columns),
        rows=cells.head(HEADLINE_ROWS).to_numpy().tolist(),
        total_rows=len(cells),
        key=[_AUC_KEY],
        points=[*(groups.points if groups else ()), *notes, _NEXT_STEP],
        **run.test._asdict(),
    )
    summary = save_summary(summary, survey.test, folder)
    save_tables({"class_cues": table} | (groups.tables if groups else {}), folder / "tables")
    page = render(
        "survey.html",
        title=run.title,
        summary=summary,
        cells=cells,
        groups=groups,
        is_guess=is_guess,
        examples=example_addresses(concepts, folder),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
    return Artifacts(summary, table)


def with_cue_names(table: pd.DataFrame, of_concepts: Mapping[str, str]) -> pd.DataFrame:
    names = cue_names(table["label"], of_concepts)
    return table.assign(name=[names.get(label, "") for label in table["label"]])


def _finding(table: pd.DataFrame, concepts: list[ConceptSummary], expect: Expect) -> str:
    if table["auc"].isna().all():
        return (
            "The images have no true classes to give away, so this scan only lists what recurs in them. Put each "
            "class in a subfolder of at least 4 images, or give --model."
        )
    is_subject = (table["kind"] == CueKind.SUBJECT) | expected_mask(table.assign(original_class=table["class"]), expect)
    telling = as_records(table[table["gives_class_away"] & ~is_subject])
    if not telling:
        aside = ", the likely subject and the expected cues aside" if table["gives_class_away"].any() else ""
        return f"No cue was found that gives the class away{aside}."
    first = telling[0]
    if first["direction"]:
        how = f"its images are {first['direction']} than the others"
    else:
        how = f"{first['in_class']:.0%} of its images have it, and {first['elsewhere']:.0%} of the others"
    others = f" So may {format_names((row['label'] for row in telling[1:]), 4)}." if telling[1:] else ""
    return (
        f"{cue_name(first['label'], concepts)} gives the class '{first['class']}' away: {how} (AUC {first['auc']:.2f}, "
        f"95% interval {first['auc_low']:.2f} to {first['auc_high']:.2f}). A model could learn it.{others}"
    )
