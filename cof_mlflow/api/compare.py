"""Compares runs with a baseline, and logs the comparison as a run of its own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import slug
from cof_mlflow._util.log import logger
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_model_run
from cof_mlflow.api.options import CompareOptions
from cof_mlflow.config.shortcut_test import expected_labels
from cof_mlflow.core.schema import read_table
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.evidence.verdict import CONCERNS, Verdict, cue_verdicts
from cof_mlflow.report import comparison as comparison_report
from cof_mlflow.report.artifacts import save_tables
from cof_mlflow.report.comparison_page import MOST_ERRORS, ComparedRun, save_comparison
from cof_mlflow.report.formats import as_ui_markdown, markdown_text
from cof_mlflow.report.rendering import render
from cof_mlflow.report.thumbnails import THUMBNAILS_FILE, as_address
from cof_mlflow.tables.comparison import (
    SWAY,
    Judgement,
    changes,
    collapsed_class,
    judge_change,
    judged_changes,
    paired_answers,
    paired_flips,
)
from cof_mlflow.tables.conditions import condition_changes
from cof_mlflow.tables.groups import has_groups, worst_group
from cof_mlflow.tables.metrics import MAX_LABEL_METRICS
from cof_mlflow.tables.selection import explained_images
from cof_mlflow.tracking.comparable import check_comparable
from cof_mlflow.tracking.data import reopen_data
from cof_mlflow.tracking.links import REPORT, link, page_of, version_page, web_address
from cof_mlflow.tracking.registry import link_comparison
from cof_mlflow.tracking.runs import tracked_run
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.versions import key_of_run

_ACCURACY_COLUMNS = {
    "baseline": "baseline_accuracy",
    "candidate": "candidate_accuracy",
    **{column: f"accuracy_{column}" for column in ("change", "low", "high", "trend")},
}
_MEASURE_COLUMNS = {name: f"measure_{name}" for name in ("class", "baseline", "candidate", "change", "low", "high")}


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` returns.

    Attributes:
        run_id: The MLflow run that holds it.
        findings: A sentence for each candidate.
        table: A row for each candidate and label: both verdicts, the `judgement` (such as `better` or `worse`), and the
            `measure` that it rests on, with `measure_baseline`, `measure_candidate` and `measure_change`. It also has
            the flip rates as `baseline`, `candidate` and `change`, and the same for accuracy.
        new_errors: The images that the baseline gets right and a candidate gets wrong, with their classes.
        conditions: The same as `table` for the accuracy under each `condition` that both runs measured.
        images: The images that a candidate flips for a label differently, with their classes. The `outcome` is
            `fixed` for one that stopped flipping, and `broken` for one that started.
    """

    run_id: str
    findings: list[str]
    table: pd.DataFrame
    images: pd.DataFrame
    new_errors: pd.DataFrame
    conditions: pd.DataFrame

    def _repr_html_(self) -> str:
        sections = comparison_report.sections(self.table, self.findings)
        return render("notebook.html", sections=sections, notes=comparison_report.KEY)


@takes_options
def compare(
    baseline: str | Explanation,
    *candidate: str | Explanation | Sequence[str | Explanation],
    **options: Unpack[CompareOptions],
) -> Comparison:
    """Compare any number of runs with a baseline, image by image.

    Args:
        baseline: An `Explanation`, or what `load_run` takes with `name`.
        candidate: Likewise, one by one or as a list.

    Raises:
        CofError: If the runs differ in their data or their test.

    Example:
        >>> changes = cof.compare("models:/animals/1", "models:/animals/2").table.set_index("label")
        >>> changes.loc["top left", ["baseline_verdict", "candidate_verdict"]].tolist()
        ['shortcut', 'no evidence']
    """
    base = open_model_run(baseline, options["name"])
    loaded = [open_model_run(run, options["name"]) for given in candidate for run in as_list(given)]
    runs = list({run.run_id: run for run in loaded}.values())
    if not runs:
        raise CofError("Give a candidate to compare with the baseline.")
    for run in runs:
        check_comparable(base, run)
    tables, images, errors, conditions = zip(*(_compare_pair(base, run) for run in runs), strict=True)
    findings = [
        comparison_report.sentence(rows, under, base.model_title, collapsed_class(run.images, base.images))
        for rows, under, run in zip(tables, conditions, runs, strict=True)
    ]

    title = f"{', '.join(run.model_title for run in runs)} against {base.model_title} · {base.params['cof_test']}"
    with (
        tracked_run(title[:240], options["experiment"], runs[0].info.experiment_id) as writer,
        ScratchFolder() as scratch,
    ):
        result = Comparison(
            writer.run_id,
            findings,
            *(pd.concat(parts, ignore_index=True) for parts in (tables, images, errors, conditions)),
        )
        writer.log_params({"cof_baseline": base.run_id, "cof_candidates": ",".join(run.run_id for run in runs)})
        files = {"comparison": result.table, "changed_images": result.images, "new_errors": result.new_errors}
        save_tables(files | {"conditions": result.conditions}, Path(scratch, "tables"))
        comparison_report.plot_changes(result.table, base.model_title, Path(scratch, "plots", "comparison.png"))
        versions = list(map(_compared_run, (base, *runs)))
        pictured = _with_pictures(result.new_errors, base, runs)
        save_comparison(
            title,
            findings,
            result.table,
            result.images,
            pictured,
            result.conditions,
            versions,
            Path(scratch, "report.html"),
        )
        writer.log_files(Path(scratch))
        writer.log_table(result.table, "comparison.json")
        for step, rows in enumerate(tables):
            writer.log_metrics(_change_metrics(rows), step=step)
        note = [
            f"**{markdown_text(finding)}**\n\n{as_ui_markdown(cells)}"
            for finding, cells in comparison_report.sections(result.table, findings)
        ]
        links = [f"[Report of this comparison]({link(page_of(writer.run_id), REPORT)})", *map(_links, (base, *runs))]
        note = [" · ".join(links), *note, *map(markdown_text, comparison_report.KEY)]
        writer.log_tags({"mlflow.note.content": "\n\n".join(note), "cof_finding": " ".join(findings)})
    for run in (base, *runs):
        link_comparison(run, page_of(result.run_id))
    return result


def _links(run: StoredRun) -> str:
    title, params = markdown_text(run.model_title), run.params
    if key_of_run(params):
        title = f"[{title}]({link(version_page(params['cof_model_name'], params['cof_model_version']))})"
    return f"{title} ([its report]({link(run.page, REPORT)}))"


def _compare_pair(base: StoredRun, run: StoredRun) -> tuple[pd.DataFrame, ...]:
    """One candidate's table of changes, the images that the two flip differently, its new errors and the conditions."""
    pairs = paired_flips(base.tables, run.tables)
    if pairs.empty:
        raise CofError(
            f"{base.model_title} and {run.model_title} have no edited segment in common, so there is nothing to "
            f"compare."
        )
    judged = judged_changes(pairs, base.verdicts, run.verdicts)
    # The surroundings may have no edits, and then they get a row only if they matter.
    concerns = [label for side in (base, run) for label in side.verdicts.named(*CONCERNS, Verdict.MINOR)]
    judged = judged[judged["label"].isin([*pairs["label"].unique(), *concerns])]
    table = changes(pairs).rename(columns={"fell": "fixed", "rose": "broken"})
    table = table.merge(judged.drop(columns="is_expected").rename(columns=_MEASURE_COLUMNS), how="outer", sort=False)
    table = table.fillna(counts := dict.fromkeys(["images", "fixed", "broken"], 0)).astype(dict.fromkeys(counts, int))
    table = table.sort_values("measure_change", key=abs, ascending=False, kind="stable", ignore_index=True)
    for side, side_run in (("baseline", base), ("candidate", run)):
        table[f"{side}_verdict"] = table["label"].map(cue_verdicts(table, side_run.verdicts))
    answers = paired_answers(base.tables, run.tables)
    if len(answers) < (scored := max(side.images["correct"].count() for side in (base, run))):
        logger.warning(f"Accuracy is compared on {len(answers)} of {scored} images. Check both models' class names.")
    accuracy = changes(answers).reindex([0]).iloc[0]
    names = {"candidate_model": run.model_title, "candidate_run_id": run.run_id}
    table = table.assign(**{name: accuracy[column] for column, name in _ACCURACY_COLUMNS.items()}, **names)
    table = table.assign(**_worst_groups(base, run))
    images = _changed_images(pairs, base, run, names)
    wrong = images[(images["outcome"] == "fixed") & ~images["candidate_correct"].fillna(True)]
    judged = judged.set_index("label").loc[table["label"]].assign(candidate_verdict=list(table["candidate_verdict"]))
    expected = {UNRECOGNISED, *expected_labels(run.test.expect), *judged.index[judged["is_expected"]]}
    unwanted = set(table["label"]) - expected if run.test.expect or run.test.subject else set()
    unwanted |= {*base.verdicts.named(Verdict.SHORTCUT), *run.verdicts.named(Verdict.SHORTCUT)}
    has_collapsed = collapsed_class(run.images, base.images) is not None
    clear = {Judgement.BETTER.value: accuracy["low"] > 0, Judgement.WORSE.value: accuracy["high"] < 0}
    table = table.assign(
        judgement=[
            judge_change(row, is_unwanted=row.Index in unwanted, has_collapsed=has_collapsed).value
            for row in judged.itertuples()
        ],
        accuracy_judgement=next((name for name in clear if clear[name]), Judgement.UNCLEAR.value)
        if len(answers)
        else None,
        fixed_wrong=table["label"].map(wrong["label"].value_counts()).fillna(0).astype(int),
    )
    errors = answers.loc[answers["baseline"] & ~answers["candidate"], ["image_id"]].assign(**names)
    under = condition_changes([(side.tables, side.test) for side in (base, run)]).rename(columns={"label": "condition"})
    judgements = np.select([under["low"] > 0, under["high"] < 0], list(clear), Judgement.UNCLEAR.value)
    under = under[["condition", "images", "baseline", "candidate", "change", "low", "high"]].assign(
        judgement=judgements, **names
    )
    return table, images, _with_classes(errors, base, run).drop(columns="candidate_correct"), under


def _with_pictures(errors: pd.DataFrame, base: StoredRun, runs: list[StoredRun]) -> pd.DataFrame:
    """The first errors with a `picture` each, if the images are at hand and no run keeps its pixels private."""
    errors, items = errors.groupby("candidate_run_id").head(MOST_ERRORS), {}
    if len(errors) and not any(run.summary.private for run in (base, *runs)):
        with suppress(CofError):
            items = {item.image_id: item for item in reopen_data(base, None).items}
    return errors.assign(picture=[name in items and as_address(items[name].load()) for name in errors["image_id"]])


def _worst_groups(base: StoredRun, run: StoredRun) -> dict[str, Any]:
    """Each version's own worst group. The runs have the same images, so one of them having groups is enough."""
    grouped = next((side.images for side in (run, base) if has_groups(side.images)), run.images)
    columns: dict[str, Any] = {}
    for name, side in (("baseline", base), ("candidate", run)):
        images = side.images.drop(columns=["group", "unit"]).merge(grouped[["image_id", "group", "unit"]])
        if (worst := worst_group(images)) is not None:
            columns |= {f"{name}_worst_group": worst["group"], f"{name}_worst_group_accuracy": worst["accuracy"]}
    return columns if len(columns) == 4 else {}


def _changed_images(pairs: pd.DataFrame, base: StoredRun, run: StoredRun, names: dict[str, str]) -> pd.DataFrame:
    differing = pairs[pairs["baseline"] != pairs["candidate"]]
    images = differing[["label", "image_id"]].assign(
        outcome=np.where(differing["baseline"], "fixed", "broken"), **names
    )
    return _with_classes(images, base, run)


def _with_classes(images: pd.DataFrame, base: StoredRun, run: StoredRun) -> pd.DataFrame:
    before, after = (explained_images(side.images).set_index("image_id") for side in (base, run))
    classes = {"true_class": after["true_class"], "baseline_class": before["class"], "candidate_class": after["class"]}
    return images.join(pd.DataFrame(classes | {"candidate_correct": after["correct"]}), on="image_id")


def _compared_run(run: StoredRun) -> ComparedRun:
    thumbnails = None if run.summary.private else read_table(run.file(THUMBNAILS_FILE))
    return ComparedRun(run.model_title, run.run_id, web_address(link(run.page, REPORT)), run.tables, thumbnails)


def _change_metrics(rows: pd.DataFrame) -> dict[str, float]:
    most_common = rows.sort_values(["images", "label"], ascending=[False, True]).head(MAX_LABEL_METRICS)
    metrics = {f"cof_change/{slug(row.label)}": row.change for row in most_common.itertuples()}
    swayed = most_common[most_common["measure"] == SWAY]
    metrics |= {f"cof_sway_change/{slug(row.label)}": row.measure_change for row in swayed.itertuples()}
    metrics["cof_accuracy_change"] = rows["accuracy_change"].iloc[0]
    if "candidate_worst_group" in rows:
        after, before = rows[["candidate_worst_group_accuracy", "baseline_worst_group_accuracy"]].iloc[0]
        metrics["cof_worst_group_change"] = after - before
    return {key: float(value) for key, value in metrics.items() if pd.notna(value)}
