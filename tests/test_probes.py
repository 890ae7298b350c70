"""Probes: the artefacts that a scan draws itself."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from rule_models import judged, scenes, species_of
from scipy import ndimage
from sklearn.datasets import load_sample_image

from cof_mlflow import CofError, ShortcutTest, explain
from cof_mlflow.cues.probes import BUILT_IN
from cof_mlflow.cues.probes.overlay import control_of

SPECIES = np.arange(120) % 2


def is_letterboxed(batch):
    return (batch[:, :2].max((1, 2, 3)) < 10) & (batch[:, 8:24, 0].max((1, 2)) > 10)


def animal(batch):
    """Unlike `species_of`, it sees past a mark that lies on part of the animal."""
    return (np.median(batch[:, 10:22, 10:22, 0], axis=(1, 2)) > 20).astype(int)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_control_has_the_area_and_the_contrast_of_its_probe(name):
    image = load_sample_image("china.jpg")
    region, patch = BUILT_IN[name].drawn(image, 0)
    other, control = control_of(image, patch, 0)
    assert other.area == pytest.approx(region.area, rel=0.2)
    assert other.change(image, control) * other.area == pytest.approx(
        region.change(image, patch) * region.area, rel=0.15
    )
    assert (other.mask & ~ndimage.maximum_filter(region.mask, 21)).sum() == 0  # It does not stray over the subject.
    assert np.abs(control.pixels - patch.pixels.astype(int)).mean() > 2
    assert np.array_equal(patch.pixels, BUILT_IN[name].drawn(image, 0)[1].pixels)
    for shape in ((1, 1), (3, 500), (500, 3)):
        tiny = np.full((*shape, 3), 90, np.uint8)
        assert control_of(tiny, BUILT_IN[name].drawn(tiny, 0)[1], 0)[0].area > 0


def test_a_probe_finds_a_shortcut_that_no_image_shows():
    def model(batch):
        return np.where(is_letterboxed(batch), 7, animal(batch))

    images = scenes(SPECIES)
    assert judged(model, images).gate
    run = judged(model, images, probes=["letterbox", "date"])
    assert run.verdicts["probe-letterbox"] == "shortcut" and run.verdicts["probe-date"] == "no evidence"
    assert not run.gate and "letterbox bars" in run.reasons
    assert run.results.verdicts.labels["evidence_class"].iloc[0] == "7"


def test_a_model_that_any_mark_disturbs_gets_no_finding():
    def model(batch):
        top = batch[:, :9]
        return np.where((top.max((1, 2, 3)) > 135) | (top.min((1, 2, 3)) < 45), 1, animal(batch))

    run = judged(model, scenes(SPECIES), probes=["frame", "letterbox"])
    assert run.results.tables.results.query("role == 'probe'")["counterfactual"].sum() > 20
    assert {run.verdicts["probe-frame"], run.verdicts["probe-letterbox"]} <= {"no evidence", "too few"}


def test_among_many_classes_a_probe_is_found_by_the_rank_of_its_class():
    def model(batch):
        scores = np.tile(np.linspace(1, 0.5, 200), (len(batch), 1))
        scores[np.arange(len(batch)), animal(batch)] = 9
        scores[is_letterboxed(batch), 150] = 2
        return scores / scores.sum(1, keepdims=True)

    verdict = judged(model, scenes(SPECIES), probes=["letterbox"]).results.verdicts.labels.iloc[0]
    assert verdict[["label", "verdict", "evidence", "evidence_class"]].tolist() == [
        "probe-letterbox", "shortcut", "give, in ranks", "150",
    ]  # fmt: skip


def test_cleared_probes_alone_pass_no_model():
    run = judged(
        lambda batch: species_of(batch).clip(0), scenes(SPECIES), segmenters="grid:1", probes="date", expect=[]
    )
    assert run.verdicts["probe-date"] == "no evidence" and not run.gate and run.results.verdicts.cleared_in_data.empty


def test_a_picture_is_a_probe_and_the_test_keeps_it(tmp_path):
    Image.new("RGB", (40, 40), (255, 0, 255)).save(tmp_path / "acme.png")
    (tmp_path / "test.yaml").write_text("probes: [acme.png, probe-Ruler]")
    test = ShortcutTest.from_file(tmp_path / "test.yaml")
    (tmp_path / "acme.png").unlink()
    (tmp_path / "again.yaml").write_text(test.to_yaml())
    assert ShortcutTest.from_file(tmp_path / "again.yaml").probes == test.probes
    assert test.fingerprint != ShortcutTest(probes="ruler").fingerprint == ShortcutTest().fingerprint

    def model(batch):
        return ((batch == (255, 0, 255)).all(3).sum((1, 2)) > 8) | animal(batch)

    assert judged(model, scenes(SPECIES), probes=test.probes).verdicts["probe-acme"] == "shortcut"


@pytest.mark.parametrize(
    ("given", "message"), [("rular", "Did you mean 'ruler'"), (__file__, "cannot be read as a picture")]
)
def test_a_wrong_probe_is_refused(given, message):
    with pytest.raises(CofError, match=message):
        ShortcutTest(probes=given)


def test_a_class_that_is_lifted_in_most_images_is_tested():
    def model(batch):
        scores = np.tile(np.linspace(1, 0.5, 200), (len(batch), 1))
        scores[np.arange(len(batch)), animal(batch)] = 9
        scores[is_letterboxed(batch) & (batch[:, 16, 3, 0] % 4 > 0), 150] = 0.84  # From place 151 to 66.
        return scores / scores.sum(1, keepdims=True)

    assert not judged(model, scenes(SPECIES), probes="letterbox").gate


def test_a_probe_may_turn_on_a_class_that_no_image_has():
    def model(batch):
        return np.stack([is_letterboxed(batch), animal(batch), 1 - animal(batch)], 1) * 0.8 + 0.1

    run = judged(model, scenes(SPECIES), probes="letterbox", classifier={"outputs": "multilabel"})
    assert run.verdicts["probe-letterbox"] == "shortcut"


def test_of_many_classes_that_a_probe_lifts_the_one_that_rose_most_is_tested():
    def model(batch):
        scores = np.tile(np.linspace(1, 0.5, 200), (len(batch), 1))
        scores[np.arange(len(batch)), animal(batch)] = 9
        scores[is_letterboxed(batch), 100:110] = 1.5
        scores[is_letterboxed(batch) & (batch[:, 16, 1].sum(axis=1) % 8 > 0), 190] = 2  # Not quite as often.
        return scores / scores.sum(1, keepdims=True)

    classes = judged(model, scenes(SPECIES), probes=["letterbox"]).results.verdicts.classes
    assert "190" in classes.query("label == 'probe-letterbox' and verdict == 'shortcut'")["class"].tolist()


def test_a_probe_that_turns_images_to_no_class_in_particular_is_reported():
    def model(batch):
        scattered = 2 + batch.sum((1, 2, 3)) % 1000
        return np.where(is_letterboxed(batch), scattered, animal(batch)).astype(int)

    run = explain(model, list(scenes(SPECIES)), test=ShortcutTest(segmenters="grid:1", probes=["letterbox"]))
    (finding,) = run.findings.query("label == 'probe-letterbox'").to_dict("records")
    assert pd.isna(finding["class"]) and "letterbox" in run.finding and "None" not in run.finding
