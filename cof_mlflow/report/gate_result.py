"""A gate's answer for a terminal, a notebook, a pull request and a program."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from cof_mlflow.gating.reasons import Outcome, Reason
from cof_mlflow.report.formats import markdown_text, printable
from cof_mlflow.report.gate_text import describe_reason
from cof_mlflow.report.rendering import render
from cof_mlflow.report.scope import Scope

_MARKS = {Outcome.PASSED.value: "ok", Outcome.INCONCLUSIVE.value: "OPEN", Outcome.FAILED.value: "FAIL"}


@dataclass(frozen=True)
class Check:
    name: str
    code: str
    outcome: str
    passed: bool
    reason: str


def checks_of(reasons: Iterable[Reason]) -> list[Check]:
    return [
        Check(code.check, code.name.lower(), code.outcome.value, code.outcome == Outcome.PASSED, describe_reason(one))
        for one in reasons
        for code in [one.code]
    ]


def gate_as_text(outcome: str, checks: Sequence[Check], scope: Scope) -> str:
    lines = [f"Gate {outcome}.", *(f"  {_MARKS[check.outcome]:4} {check.name}: {check.reason}" for check in checks)]
    for heading, sentences in _sections(scope):
        lines += [f"{heading}:", *(f"  - {sentence}" for sentence in sentences)]
    return "\n".join(map(printable, lines))


def gate_as_markdown(outcome: str, checks: Sequence[Check], scope: Scope) -> str:
    lines = [f"### Gate {outcome}", "", "| Outcome | Check | Code | Reason |", "| :-- | :-- | :-- | :-- |"]
    lines += [f"| {one.outcome} | {one.name} | `{one.code}` | {_comment_text(one.reason)} |" for one in checks]
    for heading, sentences in _sections(scope):
        lines += ["", f"**{heading}**", "", *(f"- {_comment_text(sentence)}" for sentence in sentences)]
    return "\n".join(lines)


def gate_as_json(outcome: str, checks: Sequence[Check], scope: Scope) -> str:
    return json.dumps({"outcome": outcome, "checks": [asdict(check) for check in checks], **scope._asdict()})


def gate_as_html(outcome: str, checks: Sequence[Check], scope: Scope) -> str:
    rows = [(check.name, _MARKS[check.outcome], check.reason) for check in checks]
    cells = pd.DataFrame(rows, columns=["check", "outcome", "reason"])
    notes = [f"{heading}: {' '.join(sentences)}" for heading, sentences in _sections(scope)]
    return render("notebook.html", sections=[(f"Gate {outcome}.", cells)], notes=notes)


def _sections(scope: Scope) -> list[tuple[str, list[str]]]:
    return [
        (heading, lines) for heading, lines in zip(("Tested", "Not tested", "Accepted"), scope, strict=True) if lines
    ]


def _comment_text(text: str) -> str:
    """GitHub finds `@name` and `#1` even after a backslash, so a word joiner keeps a name from notifying anyone."""
    return re.sub(r"[@#](?=\w)", "\\g<0>\u2060", markdown_text(text.replace("`", "")))
