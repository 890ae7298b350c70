"""Keeps a version's history in its runs' tags, and reads it back.

Each fact has a tag of its own, so writers never overwrite each other. A deleted run keeps its tags and its files.
"""

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run, RunTag, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from pydantic import ValidationError

from cof_mlflow._util.errors import CofError
from cof_mlflow.gating.findings import findings_of
from cof_mlflow.gating.history import Entry, GateRecord, History
from cof_mlflow.tables.selection import distinct_images
from cof_mlflow.tracking import upgrade
from cof_mlflow.tracking.runs import RunWriter
from cof_mlflow.tracking.stored_run import RUN_TAG_PREFIX, NewerRun, StoredRun
from cof_mlflow.tracking.versions import is_run_of, key_of_run, key_of_version, params_of

STANDING_TAG = "cof_standing_runs"  # On the version. By it the gate notices that such a run is gone for good.
ORIGINS_TAG = "cof_copied_from"  # On a version that is a copy: the keys of its originals.
_VERSION, _FINDINGS, _ATTACHED_AT, _GATE_PREFIX = "cof_history_of", "cof_concerns", "cof_attached_at", "cof_gate_at_"
_SAME_JOB = ("cof_fingerprint", "cof_data_digest", "cof_recipe")
_EXPERIMENTS_PER_SEARCH = 100  # Databricks allows no more.


def now() -> int:
    return int(time.time() * 1000)


def join_history(run: RunWriter, key: str | None, concerns: int | None = None) -> None:
    """A run belongs to the version with this `key` from its start, so its findings count even if it never attaches."""
    if key is not None:
        run.log_tags({_VERSION: key} | ({} if concerns is None else {_FINDINGS: str(concerns)}))


def add_to_history(entry: Entry, key: str, *, attached_at: int | None = None, gate: GateRecord | None = None) -> None:
    """Writes to the entry's run, which must not be deleted. `key` is that of its version."""
    tags = {_VERSION: key, _FINDINGS: str(len(entry.findings))}
    if attached_at is not None:
        tags[_ATTACHED_AT] = str(attached_at)
    if gate is not None:
        tags[f"{_GATE_PREFIX}{gate.at}_{uuid.uuid4().hex[:6]}"] = gate.model_dump_json(exclude_defaults=True)
    client, batch = MlflowClient(), [RunTag(*pair) for pair in tags.items()]
    try:
        client.log_batch(entry.run_id, tags=batch)
    except MlflowException:  # When two writers create one tag at once, the store refuses the second.
        client.log_batch(entry.run_id, tags=batch)


class HistoryReader:
    """It keeps the runs that it has opened, so that reading again downloads only what is new."""

    def __init__(self, *known: StoredRun) -> None:
        self._opened = {run.run_id: run for run in known}
        self._client = MlflowClient()
        self._unlisted: list[Entry] = []

    def read(self, version: ModelVersion, *also: str) -> History:
        """`also` are the ids of further runs to count in."""
        current = [value for key, value in sorted(version.tags.items()) if key.startswith(RUN_TAG_PREFIX)]
        accusing, old_entries = version.tags.get(STANDING_TAG, "").split(), upgrade.history_in_tags(version.tags)
        runs = {run.info.run_id: run for run in self._search(key_of_version(version)) if is_run_of(run, version)}
        for run_id in {*current, *accusing, *old_entries, *also, version.tags.get("cof_gate_run_id", "")} - {"", *runs}:
            with suppress(MlflowException):  # It is gone for good, or hidden from this user.
                runs[run_id] = self._client.get_run(run_id)
        # A copied version has the original's weights and its tags, so it takes over its history.
        keys = {*version.tags.get(ORIGINS_TAG, "").split(), *(key_of_run(params_of(run)) for run in runs.values())}
        origins = sorted(key for key in keys if key and key != key_of_version(version))
        for key in origins:
            runs |= {run.info.run_id: run for run in self._search(key)}

        void = {run_id for run_id, run in runs.items() if _is_void(run, runs.values())}.difference(current, also)
        runs = {run_id: run for run_id, run in runs.items() if run_id not in void}
        entries = old_entries | {run_id: self._entry(run, old_entries.get(run_id)) for run_id, run in runs.items()}
        unlisted = [entries[run_id] for run_id, run in runs.items() if _VERSION not in run.data.tags]
        self._unlisted = upgrade.complete_from_tags(
            [entry for entry in unlisted if entry.run_id not in old_entries], version.tags, current
        )
        had_findings = {run_id for run_id, run in runs.items() if run.data.tags.get(_FINDINGS, "0") != "0"}
        had_findings |= {entry.run_id for entry in unlisted if entry.run_id in current}  # No record says otherwise.
        reviewed = {entry.review_of for entry in entries.values() if entry.live_run}
        lost = [
            run_id
            for run_id in sorted({*accusing, *had_findings} - old_entries.keys() - reviewed - void)
            if run_id not in entries or entries[run_id].run is None
        ]
        return History(entries, current or _latest_of_each_test(entries.values()), lost, origins)

    def list_all(self) -> None:
        """Adds to the history those runs of the last reading that only the version's tags lead to."""
        for entry in self._unlisted:
            if (run := entry.live_run) and run.version_key:
                add_to_history(
                    entry, run.version_key, attached_at=entry.attached_at, gate=next(iter(entry.gates), None)
                )
        self._unlisted = []

    def stored_run(self, entry: Entry | None) -> StoredRun | None:
        """None if the run is deleted or cannot be read."""
        return self._opened[entry.run_id] if entry and entry.live_run else None

    def _search(self, key: str) -> Iterator[Run]:
        experiments = [one.experiment_id for one in mlflow.search_experiments(ViewType.ALL)]
        for start in range(0, len(experiments), _EXPERIMENTS_PER_SEARCH):
            chosen = experiments[start : start + _EXPERIMENTS_PER_SEARCH]
            yield from mlflow.search_runs(chosen, f"tags.{_VERSION} = '{key}'", ViewType.ALL, output_format="list")

    def _entry(self, run: Run, old: Entry | None) -> Entry:
        params, tags, run_id = run.data.params, run.data.tags, run.info.run_id
        entry = old or Entry(
            run_id,
            params.get("cof_test", ""),
            started_at=int(params.get("cof_evidence_time", run.info.start_time)),
            review_of=params.get("cof_review_of"),
            reviewed_at=run.info.start_time if "cof_review_of" in params else 0,
            data_digest=params.get("cof_data_digest", ""),
        )
        entry.finished_at = run.info.end_time or 0
        entry.is_deleted = run.info.lifecycle_stage != "active"
        entry.attached_at = int(tags[_ATTACHED_AT]) if _ATTACHED_AT in tags else entry.attached_at
        entry.gates = sorted([*entry.gates, *_gates(run_id, tags)], key=lambda gate: gate.at)
        try:
            stored = self._opened[run_id] = self._opened.get(run_id) or StoredRun(run_id)
            entry.findings, entry.images = findings_of(stored), len(distinct_images(stored.images))
            entry.data, entry.judged, entry.run = stored.summary.data_name, stored.summary.shortcuts is not None, stored
        except NewerRun:
            raise
        except (CofError, OSError):  # It is unfinished, or its files are gone.
            pass
        return entry


def _is_void(run: Run, others: Iterable[Run]) -> bool:
    """Whether it is unfinished, and either had found nothing yet or was done again since."""
    if run.info.status == "FINISHED" or any(key.startswith(_GATE_PREFIX) for key in run.data.tags):
        return False
    repeats = (
        other.info.status == "FINISHED"
        and other.info.start_time > run.info.start_time
        and all(other.data.params.get(key) == run.data.params.get(key) for key in _SAME_JOB)
        for other in others
    )
    return run.data.tags.get(_FINDINGS, "0") == "0" or any(repeats)


def _gates(run_id: str, tags: Mapping[str, str]) -> Iterator[GateRecord]:
    for key, value in tags.items():
        if key.startswith(_GATE_PREFIX):
            try:
                if json.loads(value).get("format", 0) > GateRecord.model_fields["format"].default:
                    raise NewerRun(run_id)
                yield GateRecord.model_validate_json(value)
            except (ValueError, AttributeError, ValidationError):
                raise CofError(f"The tag {key} of the run {run_id} has been changed, and cannot be read.") from None


def _latest_of_each_test(entries: Iterable[Entry]) -> list[str]:
    """The attached runs, for a registry that keeps no tags."""
    attached = sorted((entry for entry in entries if entry.attached_at), key=lambda entry: entry.attached_at or 0)
    return list({entry.test: entry.run_id for entry in attached}.values())
