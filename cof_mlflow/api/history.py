"""A registered model's findings and gate results over time."""

from datetime import UTC, datetime
from typing import Any

import pandas as pd

from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.gating.history import Entry
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.history import HistoryReader
from cof_mlflow.tracking.models import all_versions

_COLUMNS = [
    *("version", "aliases", "test", "run_id", "started", "data", "data_digest", "images", "current"),
    *("shortcuts", "relied_on", "suspected", "standing", "gate", "gate_reason", "gates"),
]


def history(model_name: str) -> pd.DataFrame:
    """Every run of each version of the model, by version and then by time.

    Args:
        model_name: The name in the registry.

    Returns:
        A row for each run, and one for each version without any. `current` marks each test's attached run.
        `shortcuts`, `relied_on` and `suspected` list the run's findings, and `standing` those that no other run has
        cleared. `gate` and `gate_reason` are from the run's last gate, and `gates` lists them all.

    Example:
        >>> cof.history("animals").query("version == 1 and current")["standing"].iloc[0]
        ['top left', 'surroundings']
    """
    rows = []
    for version in all_versions(model_name.removeprefix("models:/")):
        with mlflow_errors(f"read the history of {version.name} v{version.version}"):
            record = HistoryReader().read(version)
        entries = sorted(record.entries.values(), key=lambda entry: (entry.started_at, entry.reviewed_at))
        standing = record.standing_findings
        about = {"version": int(version.version), "aliases": list(version.aliases)}
        for entry in entries:
            labels = [finding.label for finding, source in standing if source is entry]
            rows.append(about | _run_columns(entry) | {"current": entry.run_id in record.current, "standing": labels})
        rows += [] if entries else [about]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"images": "Int64", "current": "boolean"})


def _run_columns(entry: Entry) -> dict[str, Any]:
    gates = [{"time": _time(gate.at), "outcome": gate.outcome.value, "reason": gate.reason} for gate in entry.gates]
    named = {"shortcuts": Verdict.SHORTCUT, "relied_on": Verdict.RELIED_ON, "suspected": Verdict.SUSPECTED}
    return {
        **{key: getattr(entry, key) for key in ("test", "run_id", "data", "data_digest", "images")},
        **{key: [one.label for one in entry.findings if one.verdict == verdict] for key, verdict in named.items()},
        "started": _time(entry.reviewed_at or entry.started_at),
        "gate": gates[-1]["outcome"] if gates else None,
        "gate_reason": gates[-1]["reason"] if gates else None,
        "gates": gates,
    }


def _time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")
