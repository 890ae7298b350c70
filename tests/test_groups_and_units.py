"""`--group` and `--unit`."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from rule_models import has_mark, judged, rule_test, scenes, species_of

from cof_mlflow import CofError, cof_table, compare, explain, gate, scan
from cof_mlflow.datasets import open_dataset
from cof_mlflow.datasets.settings import Columns
from cof_mlflow.repairing.data import training_sample


def manifest(images, **columns):
    Path("images").mkdir(exist_ok=True)
    paths = [f"images/{number:03}.png" for number in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    pd.DataFrame({"path": paths} | columns).to_csv("list.csv", index=False)
    return "list.csv"


def biased(batch):
    return np.where(has_mark(batch), 1, species_of(batch).clip(0, 1))


def sound(batch):
    return species_of(batch).clip(0, 1)


@pytest.fixture
def two_sites():
    """The south marks all its images, and has mostly the class 1. A third site has three images."""
    species = np.r_[np.arange(60) % 6 == 0, np.arange(60) % 4 > 0, [0, 1, 0]].astype(int)
    sites = ["north"] * 60 + ["south <b>"] * 60 + ["=pilot"] * 3
    patients = [f"secret-{number // 2}" for number in range(123)]
    columns = {"label": species, "Site": sites, "patient": patients, "address": "secret street"}
    return manifest(scenes(species, marked=range(60, 120)), **columns)


@pytest.mark.full_report
def test_groups_say_whom_a_shortcut_hurts(two_sites):
    options = {"test": rule_test(), "classes": ["cat", "dog"], "group": "site", "unit": "patient"}
    run = explain(biased, two_sites, **options)
    groups = run.groups.set_index("group")
    assert groups[["images", "accuracy", "units", "is_small"]].to_dict("split")["data"] == [
        [60, 0.75, 30, False], [60, 1, 30, False], [3, 1, 2, True],
    ]  # fmt: skip
    assert groups.loc["south <b>", ["class: dog", "cue: mark"]].tolist() == [0.75, 1]
    assert groups.loc["north", "accuracy_low"] == pytest.approx(0.025 ** (1 / 30))
    assert run.metrics["cof_worst_group_accuracy"] == 0.75
    folder = Path(mlflow.artifacts.download_artifacts(run_id=run.run_id, dst_path="stored"))
    points = json.loads((folder / "summary.json").read_text())["points"]
    said = " ".join(next(point["lines"] for point in points if point["heading"] == "Groups"))
    assert "'site' gives the class away" in said and "'mark' gives the group away" in said
    assert "'mark' hurts 'south <b>' most: 15 of its 60 images" in said
    page = (folder / "report.html").read_text()
    assert "3 in 2 units (small)" in page and "south <b>" not in page
    assert "'=pilot" in (folder / "tables/groups.csv").read_text()
    assert not any(b"secret" in file.read_bytes() for file in folder.rglob("*.*"))
    assert "secret" not in run.images.to_csv() and run.images["unit"].nunique() == 62

    comparison = compare(run, explain(sound, two_sites, **options))
    assert "In the worst group it goes from 75.0% ('south <b>') to 100.0%" in comparison.findings[0]
    assert mlflow.get_run(comparison.run_id).data.metrics["cof_worst_group_change"] == 0.25


def test_groups_need_no_model(two_sites, monkeypatch):
    monkeypatch.setattr("cof_mlflow.api.scan._scan_test", lambda _: rule_test())
    groups = scan(None, two_sites, group="site").groups.set_index("group")
    assert groups["cue: mark"].to_dict() == {"north": 0, "south <b>": 1, "=pilot": 0}
    assert groups["accuracy"].isna().all()


@pytest.mark.parametrize(("data", "message"), [("list.csv", "no column 'sight'"), ("images", "Give a manifest")])
def test_a_missing_column_is_refused(two_sites, data, message):
    with pytest.raises(CofError, match=message):
        explain(sound, data, test=rule_test(), group="sight")


def test_a_group_is_not_guessed_to_be_the_class():
    listed = manifest(scenes([0] * 6), site=list("ababab"))
    assert open_dataset(listed).classes == ["a", "b"]
    assert open_dataset(listed, columns=Columns(group="site")).classes == []
    listed = manifest(scenes([0] * 6), site=list("ababab"), patient=list("xxyyzz"))
    assert open_dataset(listed, columns=Columns(group="site")).classes == []


def test_many_images_of_a_few_patients_clear_nothing():
    species = np.arange(160) % 2
    listed = manifest(images := scenes(species, marked=range(0, 160, 4)), patient=np.arange(160) % 8)
    assert judged(sound, images, dataset=open_dataset(listed)).gate
    assert not judged(sound, images, dataset=open_dataset(listed, columns=Columns(unit="patient"))).gate

    alone, by_patient = (
        explain(sound, listed, test=rule_test(controls=False), unit=unit) for unit in (None, "patient")
    )
    highest = [cof_table(run, label="ground")["when_present_high"].item() for run in (alone, by_patient)]
    assert highest == pytest.approx([1 - 0.025 ** (1 / 160), 1 - 0.025 ** (1 / 8)])
    assert gate(alone, max={"ground": 0.1}) and not gate(by_patient, max={"ground": 0.1})


def test_a_unit_counts_once_and_never_serves_itself():
    """Each patient has images of both classes."""
    species, patients = np.arange(300) % 2, np.arange(300) // 4
    listed = manifest(images := scenes(species, marked=range(1, 300, 2)), patient=patients)
    run = judged(biased, images, dataset=open_dataset(listed, columns=Columns(unit="patient")), looks="brightness")
    assert run.verdicts["mark"] == "shortcut"
    unit = run.results.tables.images.set_index("image_id")["unit"]
    rows = run.results.tables.results.dropna(subset="source_id").query("look_value.isna()")  # A look takes no pixels.
    assert len(rows) > 100 and (rows["image_id"].map(unit) != rows["source_id"].map(unit)).all()
    for _, trials in run.results.trials.groupby("question"):
        assert trials["image_id"].map(unit).is_unique


def test_a_repair_refuses_a_held_out_patient():
    listed = open_dataset(
        manifest(scenes([0, 1] * 3), patient=["p1", "n/a", "3", "3.0", "P1", "n/a"]), columns=Columns(unit="patient")
    )
    held_out, training = (type(listed).of(part, name="", location="") for part in (listed.items[:3], listed.items[3:]))
    with pytest.raises(CofError, match=r"2 training images share a unit .* images/003.png"):
        training_sample(training, held_out, 0)


@pytest.mark.parametrize("images_each", [1, 8])
def test_more_images_of_the_same_patients_do_not_clear_a_rare_cue(images_each):
    patients = np.repeat(np.arange(140), [images_each] * 20 + [1] * 120)
    images = scenes(np.where(patients < 20, 1, patients % 2), marked=np.flatnonzero(patients < 20))
    images[patients < 2, 2, 2, 1] = 40  # Only these two patients' marks sway the model.

    def model(batch):
        return (has_mark(batch) & (batch[:, 2, 2, 1] == 40) & (batch[:, 8, 3, 0] < 110)) | sound(batch)

    dataset = open_dataset(manifest(images, patient=patients), columns=Columns(unit="patient"))
    assert judged(model, images, dataset=dataset).verdicts["mark"] == "suspected"
