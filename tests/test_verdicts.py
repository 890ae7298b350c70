from collections import Counter

import mlflow
import numpy as np
import pandas as pd
import pytest
from scenes import PLANTED, corner_classifier, log_sklearn, write_scenes
from scipy.stats import binomtest

from cof_mlflow import cof_table, explain, review
from cof_mlflow.cues.moved_mask import moved
from cof_mlflow.cues.pasting import MaskedImage, give
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Region
from cof_mlflow.tables.statistics import change_interval, holm, ratio_interval, sign_test


@pytest.fixture
def many(tmp_path):
    return write_scenes(tmp_path / "many", each=32)


def verdicts(explanation, **options):
    return cof_table(explanation, **options).set_index("label")["verdict"].to_dict()


def test_only_the_planted_corner_is_a_shortcut_and_the_finding_leads_everywhere(model, many, name, client):
    explanation = explain(model, many, **PLANTED, expect="centre")
    assert Counter(verdicts(explanation).values()) == {"shortcut": 1, "no evidence": 8}
    row = cof_table(explanation).iloc[0]
    assert (row["label"], row["effect"], row["control"], row["recipients"]) == ("top left", 1, 0, 64)
    assert row["moved_mask"] == 0 and row["score_drop"] == pytest.approx(0.48, abs=0.02)
    assert explanation.metrics["cof_shortcuts"] == 1
    version = client.get_model_version(name, "1")
    assert version.tags["cof_shortcuts"] == "top left"
    assert version.tags["cof_finding"].startswith("The model takes a shortcut through 'top left'")
    paragraphs = version.description.split("\n\n")
    assert paragraphs[3].startswith(f"**{name} v1 takes a shortcut: 'top left'.") and explanation.finding in paragraphs


def test_expectations_by_class_and_none_at_all(model, many):
    partly = explain(model, many, **PLANTED, expect={"red": ["top left"]})
    by_class = cof_table(partly, by="class", label="top left").set_index("class")["verdict"]
    assert by_class.to_dict() == {"red": "expected", "blue": "shortcut"}
    assert (verdicts(partly)["top left"], verdicts(partly, class_="red")["top left"]) == ("shortcut", "expected")
    assert verdicts(review(partly, expect="top left"))["top left"] == "expected"
    assert verdicts(explain(model, many, **PLANTED))["top left"] == "relied on"


def test_controls_change_none_of_the_papers_numbers(model, data):
    plain, controlled = (explain(model, data, **PLANTED, no_controls=off) for off in (True, False))
    pd.testing.assert_frame_equal(*(cof_table(run).loc[:, :"score_drop"] for run in (plain, controlled)))
    assert set(controlled.results["role"]) == {
        "segment",
        "control",
        "removal",
        "swap",
        "transplant",
        "transplant_control",
    }
    assert set(verdicts(controlled).values()) == {"too few", "suspected"}
    assert cof_table(plain)["verdict"].isna().all()


def test_one_class_falls_back_on_taking_the_cue_away(model, many):
    explanation = explain(model, many / "red", **PLANTED, expect="centre")
    assert verdicts(explanation)["top left"] == "shortcut"
    assert cof_table(explanation, label="top left")["evidence"].item() == "take"
    assert "Taking 'top left'" in mlflow.artifacts.load_text(f"runs:/{explanation.run_id}/model_card.md")


def test_a_model_that_gives_one_class_is_not_cleared(name, many):
    constant = corner_classifier()
    constant.intercept_ += 100
    log_sklearn(name, constant, check_preprocessing=False)
    assert "cannot clear" in explain(f"models:/{name}/1", many, **PLANTED).finding


def seaside(ground, label, left):
    image = np.full((60, 80, 3), ground, np.uint8)
    image[20:40, left : left + 20] = 255
    return MaskedImage(image, {label: {0: rle.encode(image[..., 0] != 255)}})


@pytest.mark.parametrize("label", ["water", "grass"])
def test_a_background_is_transplanted_without_the_donors_subject_or_its_outline(label):
    recipient, donor, classmate = seaside(10, label, 10), seaside(200, "water", 50), seaside(20, label, 30)
    picture, control = (give("water", recipient, donor, one)[1].onto(recipient.image) for one in (donor, classmate))
    assert np.array_equal(picture, seaside(200, label, 10).image)
    assert np.array_equal(control, seaside(20, label, 10).image)


def test_a_mark_is_pasted_in_place_at_the_recipients_size():
    mark = np.zeros((40, 40), bool)
    mark[:10, :10] = True
    recipient, classmate = (MaskedImage(np.full((80, 120, 3), value, np.uint8), {}) for value in (0, 7))
    donor = MaskedImage(np.full((40, 40, 3), 9, np.uint8), {"mark": {0: rle.encode(mark)}})
    (region, patch), (_, filled) = (give("mark", recipient, donor, source) for source in (donor, classmate))
    mask, picture, control = region.mask, patch.onto(recipient.image), filled.onto(recipient.image)
    assert mask[:20, :30].all() and mask.sum() == 600
    assert np.array_equal(picture[..., 0], 9 * mask) and np.array_equal(control[..., 0], 7 * mask)


def test_a_moved_mask_keeps_its_area_and_leaves_its_place():
    mask = np.zeros((50, 70), bool)
    mask[5:20, 30:50] = True
    for seed in range(20):
        elsewhere = moved(Region.of(mask), np.random.default_rng(seed)).mask
        assert elsewhere.sum() == mask.sum() and not (elsewhere & mask).any()


@pytest.mark.parametrize(("hits", "total"), [(0, 10), (3, 17), (40, 40)])
def test_the_statistics_agree_with_scipy(hits, total):
    assert ratio_interval(hits, total) == pytest.approx(tuple(binomtest(hits, total).proportion_ci()), abs=1e-9)
    assert sign_test(hits, total - hits) == pytest.approx(binomtest(hits, total, alternative="greater").pvalue)


def test_holm_and_the_paired_interval_on_worked_cases():
    assert holm(pd.Series([0.04, np.nan, 0.01, 0.03])).fillna(-1).tolist() == pytest.approx([0.06, -1, 0.03, 0.06])
    assert change_interval(19, 4, 98) == pytest.approx((0.15 - 0.0935, 0.15 + 0.0935), abs=1e-4)
