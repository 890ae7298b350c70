"""What was found in a model's earlier versions. A later one may have learned the same, so it is tested for that."""

from cof_mlflow.config.shortcut_test import concepts_by_label, discover_of
from cof_mlflow.evidence.verdict import FINDINGS
from cof_mlflow.gating.history import StandingFinding
from cof_mlflow.segmenters.discover.concept import Concept
from cof_mlflow.tracking.errors import mlflow_errors
from cof_mlflow.tracking.history import STANDING_TAG, HistoryReader
from cof_mlflow.tracking.models import all_versions


def earlier_findings(name: str, number: int) -> list[StandingFinding]:
    """Those that still stand, the newest first. A scan's scenery is left out, since the surroundings cover it."""
    found: dict[tuple[str, bool], StandingFinding] = {}
    with mlflow_errors(f"read the earlier versions of {name}"):
        for version in sorted(all_versions(name), key=lambda version: -int(version.version)):
            is_accused = STANDING_TAG in version.tags or version.tags.get("cof_shortcuts", "none") != "none"
            if int(version.version) < number and is_accused:
                for one in HistoryReader().read(version).standing_findings:
                    if one.finding.verdict in FINDINGS and not _is_scenery(one):
                        found.setdefault((one.finding.concept or one.finding.label, one.finding.from_training), one)
    return list(found.values())


def earlier_marks(name: str, number: int) -> list[tuple[str, Concept]]:
    """The marks among them, each with the backbone that it was learned from."""
    return [mark for one in earlier_findings(name, number) if (mark := _mark(one))]


def _mark(standing: StandingFinding) -> tuple[str, Concept] | None:
    finding, run = standing.finding, standing.entry.run
    kind, concept = (discover_of(run.test), concepts_by_label(run.test).get(finding.label)) if run else (None, None)
    return (str(kind.backbone), concept) if kind and concept and concept.layer == "mark" else None


def _is_scenery(standing: StandingFinding) -> bool:
    run = standing.entry.run
    return run is not None and standing.finding.label in concepts_by_label(run.test) and not _mark(standing)
