"""What each condition costs, for models whose rule says how much that must be."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from rule_models import has_snow, judged, rule_test, scenes

from cof_mlflow import CofError, cof_table, compare, explain, gate, load_run, review

SPECIES = np.arange(100) % 2
IMAGES = scenes(SPECIES)
IMAGES[:, 10:22, 10:22] = np.where(SPECIES[:, None, None, None], (200, 200, 30), (30, 200, 200))
NAMES = ["0", "1"]


def sound(batch):
    animal = batch[:, 12:20, 12:20].mean(axis=(1, 2))
    return np.eye(2)[(animal[:, 0] > animal[:, 2]).astype(int)]


def needs_light(batch):
    """In dim light it calls everything 0, and so loses all of the class 1."""
    return np.where(batch[:, 12:20, 12:20, 1].mean(axis=(1, 2))[:, None] > 150, sound(batch), [1, 0])


def needs_a_pale_ground(batch):
    return np.where(batch[:, 25:].mean(axis=(1, 2, 3))[:, None] > 50, sound(batch), [1, 0])


def run(model, conditions="default", data=IMAGES, **options):
    test = rule_test(("animal",), conditions=conditions, classifier={"classes": NAMES})
    truth = {"true_classes": SPECIES.astype(str)} if data is IMAGES else {}
    return explain(model, data, test=test, preprocess="raw", size=32, **truth | options)


def by_name(explained):
    return explained.conditions.set_index("condition")


def codes(result):
    return [check.code for check in result.checks]


def test_the_default_conditions_name_the_worst_with_its_class_within_800_pictures():
    dim = run(needs_light)
    table = by_name(dim)
    assert list(dim.conditions)[:7] == ["condition", "images", "accuracy", "change", "low", "high", "worst_class"]
    assert table.iloc[0][["images", "accuracy", "change", "worst_class"]].tolist() == [100, 0.5, -0.5, "1"]
    assert table.index[0] == "dim light" and table["low"].iloc[0] < -0.5 < table["high"].iloc[0] < -0.35
    assert len(table) == 9 and (table["change"].iloc[1:] == 0).all()
    assert (dim.results["role"] == "condition").sum() == 800
    assert dim.metrics["cof_worst_accuracy"] == dim.metrics["cof_accuracy_under/dim-light"] == 0.5
    pd.testing.assert_frame_equal(load_run(dim.run_id).conditions, dim.conditions)
    assert len(by_name(review(dim, allow="surroundings=0.5", reason="It is a test."))) == 9


def test_conditions_stop_a_version_only_on_request_and_a_pass_names_the_worst():
    good, dim = run(sound), run(needs_light)
    assert "The worst condition is dim light: accuracy 50% (-50 points" in str(gate(dim, no_shortcuts=True))
    assert gate(dim, no_shortcuts=True) and gate(good, max_drop=0) and gate(dim, max_drop=0.5)
    assert codes(gate(dim, max_drop=0.1)) == ["over_drop"]
    assert codes(gate(dim, baseline=good)) == ["worse_condition"] and gate(good, baseline=dim)
    comparison = compare(good, dim)
    assert comparison.conditions.query("judgement == 'worse'")["condition"].tolist() == ["dim light"]
    assert "accuracy under dim light" in comparison.findings[0]
    with pytest.raises(CofError, match=r"write 10 points as 0\.1"):
        gate(dim, max_drop=10)


def test_max_drop_does_not_pass_what_was_not_measured():
    calls = []

    def only_the_first(image):
        calls.append(image)
        assert len(calls) == 1
        return image

    assert codes(gate(run(sound, []), max_drop=0.1)) == ["no_conditions"]
    result = gate(run(sound, ["blur", only_the_first]), max_drop=0.1)
    assert codes(result) == ["no_conditions"] and "'only_the_first'" in str(result)


def test_without_true_classes_it_is_the_share_of_changed_predictions():
    row = judged(needs_light, IMAGES, ("animal",), conditions="dim light").results.conditions.iloc[0]
    assert pd.isna(row["accuracy"]) and row[["changed", "change", "worst_class"]].tolist() == [0.5, -0.5, "1"]


def test_a_backdrop_is_not_charged_for_the_cutting():
    def upset_by_any_cut(batch):
        is_whole = [image.tobytes() in whole for image in batch.astype(np.uint8)]
        return np.where(np.array(is_whole)[:, None], sound(batch), [1, 0])

    whole = {image.tobytes() for image in IMAGES}
    Image.new("RGB", (90, 50), (20, 20, 20)).save("belt.png")
    assert by_name(run(needs_a_pale_ground, [], backdrop="belt.png")).loc["backdrop", "change"] == -0.5
    assert by_name(run(upset_by_any_cut, [], backdrop="belt.png")).loc["backdrop", "change"] == 0


def test_a_look_an_edit_and_each_kind_of_function_is_a_condition(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # Otherwise its import asks the network for a newer release.
    import albumentations
    from torchvision.transforms import v2

    Path("ours.py").write_text("def dusk(image):\n    return image // 2\n")
    conditions = ["brightness:-0.7", "fill:black", "python:ours.py:dusk"]
    conditions += [albumentations.RandomBrightnessContrast((-0.3, -0.3), (0, 0), p=1), v2.ColorJitter((0.5, 0.5))]
    conditions += [{"name": "dark room", "edit": "fill:black", "surroundings": True}]
    changes = by_name(run(needs_light, conditions))["change"]
    assert changes.pop("dark room") == 0 and changes.tolist() == [-0.5] * 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"conditions": ["brightness:9"]}, "a strength from -1.2 to 1.2"),
        ({"conditions": ["dim ligth"]}, "dim light"),
        ({"conditions": [{"name": "blur", "edit": "grey"}]}, "a built-in name alone"),
        ({"conditions": [lambda image: image[:5]]}, "failed on an image: it returned uint8 of shape"),
        ({"backdrop": ".", "expect": []}, "Give --subject with masks"),
    ],
)
def test_a_condition_that_cannot_work_is_refused_before_the_run(settings, message):
    with pytest.raises(CofError, match=message):
        explain(sound, IMAGES, test=rule_test(**settings), preprocess="raw", size=32)


def test_each_group_gets_its_own_loss():
    def model(batch):
        return np.where((batch[:, 3, 3, 1] == 0)[:, None], needs_light(batch), sound(batch))

    images = IMAGES.copy()
    images[:50, 1:6, 1:6] = (250, 0, 250)
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"{number}.png")
    columns = {"path": [f"{number}.png" for number in range(100)], "label": SPECIES}
    pd.DataFrame(columns | {"site": ["north"] * 50 + ["south"] * 50}).to_csv("list.csv", index=False)
    explained = run(model, "dim light", "list.csv", group="site")
    table = pd.read_csv(mlflow.artifacts.download_artifacts(f"runs:/{explained.run_id}/tables/group_conditions.csv"))
    assert table[["group", "change"]].to_numpy().tolist() == [["north", -0.5], ["south", 0]]


def test_a_row_of_the_cof_table_has_the_accuracy_before_and_after_its_edit():
    row = cof_table(run(sound, []), label="animal").iloc[0]
    assert row[["accuracy_before", "accuracy_after"]].tolist() == [1, 0.5]


def test_the_summary_begins_with_the_answer():
    def model(batch):
        return np.eye(2)[np.where(has_snow(batch), 1, 0)]

    images = scenes(SPECIES, snowy=range(1, 100, 2))
    test = rule_test(("animal",), conditions="default", looks="all", classifier={"classes": NAMES})
    explained = explain(model, images, test=test, true_classes=SPECIES.astype(str), preprocess="raw", size=32)
    summary = json.loads(mlflow.artifacts.load_text(f"runs:/{explained.run_id}/summary.json"))
    assert summary["answer"].endswith(
        "takes a shortcut: 'look-warmth' (a colour cast). On 100 images it is right 100% of the time, and 0% when all "
        "but the subject comes from an image of another class."
    )
    assert [row["kind"] for row in summary["overview"]] == ["Surroundings", "Light and colour", "Worst condition"]


def test_a_model_that_fails_under_a_condition_is_wrong_there():
    def model(batch):
        return np.where(batch[:, 12:20, 12:20, 1].mean(axis=(1, 2))[:, None] > 150, sound(batch), np.nan)

    test = rule_test(("animal",), conditions=["dim light", "blur"], edits="hue", classifier={"classes": NAMES})
    failing = explain(model, IMAGES, test=test, true_classes=SPECIES.astype(str), preprocess="raw", size=32)
    assert by_name(failing).loc["dim light", "accuracy"] == 0 and "over_drop" in codes(gate(failing, max_drop=0.05))


def test_backdrops_are_compared_only_if_their_photos_are_the_same_and_the_gate_says_so():
    Image.new("RGB", (9, 9), (20, 20, 20)).save("belt.png")
    baseline = run(sound, [], backdrop="belt.png")
    assert codes(gate(run(needs_a_pale_ground, [], backdrop="belt.png"), baseline=baseline))[-1] == "worse_condition"
    Image.new("RGB", (9, 9), (200, 200, 200)).save("belt.png")
    assert "Accuracy under backdrop against" in str(gate(run(sound, [], backdrop="belt.png"), baseline=baseline))
