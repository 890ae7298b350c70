"""`review` and `images` on runs of named segments."""

import io
import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from scenes import PLANTED, log_sklearn, write_scenes

from cof_mlflow import CofError, ShortcutTest, cof_table, compare, explain, gate, history, load_run, review, show

SHORT_SEARCH = ShortcutTest(search="sets", sets={"budget": 5})  # No set flips a blue image, whatever the budget.


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("photos"), each=30)


@pytest.fixture(scope="module")
def run(shared_folder, photos):
    """It is attached to no version, so one test's reviews leave no trace for the next."""
    with shared_folder():
        return explain(log_sklearn().model_uri, photos, **PLANTED, test=SHORT_SEARCH)


def test_a_review_accepts_a_cue_and_takes_the_runs_place(model, name, photos):
    run = explain(model, photos, **PLANTED, test=SHORT_SEARCH)
    assert f"cof review {run.run_id} --expect 'top left'" in str(gate(model, no_shortcuts=True))
    reviewed = review(model, expect="top left")
    assert load_run(model).run_id == reviewed.run_id and gate(model, no_shortcuts=True)
    pd.testing.assert_frame_equal(reviewed.results, run.results)
    assert history(name)["standing"].tolist() == [[], []] and reviewed.metrics["cof_shortcuts"] == 0
    files = {file.path for file in mlflow.MlflowClient().list_artifacts(reviewed.run_id)}
    assert files | {"finding.png"} == {file.path for file in mlflow.MlflowClient().list_artifacts(run.run_id)}


def test_new_names_reach_every_table_and_the_next_run(run, model, photos):
    once = review(run, rename={"top left": "corner"})
    twice = review(once, rename="corner=logo", expect="centre", out="next.yaml")
    assert cof_table(twice).iloc[0][["label", "verdict"]].tolist() == ["logo", "shortcut"]
    assert set(cof_table(twice, sets=True)["labels"]) == {"logo"} and show(twice.run_id, "red/0.png").width
    again = explain(model, photos, test="next.yaml", no_attach=True)
    assert (compare(twice, again).table["change"] == 0).all()


def test_a_review_of_an_unattached_run_leaves_the_version_alone(model, data, name):
    review(explain(model, data, **PLANTED, no_controls=True, no_attach=True), expect="centre")
    assert not mlflow.MlflowClient().get_model_version(name, "1").tags


def test_a_bad_review_is_refused_and_loses_nothing(run):
    Path("notes.yaml").write_text("mine: 1")
    for options, message in [
        ({}, "something to do"),
        ({"expect": "top lef"}, "Did you mean 'top left'"),
        ({"rename": "top left"}, "OLD=NEW"),
        ({"rename": ["top=a", "top=b"]}, "two names"),
        ({"rename": "top=look-noise"}, "are fixed"),
        ({"expect": "top", "out": "notes.yaml"}, "no test file"),
    ]:
        with pytest.raises(CofError, match=message):
            review(run, **options)
    assert Path("notes.yaml").read_text() == "mine: 1"


def test_images_are_listed_by_cue_class_and_flip(run, cof):
    assert len(cof("images", run.run_id)[1].splitlines()) == 60
    assert cof("images", run.run_id, "--label", "centre", "--flipped")[1] == ""
    rows = json.loads(cof("images", run.run_id, "--flipped", "--format", "json")[1])
    assert {(row["class"], *row["flipped"]) for row in rows} == {("red", "top left")} and len(rows) == 30
    table = pd.read_csv(io.StringIO(cof("images", run.run_id, "--class", "blue", "--format", "csv")[1]))
    assert len(table) == 30 and all(Path(path).is_file() for path in table["path"])
    assert "Did you mean 'blue'" in cof("images", run.run_id, "--class", "blu")[2]


def test_a_new_name_alone_never_accepts_a_finding(run):
    reviewed = review(run, expect="centre")
    for rename in ({"top left": "centre"}, {"centre": "top left"}):
        with pytest.raises(CofError, match="would hide its finding"):
            review(reviewed, rename=rename)
    assert review(reviewed, rename={"top left": "centre"}, expect="centre").findings.empty
    with pytest.raises(CofError, match="no class 'rde'"):
        review(run, expect={"rde": ["top left"]})


def test_expecting_a_harmless_region_keeps_the_signs_of_cues_that_act_together():
    images = np.random.default_rng(0).integers(0, 60, (60, 24, 24, 3), np.uint8)
    images[:30, 8:16, 8:16] = images[:30, :8, :8] = images[:30, 16:, 16:] = 255

    def model(batch):
        centre, first, second = (batch[:, at, at, 0] > 128 for at in (12, 3, 20))
        return (centre | first & second).astype(int)

    run = explain(model, images, segmenter="grid:3", edit="fill", expect="centre")
    for one in (run, review(run, expect="top right")):
        assert "'surroundings'" in one.finding and gate(one, no_shortcuts=True).outcome == "failed"
    late = review(explain(model, images, segmenter="grid:3", edit="fill"), expect="centre")
    assert "shortcut: surroundings" in str(gate(late, no_shortcuts=True))
