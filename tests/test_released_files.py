"""What users stored with a released version opens whole. `released/README.md` describes the files."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scenes import log_sklearn, write_scenes

from cof_mlflow import (
    CofError,
    ShortcutTest,
    attach,
    cof_table,
    compare,
    explain,
    gate,
    history,
    load_run,
    review,
    show,
)
from cof_mlflow._util.hashing import digest
from cof_mlflow.tracking.upgrade import short_test_identity

RELEASED = Path(__file__).with_name("released") / "c65302c"


def restore(folder, **params):
    logged = json.loads((folder / "run.json").read_text())
    with mlflow.start_run(run_name=logged.get("run_name"), tags=logged.get("tags")) as run:
        mlflow.log_params(logged["params"] | params)
        mlflow.log_metrics(logged["metrics"])
        mlflow.log_artifacts(folder)
    return run.info.run_id


@pytest.fixture
def released(name, client):
    """Two registry versions as the release left them, under this store's own model name and run ids."""
    versions = {}
    for number, (key, entry) in enumerate(json.loads((RELEASED / "registry.json").read_text()).items(), start=1):
        log_sklearn(name)
        registered_at = client.get_model_version(name, str(number)).creation_timestamp
        summary = Path(shutil.copytree(RELEASED / key, key), "summary.json")
        summary.write_text(summary.read_text().replace("models:/corner/", f"models:/{name}/"))
        run_id = restore(summary.parent, cof_model_name=name, cof_model_registered_at=registered_at)
        entry = json.loads(json.dumps(entry).replace(entry["tags"]["cof_run_id"], run_id))
        client.update_model_version(name, str(number), entry["description"])
        for tag, value in entry["tags"].items():
            client.set_model_version_tag(name, str(number), tag, value)
        versions[key] = SimpleNamespace(uri=f"models:/{name}/{number}", number=str(number), run_id=run_id)
    return SimpleNamespace(**versions)


def test_version_1_opens_whole():
    run = load_run(restore(RELEASED / "unregistered"))
    top = cof_table(run).iloc[0]
    assert top[["label", "count", "when_present", "verdict"]].tolist() == ["top left", 16, 0.5, "shortcut"]
    assert (len(run.images), len(run.segments), run.test.expect) == (32, 128, {"*": ["bottom right"]})
    assert digest(short_test_identity(run.test)) == mlflow.get_run(run.run_id).data.params["cof_fingerprint"]
    assert "shortcut" in run.finding and not gate(run, no_shortcuts=True)
    assert (compare(run, run).table["change"] == 0).all()


@pytest.mark.parametrize("key", ["biased", "clean"])
def test_a_versions_run_gives_its_stored_rows_and_its_table(key, released):
    run = load_run(getattr(released, key).uri)
    for table in ("results", "images", "segments"):
        stored = pq.read_table(RELEASED / key / f"{table}.parquet")
        opened = pa.Table.from_pandas(getattr(run, table)[stored.column_names], stored.schema, preserve_index=False)
        assert opened.to_pylist() == stored.to_pylist() != []
    expected = pd.read_csv(RELEASED / key / "table.csv")
    pd.testing.assert_frame_equal(cof_table(run)[expected.columns], expected, check_dtype=False)


def test_stored_runs_are_shown_compared_and_gated(released):
    assert show(released.biased.uri, "red/1.png", data=RELEASED / "red_1.png").width > 900
    expected = pd.read_csv(RELEASED / "comparison/comparison.csv")
    expected = expected.drop(columns=["candidate_model", "candidate_run_id"])
    comparison = compare(released.biased.uri, released.clean.uri)
    pd.testing.assert_frame_equal(comparison.table[expected.columns], expected, check_dtype=False)
    changed = pd.read_csv(RELEASED / "comparison/changed_images.csv")[["label", "image_id", "outcome"]]
    pd.testing.assert_frame_equal(comparison.images[changed.columns], changed, check_dtype=False)
    assert not gate(released.biased.uri, no_shortcuts=True)
    assert gate(released.clean.uri, no_shortcuts=True, baseline=released.biased.uri)


def test_a_new_comparison_stores_all_that_the_released_one_did(released, client):
    stored = json.loads((RELEASED / "comparison/run.json").read_text())
    run = client.get_run(compare(released.biased.uri, released.clean.uri).run_id)
    assert stored["params"].keys() <= run.data.params.keys() and stored["metrics"].items() <= run.data.metrics.items()
    logged = mlflow.artifacts.load_dict(f"runs:/{run.info.run_id}/comparison.json")
    assert set(json.loads((RELEASED / "comparison/comparison.json").read_text())["columns"]) <= set(logged["columns"])


def test_attaching_again_keeps_the_tags_and_the_owners_text(released, name, client):
    before = client.get_model_version(name, released.biased.number)
    attach(released.biased.uri)
    after = client.get_model_version(name, released.biased.number)
    assert before.tags.items() <= after.tags.items()
    assert after.description.startswith("The owner's own text.\n\n")
    assert after.description.count("<!-- cof:end -->") == 1 and released.biased.run_id in after.description


def test_a_stored_run_keeps_its_verdicts_and_a_review_only_relabels_them():
    folder = shutil.copytree(RELEASED.with_name("70ce830") / "five_marks", "five_marks")
    summary = Path(folder, "summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"private": True}))  # Its pictures were not kept.
    run = load_run(restore(Path(folder)))
    for by, file in (([], "cof.csv"), ("class", "cof_by_class.csv")):
        stored = pd.read_csv(Path(folder, "tables", file), dtype={"class": str, "evidence_class": str})
        columns = [name for name in stored if stored[name].notna().all()]
        pd.testing.assert_frame_equal(cof_table(run, by=by)[columns], stored[columns], check_dtype=False)
    assert cof_table(run, label="mark")["verdict"].item() == "shortcut"
    assert gate(run, no_shortcuts=True).outcome == "failed"
    renamed = review(run, rename="mark=logo")
    assert cof_table(renamed.run_id, label="logo")["verdict"].item() == "shortcut" and not gate(
        renamed, no_shortcuts=True
    )
    assert cof_table(review(renamed, expect="logo").run_id, label="logo")["verdict"].item() == "expected"


@pytest.fixture
def with_history(name, client):
    """The two versions that 70ce830 left, and their runs' ids. The deleted run is gone for good."""
    source, run_ids, replaced = RELEASED.with_name("70ce830"), {}, {}
    registry = (source / "registry.json").read_text()
    log_sklearn(name), log_sklearn(name)
    for key in ("biased", "unreviewed", "reviewed"):
        logged = json.loads((source / key / "run.json").read_text())
        version = client.get_model_version(name, logged["params"]["cof_model_version"])
        params = {key: replaced.get(value, value) for key, value in logged["params"].items()}
        run_ids[key] = replaced[logged["run_id"]] = restore(source / key, **params | {"cof_model_name": name})
        client.set_tag(run_ids[key], "cof_model_registered_at", version.creation_timestamp)
        registry = registry.replace(logged["run_id"], run_ids[key])
    for number, entry in json.loads(registry).items():
        client.update_model_version(name, number, entry["description"])
        for tag, value in entry["tags"].items():
            client.set_model_version_tag(name, number, tag, value)
    return run_ids


def test_a_history_in_tags_opens_whole_and_still_decides(with_history, name, client):
    def rows():
        return history(name)[["version", "test", "shortcuts", "relied_on", "standing", "gate"]].to_numpy().tolist()

    assert rows() == [
        [1, "ninths", ["top left"], [], ["top left"], "failed"],
        [1, "corners", ["top left"], [], ["top left"], "failed"],
        [2, "corners", [], ["top left"], [], "failed"],
        [2, "corners", [], [], [], "passed"],
    ]
    before, old_tags = rows(), client.get_model_version(name, "1").tags
    refused = gate(f"models:/{name}/1", name="corners", max="top right=0.5", alias="champion")
    assert [check.code for check in refused.checks] == ["within_limit", "standing_finding", "standing_finding"]
    assert gate(f"models:/{name}/2", no_shortcuts=True, alias="champion") and rows() == before
    assert history(name)["gates"].map(len).tolist() == [1, 2, 1, 2]
    kept = {key: value for key, value in old_tags.items() if key.startswith("cof_history_")}
    assert kept.items() <= client.get_model_version(name, "1").tags.items()


def test_a_new_run_compares_with_a_released_one_of_the_same_test(with_history, name):
    data, old = RELEASED.with_name("70ce830") / "scenes", load_run(with_history["biased"])
    same, other = (
        explain(f"models:/{name}/2", data, test=old.test, edit=edit, no_attach=True, no_controls=True)
        for edit in ("fill:blue", "blur")
    )
    assert (compare(old, same).table["change"] == 0).all()
    with pytest.raises(CofError, match=r"differ in `edits` \(fill:blue against blur\)\."):
        compare(old, other)
    sharper = explain(f"models:/{name}/2", data, test=old.test, interpolation="bilinear", no_controls=True)
    with pytest.raises(CofError, match="resized all images with `antialias`"):
        compare(old, sharper)


def test_a_deleted_runs_finding_from_before_the_history_outlives_the_next_run(released, name, client, tmp_path):
    client.delete_run(released.biased.run_id)
    explain(released.biased.uri, write_scenes(tmp_path / "few"), test=load_run(released.biased.uri).test)
    assert history(name).iloc[0][["run_id", "standing"]].tolist() == [released.biased.run_id, ["top left"]]


def test_a_failure_from_before_the_history_outlives_the_next_run(released, name, tmp_path):
    explain(released.biased.uri, write_scenes(tmp_path / "few"), test=load_run(released.biased.uri).test)
    assert history(name).iloc[0][["run_id", "standing", "gate"]].tolist() == [
        released.biased.run_id,
        ["top left"],
        "failed",
    ]


def test_a_column_that_an_older_file_lacks_is_filled_in(tmp_path):
    folder = shutil.copytree(RELEASED / "unregistered", tmp_path / "older")
    table = pq.read_table(folder / "results.parquet")
    pq.write_table(table.drop_columns(["source_id", "pixel_change"]), folder / "results.parquet")
    run = load_run(restore(folder))
    assert set(table.column_names) <= set(run.results.columns) and run.results["search"].isna().all()
    assert cof_table(run).iloc[0]["verdict"] == "shortcut"


def test_a_newer_file_is_refused_by_name(tmp_path):
    folder = shutil.copytree(RELEASED / "unregistered", tmp_path / "newer")
    table = pq.read_table(folder / "results.parquet")
    pq.write_table(table.replace_schema_metadata({"cof_schema_version": "99"}), folder / "results.parquet")
    with pytest.raises(CofError, match=r"results\.parquet has schema version 99.*Upgrade"):
        cof_table(restore(folder))


@pytest.mark.parametrize(("text", "fingerprint"), json.loads((RELEASED / "fingerprints.json").read_text()).items())
def test_a_tests_released_fingerprint_can_still_be_taken(text, fingerprint):
    Path("mine.py").write_text("def find(image):\n    return []\n")
    Path("masks.json").write_text('{"images": [], "annotations": [], "categories": []}')
    Path("test.yaml").write_text(text)
    assert digest(short_test_identity(ShortcutTest.from_file("test.yaml"))) == fingerprint
