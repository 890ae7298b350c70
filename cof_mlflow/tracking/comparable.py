"""Checks that two runs have the same data and the same test, and names the difference if they do not."""

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow.tracking import upgrade
from cof_mlflow.tracking.stored_run import StoredRun


def check_comparable(baseline: StoredRun, candidate: StoredRun) -> None:
    problems = []
    if baseline.params["cof_data_digest"] != candidate.params["cof_data_digest"]:
        problems.append(f"The data differs: {_data_difference(baseline, candidate)}.")
    old, new = upgrade.alike_test_parts(*((run.summary, run.test) for run in (baseline, candidate)))
    if parts := [part for part in old | new if old.get(part) != new.get(part)]:
        problems.append(
            f"The tests differ in {'; '.join(_test_difference(baseline, candidate, part) for part in parts)}."
        )
    methods = [run.params.get("cof_methods") for run in (baseline, candidate)]
    if not problems and all(methods) and methods[0] != methods[1]:
        problems.append(
            f"They were made with different versions of a segmenter or an edit ({' against '.join(map(str, methods))})."
        )
    if upgrade.resized_differently((run.summary, run.params["cof_recipe"]) for run in (baseline, candidate)):
        problems.append("One is from a release that resized all images with `antialias`, and the other did not.")
    if problems:
        raise CofError(
            f"Cannot compare '{baseline.info.run_name}' with '{candidate.info.run_name}'. {' '.join(problems)} "
            "Explain both with one test on the same images, as `--model A --model B` does."
        )


def _data_difference(baseline: StoredRun, candidate: StoredRun) -> str:
    old, new = (run.images.set_index("image_id")["content_hash"].fillna("").to_dict() for run in (baseline, candidate))
    differences = {
        "only in the baseline": old.keys() - new.keys(),
        "only in the candidate": new.keys() - old.keys(),
        "with other contents": {name for name in old.keys() & new.keys() if old[name] != new[name]},
    }
    return "; ".join(
        f"{len(names)} {description} ({format_names(sorted(names), 3)})"
        for description, names in differences.items()
        if names
    )


def _test_difference(baseline: StoredRun, candidate: StoredRun, part: str) -> str:
    old, new = (_format_setting(getattr(run.test, part)) for run in (baseline, candidate))
    return f"`{part}` ({old} against {new})" if old != new else f"`{part}` (the settings or files of {old})"


def _format_setting(value: object) -> str:
    if isinstance(value, list):
        return format_names(getattr(kind, "name", kind) for kind in value)
    if isinstance(value, dict):
        return format_names(f"{label}: {_format_setting(kinds)}" for label, kinds in value.items())
    return str(value)
