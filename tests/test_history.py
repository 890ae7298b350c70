"""A version keeps its runs, and no smaller or different run undoes what one of them found."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
from rule_models import has_mark, scenes, segmenter, species_of
from scenes import PLANTED, corner_classifier, corner_weights, log_sklearn, scene

import cof_mlflow
from cof_mlflow import CofError, Segment, ShortcutTest, cof_table, compare, explain, gate, history, review


def photos(count, marked=True, first=0):
    """The animal has the class's colour. So has the corner if it is `marked`; if not, a harmless region is `mark`."""
    images = [scene(("red", "blue")[index % 2], index) for index in range(first, first + count)]
    for image in images:
        image[8:16, 8:16] = image[:8, :8]
        image[:8, :8] = image[:8, :8] if marked else 128
        image[-1, -1] = 255 * marked
    return images


@pytest.fixture
def model(name):
    """It reads the corner, and the animal only where the corner is grey."""
    estimator = corner_classifier()
    estimator.coef_ += np.roll(corner_weights(), (8, 8), (0, 1)).reshape(1, -1) / 4
    log_sklearn(name, estimator)
    return f"models:/{name}/1"


def find(image):
    cells = np.arange(9).reshape(3, 3).repeat(8, axis=0).repeat(8, axis=1)
    return [
        Segment("animal", cells == 4),
        Segment("ground", cells == 7),
        Segment("mark", cells == (0 if image[-1, -1, 0] else 2)),
    ]


def run(model, images, name="default", expect="animal", segmenters=find, tolerance=0.25, **options):
    test = ShortcutTest(name=name, segmenters=segmenters, edits="fill:blue", expect=expect, tolerance=tolerance)
    return explain(model, images, test=test, no_samples=True, **options)


def codes(result):
    return [check.code for check in result.checks]


def tags(name):
    return mlflow.MlflowClient().get_model_version(name, "1").tags


def test_other_images_never_clear_a_finding_and_nor_does_deleting_its_run(model, name, client, cof):
    failed = run(model, photos(60))
    assert gate(model, no_shortcuts=True).outcome == "failed"
    for count in (12, 90):
        run(model, photos(count, marked=False))
        result = gate(model, no_shortcuts=True, alias="champion")
        assert result.outcome == "failed" and failed.run_id in str(result) and "standing_finding" in codes(result)
        assert (tags(name)["cof_shortcuts"], tags(name)["cof_gate"]) == ("mark", "failed")
        assert "shortcut" in tags(name)["cof_finding"]
        assert failed.run_id in client.get_model_version(name, "1").description
    client.delete_run(failed.run_id)
    assert not gate(model, no_shortcuts=True) and not client.get_registered_model(name).aliases

    client.restore_run(failed.run_id)
    review(failed, expect="mark")
    assert gate(model, no_shortcuts=True, alias="champion")
    assert (tags(name)["cof_shortcuts"], tags(name)["cof_gate"]) == ("none", "passed")
    log_sklearn(name)
    rows = json.loads(cof("history", name, "--json")[1])
    assert [(row["version"], row["images"], row["shortcuts"], row["standing"], row["gate"]) for row in rows] == [
        (1, 60, ["mark"], [], "failed"),
        (1, 60, [], [], None),
        (1, 12, [], [], "failed"),
        (1, 90, [], [], "passed"),
        (2, None, None, None, None),
    ]
    assert all(text in cof("history", name)[1] for text in ("mark (shortcut, no longer standing)", "never tested"))
    assert "Did you mean" in cof("history", name[:-1])[2]


@pytest.mark.parametrize("change", ["none", "other images", "looser", "other masks", "other answers"])
def test_only_the_same_test_on_data_with_the_same_images_clears_a_suspicion(change, name):
    class NeedsMark(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: np.ndarray, params=None):
            species = species_of(model_input)
            usual = np.where((species == 2) & ~has_mark(model_input), 0, species.clip(0, 1))
            # The wrong preprocessing gives other answers, for which no mark matters.
            return np.where(model_input.max((1, 2, 3)) <= 1, 1 - species_of(model_input * 255).clip(0, 1), usual)

    with mlflow.start_run():
        mlflow.pyfunc.log_model("m", python_model=NeedsMark(), registered_model_name=name, pip_requirements=[])
    # One image needs its mark. That is half of the first two with a mark, and few of the sixty.
    images = scenes([0, 2, *np.arange(118) % 2], marked=range(1, 120, 2))
    first = [*images[:4], *images[4::2]]
    masks = segmenter("animal", "ground", "mark")
    test = {"segmenter": masks, "edit": "fill:90,90,90", "expect": "animal", "preprocess": "raw", "size": 32}
    explain(f"models:/{name}/1", first, **test)
    assert "mark" in tags(name)["cof_suspected"]

    def shifted(image):
        return [Segment(one.label, np.roll(one.mask, one.label == "mark", 0)) for one in masks(image)]

    changes = {
        "looser": {"test": ShortcutTest(tolerance=0.5)},
        "other masks": {"segmenter": shifted},
        "other answers": {"preprocess": "unit"},
    }
    later = explain(f"models:/{name}/1", images[2 * (change == "other images") :], **test | changes.get(change, {}))
    assert cof_table(later, label="mark")["verdict"].item() == "no evidence"
    assert ("cof_suspected" not in tags(name)) == (change == "none")


def test_a_run_that_is_gone_for_good_still_blocks(model, name, client):
    failed = run(model, photos(60))
    run(model, photos(60, marked=False))
    client.delete_run(failed.run_id)
    client._tracking_client.store._hard_delete_run(failed.run_id)  # This is what `mlflow gc` does.
    for _ in range(2):
        assert codes(gate(model, max="ground=0.5", alias="champion")) == ["within_limit", "history_lost"]
    assert tags(name)["cof_shortcuts"] == "unknown"


def test_a_second_tests_pass_does_not_overwrite_the_firsts_failure(model, name):
    run(model, photos(60), "marks")
    assert not gate(model, name="marks", no_shortcuts=True)
    run(model, photos(60, marked=False), "other")
    for check in ({"no_shortcuts": True}, {"max": "ground=0.2", "alias": "champion"}, {"max": "ground=0.2"}):
        assert gate(model, name="other", **check).passed == (check == {"max": "ground=0.2"})
        assert (tags(name)["cof_shortcuts"], tags(name)["cof_gate"]) == ("mark", "failed")
    # Expecting the label in the same test accepts the finding, and then neither test holds up the other.
    run(model, photos(60), "marks", expect=["animal", "mark"])
    assert gate(model, name="marks", no_shortcuts=True) and gate(model, name="other", no_shortcuts=True)
    assert (tags(name)["cof_shortcuts"], tags(name)["cof_gate"]) == ("none", "passed")
    run(model, photos(8, marked=False), "other")
    assert tags(name)["cof_gate_run_id"] == history(name).query("test == 'marks'")["run_id"].iloc[-1]


def test_a_finding_stands_again_once_its_expectation_is_withdrawn(model, name):
    failed = run(model, photos(60))
    assert "it relies on mark" in str(gate(failed, max="ground=0.5"))
    run(model, photos(4), expect=["animal", "mark"])
    run(model, photos(40, marked=False))
    assert tags(name)["cof_shortcuts"] == "mark"


def test_masks_that_miss_the_cue_clear_nothing(model, name):
    images = photos(60)
    run(model, images)
    for image in images:
        image[-1, -1] = 0
    assert gate(run(model, images), no_shortcuts=True).outcome == "failed" and "mark" in tags(name)["cof_shortcuts"]


def test_a_deleted_run_does_not_pass(model, name, client):
    deleted = run(model, photos(60, marked=False))
    client.delete_run(deleted.run_id)
    for candidate in (deleted, deleted.run_id, model):
        assert "is deleted" in str(result := gate(candidate, no_shortcuts=True, alias="champion")) and not result
    assert not client.get_registered_model(name).aliases


def test_a_failed_gate_exits_with_1_into_a_closed_pipe(model, data, store):
    explain(model, data, **PLANTED, no_controls=True)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cof_mlflow", "gate", model, "--no-shortcuts"]
    assert (
        subprocess.run(
            command, stdout=writer, stderr=writer, env=os.environ | {"MLFLOW_TRACKING_URI": store}
        ).returncode
        == 1
    )


def test_a_limit_takes_all_edits_together_and_needs_enough_images():
    def edit(chosen, image, segment, context):
        return image * 0 if int(context.image_id) % 6 == chosen else image

    edits = [{"kind": "python", "name": str(n), "function": functools.partial(edit, n)} for n in (0, 2)]
    model = lambda batch: (batch[:, 0, 0, 0] > 0).astype(int)  # noqa: E731
    both = explain(model, photos(60), segmenter=find, edit=edits, no_controls=True)
    assert both.metrics["cof_when_present/mark"] == pytest.approx(1 / 3)
    assert gate(both, max="mark=0.25").outcome == "failed" and gate(both, max="mark=0.5")
    too_few = gate(both, max="ground=0.01")
    assert too_few.outcome == "inconclusive" and "about 310 images" in too_few.checks[0].reason
    assert "Tested:" in str(too_few) and "outside the edited regions, which is 67%" in " ".join(too_few.not_tested)


def paint(image, segment, colour):
    return np.full_like(image, colour)


class Painter:
    def __init__(self, colour):
        self.settings = {"colour": np.array(colour)}

    def __call__(self, image, segment):
        return paint(image, segment, self.settings["colour"])


def closure(colour):
    return lambda image, segment: paint(image, segment, colour)


def keyword_default(colour):
    return lambda image, segment, *, colour=colour: paint(image, segment, colour)


@pytest.mark.parametrize(
    "make", [lambda colour: functools.partial(paint, colour=colour), Painter, closure, keyword_default]
)
def test_a_functions_bound_values_are_in_the_fingerprint(make):
    black, again, red = (ShortcutTest(edits=make(colour)).fingerprint for colour in ([0, 0, 0], [0, 0, 0], [255, 0, 0]))
    assert black == again != red


def test_a_plugins_helper_is_in_the_fingerprint_and_a_log_of_calls_is_not():
    Path("mine.py").write_text("import helper\ndef edit(image, segment):\n    return image // helper.BY")
    fingerprints, calls = set(), []
    for by in (2, 3):
        Path("helper.py").write_text(f"BY = {by}")
        fingerprints.add(ShortcutTest(edits="python:mine.py:edit").fingerprint)
    assert len(fingerprints) == 2

    def logged(image, segment):
        calls.append(segment)

    before = ShortcutTest(edits=logged).fingerprint
    logged(None, "sky")
    assert ShortcutTest(edits=logged).fingerprint == before


def test_runs_record_the_versions_and_another_method_is_not_compared(model, data, monkeypatch):
    first = explain(model, data, **PLANTED, no_controls=True)
    params = mlflow.get_run(first.run_id).data.params
    assert (params["cof_version"], params["cof_methods"]) == (cof_mlflow.__version__, "fill 1, grid 1")
    monkeypatch.setattr(type(first.test.segmenters[0]), "method_version", 2)
    with pytest.raises(CofError, match="grid 1 against fill 1, grid 2"):
        compare(first, explain(model, data, **PLANTED, no_controls=True))
