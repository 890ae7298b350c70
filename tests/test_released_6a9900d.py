"""The trials, verdicts, histories, reviews and repairs that 6a9900d stored open whole, and go on deciding."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
from photos import register, write_photos
from scenes import log_sklearn

from cof_mlflow import cof_table, compare, gate, history, load_run, review, scan

SOURCE = Path(__file__).with_name("released") / "6a9900d"
RUNS = ("scan", "review", "second_scan", "before_repair", "repair", "after_repair")


@pytest.fixture
def stored(name, client):
    """The release's store, with this one's model names, run ids, times of registration and path of the backbone."""
    names, folder = {"scanned": f"{name}-scanned", "corner": f"{name}-corner"}, Path(shutil.copytree(SOURCE, "stored"))
    register(names["scanned"], 1), register(names["scanned"], 0)
    log_sklearn(names["corner"]), log_sklearn(names["corner"])
    replaced, run_ids = {"/srv/cof/backbone": str(SOURCE / "backbone")}, {}
    for model, entry in json.loads((folder / "registry.json").read_text()).items():
        replaced |= {f"models:/{model}/": f"models:/{names[model]}/"}
        for number, version in entry["versions"].items():
            now = client.get_model_version(names[model], number).creation_timestamp
            replaced[str(version["registered_at"])] = str(now)
    for key in RUNS:
        logged = json.loads((folder / key / "run.json").read_text())
        run = client.create_run("0", logged["start_time"], run_name=logged["run_name"])
        run_ids[key] = replaced[logged["run_id"]] = run.info.run_id
    for file in [*folder.rglob("*.json"), *folder.rglob("*.yaml")]:
        text = file.read_text()
        for old, new in replaced.items():
            text = text.replace(old, new)
        file.write_text(text)
    for key, run_id in run_ids.items():
        logged = json.loads((folder / key / "run.json").read_text())
        with mlflow.start_run(run_id, tags=logged["tags"]):
            mlflow.log_params({key: names.get(value, value) for key, value in logged["params"].items()})
            mlflow.log_metrics(logged["metrics"])
            mlflow.log_artifacts(folder / key)
    for model, entry in json.loads((folder / "registry.json").read_text()).items():
        for tag in entry["tags"].items():
            client.set_registered_model_tag(names[model], *tag)
        for number, version in entry["versions"].items():
            client.update_model_version(names[model], number, version["description"])
            for tag in version["tags"].items():
                client.set_model_version_tag(names[model], number, *tag)
    return SimpleNamespace(**names, runs=run_ids, folder=folder)


@pytest.mark.parametrize("key", ["scan", "second_scan", "before_repair"])
def test_a_run_gives_the_tables_and_verdicts_that_it_stored(stored, key):
    for by, file in (([], "cof.csv"), ("class", "cof_by_class.csv")):
        expected = pd.read_csv(SOURCE / key / "tables" / file, dtype={"class": str, "evidence_class": str})
        columns = [column for column in expected if expected[column].notna().all()]
        table = cof_table(stored.runs[key], by=by)
        pd.testing.assert_frame_equal(table[columns], expected[columns], check_dtype=False)
    assert len(load_run(stored.runs[key]).results) == len(pd.read_parquet(SOURCE / key / "results.parquet"))


def test_its_histories_open_whole_and_still_decide(stored):
    assert history(stored.scanned)[["version", "standing", "gate"]].fillna("").to_numpy().tolist() == [
        [1, [], ""],
        [1, ["logo"], "failed"],
        [2, [], "passed"],
    ]
    assert gate(f"models:/{stored.scanned}/1", no_shortcuts=True).outcome == "failed"
    assert gate(f"models:/{stored.scanned}/2", no_shortcuts=True, alias="champion")
    assert not gate(f"models:/{stored.corner}/1", max="top right=0.5", alias="champion")
    changes = compare(f"models:/{stored.corner}/1", f"models:/{stored.corner}/2").table.set_index("label")
    assert changes.loc["top left", "judgement"] == "better"


def test_its_run_is_reviewed_with_concept_numbers(stored):
    reviewed = review(stored.runs["review"], expect="logo")
    assert reviewed.findings.empty and gate(reviewed, no_shortcuts=True)


@pytest.mark.parametrize("test", [None, "stored/reviewed.yaml"], ids=["kept with the model", "as a file"])
def test_its_review_serves_new_scans(stored, test):
    pytest.importorskip("transformers")
    photos = write_photos("photos")
    biased, sound = (scan(f"models:/{stored.scanned}/{number}", photos, test=test, probe="none") for number in (1, 2))
    assert biased.findings.iloc[0][["label", "verdict"]].tolist() == ["logo", "shortcut"]
    assert gate(sound, no_shortcuts=True)
