"""One function for each command. It calls the API, and prints the result to `out`."""

import os
import shlex
import sys
from collections.abc import Callable
from json import dumps
from pathlib import Path
from typing import Any, TextIO

import cof_mlflow as api
from cof_mlflow._util import disk_cache
from cof_mlflow._util.files import cache_folder
from cof_mlflow._util.sheets import as_csv
from cof_mlflow.api.explanation import Explanation, open_run
from cof_mlflow.api.repair_rounds import RepairFailed
from cof_mlflow.report.cue_tables import frequency_table, table_key
from cof_mlflow.report.formats import (
    as_json,
    as_markdown,
    as_records,
    as_text,
    percent,
    printable,
    readable_associations,
    readable_history,
    readable_sets,
)
from cof_mlflow.report.gate_result import gate_as_json, gate_as_markdown, gate_as_text
from cof_mlflow.report.groups import group_report
from cof_mlflow.report.scope import Scope
from cof_mlflow.report.summary import Point
from cof_mlflow.report.summary_text import (
    describe_data,
    key_as_markdown,
    key_as_text,
    summary_as_text,
    table_as_text,
    wrapped,
)
from cof_mlflow.tracking import PROJECT_RUN_VARIABLE
from cof_mlflow.tracking.links import REPORT, link, page_of, ui_command, where_to_see


def explain(out: TextIO, model: list[str] | None = None, json: bool = False, **options: Any) -> None:
    _run_models(out, "explain", model, options, json=json, verbose=True)


def scan(
    out: TextIO, model: list[str] | None = None, json: bool = False, verbose: bool = False, **options: Any
) -> None:
    _run_models(out, "scan", model, options, json=json, verbose=verbose)


def review(out: TextIO, /, json: bool = False, verbose: bool = False, **options: Any) -> None:
    _print_run(out, api.review(**options), json=json, verbose=verbose)


def subject(out: TextIO, /, **options: Any) -> None:
    api.subject(**options)


def images(out: TextIO, format: str = "text", **options: Any) -> None:
    from cof_mlflow.api.images import list_images

    rows = list_images(**options)
    if format == "json":
        print(as_json(rows), file=out)
    elif format == "csv":
        out.write(as_csv(rows.assign(labels=rows["labels"].map("; ".join), flipped=rows["flipped"].map("; ".join))))
    else:
        names = rows["path"].where(rows["split"] == "training").fillna(rows["image_id"])
        out.write("".join(f"{printable(name)}\n" for name in names))


def cache(out: TextIO, clear: bool = False) -> None:
    size = disk_cache.bytes_on_disk() / 1e6
    if clear:
        disk_cache.clear_cache()
        print(f"Deleted {size:,.0f} MB from {cache_folder()}.", file=out)
        return
    limit = f"{disk_cache.size_limit() / 1e9:g} GB ({disk_cache.LIMIT_VARIABLE})"
    print(f"{cache_folder()} holds {size:,.0f} MB. The limit is {limit}.", file=out)
    for section, entries in sorted(disk_cache.count_entries().items()):
        print(f"  {section}: {entries:,}", file=out)


def _print_run(out: TextIO, explanation: Explanation, *, json: bool, verbose: bool) -> None:
    run = open_run(explanation)
    if json:
        print(dumps({key: getattr(explanation, key) for key in ("run_id", "model_uri", "metrics")}), file=out)
    elif verbose or not run.summary.brief:
        _print_explanation(out, explanation)
        print(f"The report of run {run.run_id}: {where_to_see(link(run.page, REPORT))}", file=out)
    else:
        *points, next_step = run.summary.brief
        lines = ["The report has the pictures. It and --verbose have the evidence, and what was not tested:"]
        report = Point(heading="Report", lines=lines, command=where_to_see(link(run.page, REPORT)))
        if not run.summary.answer:
            print(printable(f"{run.info.run_name}: {describe_data(run.summary, run.metrics)}"), file=out)
        print(summary_as_text(run.summary, [*points, report, next_step], brief=True), file=out)
    out.flush()


def _run_models(
    out: TextIO, command: str, model: list[str] | None, options: dict[str, Any], *, json: bool, verbose: bool
) -> None:
    from cof_mlflow.cli.several_models import run_each

    if not model or len(model) == 1:
        _print_run(out, getattr(api, command)(model[0] if model else None, **options), json=json, verbose=verbose)
        return
    explanations = []
    for explanation in run_each(command, model, options):
        explanations.append(explanation)
        _print_run(out, explanation, json=json, verbose=verbose)
    # With --json, standard output holds one line for each model and nothing else.
    print(file=(comparison_out := sys.stderr if json else out))
    compare(comparison_out, explanations[0], explanations[1:], experiment=options.get("experiment"))


def compare(out: TextIO, baseline: Any, candidate: list[Any], json: bool = False, **options: Any) -> None:
    comparison = api.compare(baseline, *candidate, **options)
    if json:
        print(as_json(comparison.table), file=out)
    else:
        _print_comparison(out, comparison)
    report = where_to_see(link(page_of(comparison.run_id), REPORT))
    print(f"Comparison {comparison.run_id}: {report}", file=sys.stderr if json else out)


def gate(out: TextIO, format: str = "text", **options: Any) -> int:
    result = api.gate(**options)
    as_format = {"text": gate_as_text, "markdown": gate_as_markdown, "json": gate_as_json}[format]
    print(as_format(result.outcome, result.checks, Scope(result.tested, result.not_tested, result.accepted)), file=out)
    return 0 if result else 1


def history(out: TextIO, model_name: str, json: bool = False) -> None:
    rows = api.history(model_name)
    print(as_json(rows) if json else as_text(readable_history(rows)), file=out)


def table(out: TextIO, format: str = "text", **options: Any) -> None:
    run = api.load_run(options.pop("run"), name=options.pop("name", None))
    rows = api.cof_table(run, **options)
    if format in ("csv", "json"):
        print((as_csv if format == "csv" else as_json)(rows).rstrip("\n"), file=out)
    elif "auc" in rows or "sets" in options:
        cells = readable_associations(rows) if "auc" in rows else readable_sets(rows)
        print((as_text if format == "text" else as_markdown)(cells), file=out)
    else:
        cells = frequency_table(rows, options.get("frequency", "when_present"))
        key = table_key(cells, run.test, open_run(run).verdicts)
        if format == "text":
            print(as_text(cells), key_as_text(key), sep="\n\n", file=out)
        else:
            print(as_markdown(cells), key_as_markdown(key), sep="\n\n", file=out)


def show(out: TextIO, /, **options: Any) -> None:
    api.show(**options)


def attach(out: TextIO, **options: Any) -> None:
    api.attach(**options)


def segment(out: TextIO, /, **options: Any) -> None:
    table = api.segment(**options)
    print(as_text(table.assign(mean_area=table["mean_area"].map(percent)).astype(str)), file=out)


def repair(out: TextIO, json: bool = False, **options: Any) -> int:
    try:
        fixed = api.repair(**options)
    except RepairFailed as failure:
        print(failure, file=sys.stderr if json else out)
        return 1
    if json:
        about = {"model_uri": fixed.model_uri, "run_id": fixed.explanation.run_id, "repair_run_id": fixed.run_id}
        about |= {"comparison_run_id": fixed.comparison.run_id}
        print(dumps(about | {"metrics": fixed.explanation.metrics, "cues": as_records(fixed.table)}), file=out)
    else:
        print(fixed, f"Next: cof gate {shlex.quote(fixed.model_uri)} --no-shortcuts", sep="\n\n", file=out)
    return 0


def augment(out: TextIO, /, **options: Any) -> None:
    table = api.augment(**options)
    shares = {column: table[column].map(percent, na_action="ignore").fillna("") for column in table.columns[3:]}
    print(as_text(table.assign(**shares).astype(str).rename(columns={"label": "cue"})), file=out)


def demo(out: TextIO) -> None:
    from cof_mlflow.cli.demo import run_demo, use_local_store

    # Under `mlflow run` the caller chose the store. Its run stays as the launch record: the demo logs several.
    if os.environ.pop(PROJECT_RUN_VARIABLE, None) is None:
        use_local_store()
    biased, repaired, comparison, changes = run_demo()
    _print_explanation(out, biased)
    print(f"cof repair {biased.model_uri} --data TRAINING_IMAGES", changes, sep="\n", end="\n\n", file=out)
    _print_comparison(out, comparison)
    for explanation in (biased, repaired):
        print(f"cof gate {explanation.model_uri} --no-shortcuts", file=out)
        gate(out, candidate=explanation, no_shortcuts=True)
        print(file=out)
    # `make demo` does not activate its environment, so a bare `mlflow` may not be on the path.
    bin_folder = Path(sys.executable).parent
    prefix = f"{bin_folder.relative_to(Path.cwd())}{os.sep}" if bin_folder.is_relative_to(Path.cwd()) else ""
    print(f"To see the runs and the registry: {prefix}{ui_command()}", file=out)
    print("Then open http://127.0.0.1:5000 and switch to 'Model training'.", file=out)


def _print_explanation(out: TextIO, explanation: Explanation) -> None:
    run, metrics = open_run(explanation), explanation.metrics
    print(printable(f"{run.info.run_name}: {describe_data(run.summary, metrics)}"), end="\n\n", file=out)
    print(
        summary_as_text(run.summary, run.summary.points), table_as_text(run.summary), sep="\n\n", end="\n\n", file=out
    )
    if groups := group_report(run.images, run.file("segments.parquet").parent, run.test, {}):
        print(as_text(groups.cells), key_as_text([groups.key]), sep="\n\n", end="\n\n", file=out)
    if "cof_coverage" in metrics:
        shares = percent(metrics["cof_counterfactual_rate"]), percent(metrics["cof_coverage"])
        print("Editing one region flips {} of the images, and one or more {}:".format(*shares), end=" ", file=out)
        print(f"cof table {run.run_id} --sets", file=out)
        if (target := explanation.test.sets.target) is not None:
            print(
                printable(f"Sets turn {percent(metrics['cof_coverage_sets'])} of the others to '{target}'."), file=out
            )
    if run.summary.total_rows > len(run.summary.rows):
        print(f"The whole table, with the rare cues: cof table {run.run_id}", file=out)


def _print_comparison(out: TextIO, comparison: "api.Comparison") -> None:
    from cof_mlflow.report.comparison import KEY, MOST_LABELS, sections

    for finding, cells in sections(comparison.table, comparison.findings):
        print(wrapped(finding), as_text(cells), sep="\n\n", end="\n\n", file=out)
    print(key_as_text(KEY), end="\n\n", file=out)
    if (labels := comparison.table["label"].nunique()) > MOST_LABELS:
        print(f"All {labels} cues are in the run's tables/comparison.csv, and in --json.", file=out)


RUNNERS: dict[str, Callable[..., int | None]] = {
    runner.__name__: runner
    for runner in (
        scan,
        subject,
        review,
        images,
        explain,
        table,
        show,
        attach,
        compare,
        gate,
        history,
        repair,
        augment,
        segment,
        cache,
        demo,
    )
}
