"""Refuses runs that cannot be paired, and names the difference."""

from cof_mlflow.core.errors import CofError, some
from cof_mlflow.workflows.explanation import Explanation


def check_comparable(baseline: Explanation, candidate: Explanation) -> None:
    old, new = baseline._run, candidate._run
    problems = []
    if old.params["cof_data_digest"] != new.params["cof_data_digest"]:
        problems.append(f"The data differs: {_data_difference(baseline, candidate)}.")
    if old.params["cof_fingerprint"] != new.params["cof_fingerprint"]:
        parts = [part for part, value in old.summary.test_parts.items() if new.summary.test_parts.get(part) != value]
        problems.append(
            f"The tests differ in {'; '.join(_test_difference(baseline, candidate, part) for part in parts)}."
        )
    if problems:
        raise CofError(
            f"Cannot compare '{old.info.run_name}' with '{new.info.run_name}'. {' '.join(problems)} "
            "Explain both with one test on the same images, as `cof explain --model A --model B` does."
        )


def _data_difference(baseline: Explanation, candidate: Explanation) -> str:
    old, new = (run.images.set_index("image_id")["content_hash"].fillna("").to_dict() for run in (baseline, candidate))
    kinds = {
        "only in the baseline": old.keys() - new.keys(),
        "only in the candidate": new.keys() - old.keys(),
        "with other contents": {name for name in old.keys() & new.keys() if old[name] != new[name]},
    }
    return "; ".join(f"{len(names)} {kind} ({some(sorted(names), 3)})" for kind, names in kinds.items() if names)


def _test_difference(baseline: Explanation, candidate: Explanation, part: str) -> str:
    old, new = (_shown(getattr(run.test, part)) for run in (baseline, candidate))
    return f"`{part}` ({old} against {new})" if old != new else f"`{part}` (the settings or files of {old})"


def _shown(value: object) -> str:
    if isinstance(value, list):
        return some(kind.name for kind in value)
    if isinstance(value, dict):
        return some(f"{label}: {_shown(kinds)}" for label, kinds in value.items())
    return str(value)
