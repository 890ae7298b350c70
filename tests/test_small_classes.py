"""A shortcut does not get past the gate because it concerns only one class of several."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from rule_models import has_mark, has_snow, judged, rule_test, scenes, segmenter, species_of

from cof_mlflow.datasets import open_dataset
from cof_mlflow.evidence.sways import cue_sways, sway_changes
from cof_mlflow.gating.limits import check_limit


def model(rule, classes):
    return lambda batch: np.eye(classes)[np.clip(rule(batch), 0, classes - 1).astype(int)]


def codes(result):
    return [check.code for check in result.gate.checks]


def test_surroundings_that_decide_one_class_of_ten_have_that_class_s_sway():
    species = np.arange(200) % 10
    by_snow = model(lambda batch: np.where(has_snow(batch), 1, species_of(batch)), 10)
    run = judged(by_snow, scenes(species, snowy=np.flatnonzero(species == 1)), masked=["animal"]).results
    assert cue_sways(run.verdicts).loc["surroundings", "sway"] == 1
    assert check_limit(run.tables, run.verdicts, "surroundings", 0.2).code.name == "OVER_LIMIT"


def test_a_change_in_sway_is_as_uncertain_as_the_effective_size_of_its_trials():
    species = np.arange(200) % 2
    run = judged(model(has_snow, 2), scenes(species, snowy=np.flatnonzero(species)), masked=["animal"]).results

    def lowest_change(size):
        figures = {"effect": 0.5, "control": 0.0, "trials": 600, "copies": 200, "effective_size": size}
        verdicts = replace(run.verdicts, labels=run.verdicts.labels.assign(**figures, evidence_class=None))
        verdicts = replace(verdicts, classes=verdicts.classes[:0])
        return sway_changes(verdicts, verdicts).set_index("label").loc["surroundings", "low"]

    assert lowest_change(50) == pytest.approx(2 * lowest_change(200), rel=0.1)
    assert lowest_change(np.nan) == lowest_change(200) < -0.09  # A run of an earlier release has only its copies.


def test_a_class_whose_subject_has_no_mask_is_not_cleared_with_the_others():
    def misses_species_2(image):
        return segmenter("animal")(image) if species_of(image[None])[0] != 2 else []

    images, sound = scenes(np.arange(200) % 5), model(species_of, 5)
    result = judged(sound, images, segmenters=misses_species_2)
    assert codes(result)[0] == "class_without_masks" and "called 2" in result.reasons.replace("'", "")
    assert judged(sound, images, masked=["animal"]).gate


@pytest.mark.parametrize("seed", range(3))
def test_a_small_class_that_shares_its_units_with_a_large_one_gets_trials(seed, tmp_path):
    species, rare = np.arange(600) // 10 % 2, np.arange(0, 100, 10)
    species[rare] = 2
    images, names = scenes(species, snowy=rare), [f"{number}.png" for number in range(600)]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(tmp_path / name)
    pd.DataFrame({"image": names, "patient": np.arange(600) // 10}).to_csv(tmp_path / "images.csv", index=False)
    columns = {"unit": "patient"}
    data = open_dataset(str(tmp_path / "images.csv"), None, rule_test(columns=columns).columns)
    by_snow = model(lambda batch: np.where(has_snow(batch), 2, species_of(batch).clip(0, 1)), 3)
    result = judged(by_snow, images, masked=["animal", "ground"], dataset=data, columns=columns, seed=seed)
    assert result.gate.outcome == "failed"


def test_a_mark_that_turns_images_into_a_third_class_is_found():
    species = np.arange(210) % 3
    images = scenes(species, marked=np.flatnonzero(species == 1))
    diverted = model(lambda batch: np.where(has_mark(batch) & (species_of(batch) == 0), 2, species_of(batch)), 3)
    assert judged(diverted, images).verdicts["mark"] == "shortcut"
    assert judged(model(species_of, 3), images).gate
    by_mark = model(lambda batch: np.where(has_mark(batch), 1, species_of(batch)), 3)
    assert judged(by_mark, images, expect={"*": ["animal"], "1": ["mark"]}).gate
