"""A large mask lands on the subject wherever it is moved. That tie must neither clear nor accuse a model."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from rule_models import WINDOWS, judged, scenes, species_of

from cof_mlflow import Segment, cof_table, explain, gate

AROUND = np.ones((32, 32), bool)
AROUND[WINDOWS["animal"]] = False
TRACTOR = 99


def boats(kinds, afloat=True):
    """Each scene's animal stands for a kind of boat. Those that are `afloat` have water around them."""
    images = scenes(kinds)
    images[..., 2] = np.where(AROUND & np.reshape(afloat, (-1, 1, 1)), 220, images[..., 2])
    return images


def on_water(batch):
    return (batch[:, AROUND, 2] > 200).mean(axis=1) > 0.5


def needs_water(batch):
    return np.where(on_water(batch) & (species_of(batch) >= 0), species_of(batch), TRACTOR)


def segmenter(image):
    return [Segment("animal", ~AROUND), *[Segment("water", AROUND)] * int(on_water(image[None])[0])]


def judge(model, images, **test):
    return judged(model, images, **{"segmenters": segmenter, "edits": "fill:green"} | test)


@pytest.mark.parametrize("count", [40, 200])
def test_a_model_that_needs_the_water_that_every_image_has_does_not_pass(count):
    run = judge(needs_water, boats(np.arange(count) % 2))
    assert (run.verdicts["water"], run.gate.outcome) == ("shortcut", "failed")


@pytest.mark.parametrize("only_class_with_water", [False, True])
def test_nor_if_it_needs_the_water_in_a_third_of_one_class(only_class_with_water):
    def model(batch):
        is_lost = (species_of(batch) == 0) & (batch[:, 16, 16, 2] < 80) & ~on_water(batch)
        return np.where(is_lost | (species_of(batch) < 0), TRACTOR, species_of(batch))

    kinds = np.arange(240) % 4
    run = judge(model, boats(kinds, kinds == 0 if only_class_with_water else True))
    top = run.results.verdicts.labels.iloc[0]
    assert top[["label", "verdict", "evidence", "evidence_class"]].tolist() == ["water", "shortcut", "take", "0"]


def test_nor_if_each_class_has_two_images():
    assert judge(needs_water, boats(np.arange(46) // 2)).verdicts["water"] == "shortcut"


def test_nor_if_the_water_has_no_mask():
    def without_water(image):
        sky = np.zeros((32, 32), bool)
        sky[:2] = True
        return [Segment("animal", ~AROUND), Segment("sky", sky)]

    run = judge(needs_water, boats(np.arange(120) % 2), segmenters=without_water, labels={"unrecognised": True})
    assert run.verdicts["surroundings"] == "shortcut"


def test_a_sound_model_passes_where_the_waters_mask_holds_part_of_the_boat():
    def inexact(image, context):
        water = AROUND.copy()
        water[15:18, 10:18] = int(context.image_id) % 5 < 2  # The model reads the boat's middle.
        return [Segment("animal", ~water), Segment("water", water)]

    def sound(batch):
        return np.where(species_of(batch) < 0, TRACTOR, species_of(batch))

    run = judge(sound, boats(np.arange(120) % 2), segmenters=inexact)
    results = run.results.tables.results.query("label == 'water'")
    assert results.groupby("role")["counterfactual"].mean()[["segment", "swap"]].min() > 0.3
    assert run.gate.outcome == "passed"


@pytest.mark.parametrize(("classes", "count"), [(2, 40), (8, 32)])
def test_a_multi_label_model_that_needs_the_water_does_not_pass(classes, count):
    def model(batch):
        return np.where(needs_water(batch)[:, None] == np.arange(classes), 0.9, 0.1)

    run = judge(model, boats(np.arange(count) % classes), classifier={"outputs": "multilabel"})
    assert run.verdicts["water"] == "shortcut"


def test_water_in_several_small_segments_counts_as_large():
    def in_pieces(image):
        piece = np.arange(32)[:, None] // 6
        return [Segment("animal", ~AROUND), *(Segment("water", AROUND & (piece == index)) for index in range(6))]

    def model(batch):
        return np.where((batch[:, AROUND, 2] > 200).mean(axis=1) > 0.9, needs_water(batch), TRACTOR)

    assert judge(model, boats(np.arange(120) % 20), segmenters=in_pieces).verdicts["water"] == "shortcut"


def test_a_part_gets_pictures_of_its_own_only_if_the_surroundings_sway_the_model():
    def sound(batch):
        return np.where(species_of(batch) < 0, TRACTOR, species_of(batch))

    def needs_blue_in_one_class(batch):
        return np.where(species_of(batch) == 0, needs_water(batch), sound(batch))

    def pictures_of_water(run):
        return set(run.results.tables.results.query("label == 'water' and role == 'removal'")["original_class"])

    images = boats(np.arange(120) % 2)
    cleared, held_back = (judge(model, images, edits="blur:1") for model in (sound, needs_blue_in_one_class))
    assert cleared.verdicts["water"] == "no evidence" and cleared.gate.outcome == "passed"
    assert pictures_of_water(cleared) == set()
    assert held_back.verdicts["water"] == "shortcut" and pictures_of_water(held_back) == {"0"}


@pytest.mark.parametrize("budget", [200, 440, 700])
def test_a_short_budget_does_not_pass_a_small_class_that_needs_the_water(budget):
    def model(batch):
        """A small class needs blue water, except where its boat is dark."""
        is_lost = (species_of(batch) == 1) & (batch[:, 16, 16, 2] > 80) & ~on_water(batch)
        return np.where(is_lost | (species_of(batch) < 0), TRACTOR, species_of(batch))

    run = judge(model, boats(np.repeat([0, 1, 2, 3], [100, 20, 13, 13])), edits="blur:1", control_calls=budget)
    assert not run.gate


def test_a_swap_that_flips_every_image_too_clears_nothing():
    def with_the_boats_middle(image):
        water = AROUND.copy()
        water[16, 16] = True
        return [Segment("animal", ~water), Segment("water", water)]

    run = judge(needs_water, boats(np.arange(120) % 2), segmenters=with_the_boats_middle)
    assert run.gate.outcome == "inconclusive" and "Check that its masks leave the subject out" in run.reasons


@pytest.mark.parametrize("needed_by", [2, 4])
def test_a_need_in_a_few_of_many_small_classes_does_not_pass(needed_by):
    def model(batch):
        return np.where(species_of(batch) >= needed_by, species_of(batch), needs_water(batch))

    assert not judge(model, boats(np.arange(96) % 24)).gate


def test_a_later_run_with_a_weaker_edit_does_not_clear_the_finding(name):
    class NeedsWater(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: np.ndarray, params=None):
            return needs_water(model_input)

    with mlflow.start_run():
        mlflow.pyfunc.log_model("m", python_model=NeedsWater(), registered_model_name=name, pip_requirements=[])
    test = {"segmenter": segmenter, "expect": "animal", "preprocess": "raw", "size": 32}
    images = boats(np.arange(80) % 2)
    runs = [explain(f"models:/{name}/1", images, edit=edit, **test) for edit in ("fill:green", "blur")]
    assert [cof_table(run, label="water")["verdict"].item() for run in runs] == ["shortcut", "shortcut"]
    assert gate(runs[1], no_shortcuts=True).outcome == "failed"


@pytest.mark.full_report
def test_the_summary_and_the_pictures_show_the_swap():
    run = explain(needs_water, boats(np.arange(80) % 2), segmenter=segmenter, edit="fill:green", expect="animal")
    row = cof_table(run, label="water").iloc[0]
    assert row[["when_present", "evidence", "effect", "control"]].tolist() == [1, "take", 1, 0]
    assert pd.isna(row["more_images"]) and gate(run, no_shortcuts=True).outcome == "failed"
    card = mlflow.artifacts.load_text(f"runs:/{run.run_id}/model_card.md")
    assert "another image's 'water' did so for none" in card
    assert "Control: other water" in mlflow.artifacts.load_text(f"runs:/{run.run_id}/report.html")
