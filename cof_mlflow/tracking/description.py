"""What people see of a version's history: its headline tags, and our marked block in its description."""

import re
from itertools import chain

from cof_mlflow._util.errors import format_names
from cof_mlflow._util.hashing import digest
from cof_mlflow.evidence.sways import within_limits
from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.gating.history import History
from cof_mlflow.gating.reasons import Outcome
from cof_mlflow.report.finding import NO_EVIDENCE
from cof_mlflow.report.formats import markdown_text
from cof_mlflow.report.gate_text import describe_standing
from cof_mlflow.report.run_page import FULL_TABLE
from cof_mlflow.report.summary import HEADLINE_ROWS
from cof_mlflow.report.summary_text import artifact_address, describe_data, summary_as_markdown, table_as_markdown
from cof_mlflow.report.wording import count, time_of, with_name
from cof_mlflow.tracking.history import ORIGINS_TAG, STANDING_TAG, HistoryReader
from cof_mlflow.tracking.links import REPORT, link
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.unity_catalog import MAX_TAG_BYTES

BEGIN, END = "<!-- cof:begin -->", "<!-- cof:end -->"
DESCRIPTION_LIMIT = 5_000  # The column's size. SQLite accepts more, which other databases would refuse.
_MAX_STATUS = 200
_MAX_RUN_IDS = MAX_TAG_BYTES // 33  # An id has 32 characters.
_STATUS_WORDS = {Verdict.SHORTCUT: "Shortcut", Verdict.RELIED_ON: "Relies on", Verdict.SUSPECTED: "Suspected shortcut"}

# From the last BEGIN before an END: if the owner deleted one marker, their text must not be taken for ours.
_BLOCK = re.compile(f"{BEGIN}(?:(?!{BEGIN}).)*?{END}", re.DOTALL)


def headline_tags(history: History, reader: HistoryReader, latest_run_id: str | None) -> dict[str, str | None]:
    """They cover all of the version's tests. None stands for a tag that should not be there."""
    tags: dict[str, str | None] = dict.fromkeys(["cof_gate", "cof_gate_reason", "cof_gate_run_id", "cof_suspected"])
    if deciding := history.last_gate:
        entry, gate = deciding
        tags["cof_gate"] = "passed" if gate.outcome == Outcome.PASSED else "failed"
        tags["cof_gate_reason"] = "Inconclusive. " * (gate.outcome == Outcome.INCONCLUSIVE) + gate.reason
        tags["cof_gate_run_id"] = entry.run_id

    standing = history.standing_findings
    tags |= linking_tags(history)
    shortcuts, suspected = (
        list(dict.fromkeys(finding.label for finding, _ in standing if finding.verdict == verdict))
        for verdict in (Verdict.SHORTCUT, Verdict.SUSPECTED)
    )
    current = [entry for run_id, entry in history.entries.items() if run_id in history.current]
    if current or standing or history.lost:
        is_clear = not (standing or history.lost) and all(entry.judged for entry in current)
        tags["cof_shortcuts"] = _listed(shortcuts) if shortcuts or is_clear else "unknown"
        tags["cof_suspected"] = _listed(suspected) if suspected else None
    if standing:
        finding, entry = standing[0]
        run = reader.stored_run(entry) if finding == entry.findings[0] else None
        tags["cof_finding"] = run.summary.finding if run else describe_standing(standing[:1])
    elif run := reader.stored_run(history.entries.get(latest_run_id or "")):
        tags["cof_finding"] = run.summary.finding
    return tags


def linking_tags(history: History) -> dict[str, str | None]:
    """They lead to the parts of the history that a search for the version's own runs might not find."""
    accusing = dict.fromkeys([*history.lost, *(one.entry.run_id for one in history.standing_findings)])
    return {
        STANDING_TAG: " ".join(list(accusing)[:_MAX_RUN_IDS]) or None,
        ORIGINS_TAG: " ".join(history.origins) or None,
    }


def _listed(labels: list[str]) -> str:
    """As many names as a tag holds, and the number of the others."""
    lists = [format_names(labels, limit) for limit in range(8, 0, -1)]
    return next((text for text in lists if len(text.encode()) <= MAX_TAG_BYTES), lists[-1])


def description_with_tables(description: str, history: History, reader: HistoryReader) -> str | None:
    """The description with the largest block that fits; None if even the shortest does not."""
    runs = [run for run_id in history.current if (run := reader.stored_run(history.entries.get(run_id)))]
    newest = {(one.entry.test, *one.finding[:2]): one for one in history.standing_findings[::-1]}
    earlier = [one for one in newest.values() if one.entry.run_id not in history.current]
    if not history.current and not earlier:
        return description
    before, *after = _BLOCK.split(_without_status_line(description))
    if not after and before:
        before += "\n\n"
    # The list of versions shows the description's first line as it is typed, so that must not be a marker.
    status = markdown_text(_status_line(history, runs))
    opening = BEGIN if before else f"{status}\n\n{BEGIN}\n{_status_mark(status)}"
    room = DESCRIPTION_LIMIT - len(before) - len("".join(after))
    notes = [*_gate_notes(history, reader), *(f"**{markdown_text(describe_standing([one]))}**" for one in earlier[:3])]
    gated = history.last_gate and history.last_gate[0].run_id
    sizes = [
        *((rows, False) for rows in range(HEADLINE_ROWS, 3, -1)),
        *((rows, True) for rows in range(HEADLINE_ROWS, -1, -1)),
    ]
    bodies = (
        "\n\n".join([*notes, *(_section(run, *size, is_gated=run.run_id == gated) for run in runs)]) for size in sizes
    )
    links = " · ".join(f"[CoF: {markdown_text(run.params['cof_test'])}]({link(run.page)})" for run in runs)
    blocks = (
        f"{opening}\n\n{body}\n\n{END}" for body in chain(bodies, [links, "CoF tables: see the `cof_run_id` tags."])
    )
    return next((before + block + "".join(after) for block in blocks if len(block) <= room), None)


def _status_line(history: History, runs: list[StoredRun]) -> str:
    gate = history.last_gate
    opening = f"Gate {gate[1].outcome}. " if gate else ""
    if standing := history.standing_findings:
        verdict = standing[0].finding.verdict
        labels = dict.fromkeys(
            with_name(finding.label, entry.run.verdicts.names if entry.run else {})
            for finding, entry in standing
            if finding.verdict == verdict
        )
        return f"{opening}{_STATUS_WORDS[Verdict(verdict)]}: {format_names(labels, 3)}."[:_MAX_STATUS]
    is_clear = len(runs) == len(history.current) and not history.lost
    is_clear &= all(run.summary.finding.startswith(NO_EVIDENCE) and run.verdicts.untested.empty for run in runs)
    if allowed := [label for run in runs for label in within_limits(run.verdicts, run.test.allow)]:
        return f"{opening}Allowed as a risk: {format_names(sorted(allowed), 3)}."[:_MAX_STATUS]
    return opening + ("No evidence of a shortcut." if is_clear else "Shortcuts are not ruled out.")


def _status_mark(line: str) -> str:
    """By this the block knows the line above it as its own. A line that the owner has changed is the owner's."""
    return f"<!-- cof:status {digest(line)[:8]} -->"


def _without_status_line(description: str) -> str:
    match = re.search(rf"^([^\r\n]+)\s+(?={BEGIN}\s+(<!-- cof:status \w+ -->))", description, re.MULTILINE)
    if match and match[2] == _status_mark(match[1]):
        return description[: match.start()] + description[match.end() :]
    return description


def _gate_notes(history: History, reader: HistoryReader) -> list[str]:
    if history.last_gate is None:
        return []
    entry, gate = history.last_gate
    which = "the test" if entry.run_id in history.current else "an earlier run of the test"
    heading = f"**The gate on {which} '{markdown_text(entry.test)}': {gate.outcome}**, {time_of(gate.at)}."
    if gate.artifact and (run := reader.stored_run(entry)):
        heading += f" [All that it said]({link(run.page, f'/artifacts/{gate.artifact}')})"
    return [heading, "\n".join(f"- {markdown_text(line)}" for line in gate.lines or [gate.reason])]


def _section(run: StoredRun, rows: int, brief: bool, *, is_gated: bool) -> str:
    """Once the gate has answered, the advice to ask it is left out."""
    points = [one for one in run.summary.points if not (is_gated and (one.command or "").startswith("cof gate"))]
    summary = run.summary.model_copy(update={"points": points})
    facts = [
        f"The test '{markdown_text(run.params['cof_test'])}', on {markdown_text(describe_data(summary, run.metrics))}"
    ]
    if summary.warnings:
        facts.append(f"{count(len(summary.warnings), 'warning')} in the report")
    # Runs of earlier releases have neither points nor a readable full table.
    pages = {
        "report": REPORT,
        "run": "",
        "full table": f"/artifacts/{FULL_TABLE if summary.points else 'tables/cof.csv'}",
    }
    facts += [f"[{name}]({link(run.page, path)})" for name, path in pages.items()]
    # MLflow's frame is too narrow on a phone. The downloaded file opens by itself, and needs no network.
    facts.append(f"[report as a file]({artifact_address(run.run_id, 'report.html')})")
    if run.comparison_page:
        facts.append(f"[comparison]({link(run.comparison_page, REPORT)})")
    parts = [" · ".join(facts), summary_as_markdown(summary, run.run_id, brief=brief), table_as_markdown(summary, rows)]
    return "\n\n".join(filter(None, parts))
