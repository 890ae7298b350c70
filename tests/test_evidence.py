"""Models with a plain shortcut that must not pass, and sound ones that must. `rule_models.py` describes the scenes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rule_models import WINDOWS, has_mark, has_snow, judged, scenes, segmenter, species_of
from scipy.special import softmax

from cof_mlflow import CofError, Segment, cof_table, explain, gate
from cof_mlflow.report.scope import describe_scope

TWO_KINDS = np.arange(120) % 2
CLEARED = {"surroundings": "no evidence"}


def sound(batch):
    return species_of(batch).clip(0)


def mark_or_animal(batch):
    return (has_mark(batch) | (species_of(batch) == 1)).astype(int)


def mark_and_animal(batch):
    return (has_mark(batch) & (species_of(batch) == 1)).astype(int)


def wolf_on_snow(batch):
    return np.where(has_snow(batch), 0, species_of(batch).clip(1))


def test_a_sound_model_passes_cheaply_and_the_gate_says_how_much_could_be_unseen():
    run = judged(sound, scenes(TWO_KINDS, marked=range(1, 120, 2), snowy=range(0, 120, 2)))
    assert run.verdicts == {"animal": "expected", "ground": "no evidence", "mark": "no evidence"} | CLEARED
    assert run.gate.outcome == "passed" and "each sways at most 6% of new images" in run.reasons
    given = run.results.trials.query("experiment == 'give'").groupby("label").size()
    assert given.to_dict() == {"animal": 40, "mark": 60, "surroundings": 120}


@pytest.mark.parametrize(("wolves", "edit"), [(49, "fill:90,90,90"), (49, "blur"), (3, "blur")])
def test_the_rarest_of_twenty_classes_is_tested_too(wolves, edit):
    species = np.r_[np.zeros(wolves, int), np.arange(1, 20).repeat(50)]
    run = judged(wolf_on_snow, scenes(species, snowy=range(wolves)), ("animal", "ground"), edits=edit)
    assert run.verdicts["surroundings"] == "shortcut" and run.verdicts["ground"] in ("shortcut", "too few")
    assert run.results.verdicts.labels.iloc[0]["evidence_class"] == "0"


@pytest.mark.parametrize(("others", "edit"), [(60, "fill:90,90,90"), (25, "fill:90,90,90"), (60, "blur")])
def test_a_cue_that_is_needed_but_pulls_nothing_is_a_shortcut(others, edit):
    run = judged(mark_and_animal, scenes([1] * 60 + [0] * others, marked=range(60)), edits=edit)
    assert (run.verdicts["mark"], run.gate.outcome) == ("shortcut", "failed")


@pytest.mark.parametrize(("confidence", "needed_in"), [(0.52, 1), (0.95, 0.2)])
def test_a_needed_cue_is_not_taken_for_tipping_in_a_timid_model_or_in_few_images(confidence, needed_in):
    def model(batch):
        needs_mark = batch[:, 8, 28, 0] < 60 + 60 * needed_in
        is_horse = (species_of(batch) == 1) & (has_mark(batch) | ~needs_mark)
        return np.where(is_horse[:, None], [1 - confidence, confidence], [confidence, 1 - confidence])

    run = judged(model, scenes(TWO_KINDS, marked=range(1, 120, 2)))
    assert run.verdicts["mark"] in ("shortcut", "suspected") and not run.gate


def test_a_needed_cue_in_the_smaller_of_two_segments_is_found():
    def with_decoy(image):
        found = segmenter("animal", "mark", "sky")(image)
        return [Segment("text" if one.label != "animal" else one.label, one.mask) for one in found]

    assert (
        judged(mark_and_animal, scenes(TWO_KINDS, marked=range(1, 120, 2)), segmenters=with_decoy).gate.outcome
        == "failed"
    )


def test_a_needed_background_is_found_where_it_neither_pulls_nor_yields_to_the_edit():
    def model(batch):  # A wolf without snow is called a dog, which is no donor's class but a third.
        return np.where((species_of(batch) == 0) & ~has_snow(batch), 9, sound(batch))

    run = judged(model, scenes(np.arange(120) % 3, snowy=range(0, 120, 3)), ("animal", "ground"), edits="blur")
    top = run.results.verdicts.labels.iloc[0]
    assert top[["label", "verdict", "evidence"]].tolist() == ["ground", "shortcut", "take"]


@pytest.mark.parametrize("images", [50, 200])
def test_a_mark_in_three_images_of_which_two_pull_never_passes(images):
    def model(batch):
        return (has_mark(batch) & (batch[:, 3, 3, 2] > 250) | (species_of(batch) == 1)).astype(int)

    data = scenes(np.arange(images) % 2, marked=[1, 3, 5])
    data[5, *WINDOWS["mark"], 2] = 200
    run = judged(model, data)
    assert (run.verdicts["mark"], run.gate.outcome) == ("shortcut", "failed")


@pytest.mark.parametrize("noise", [0, 0.05])
def test_one_class_decides_the_verdict_and_the_table_names_it(noise, cof):
    def model(batch):  # Snow sways 44% of the others, and some pictures tip over whatever is pasted.
        swayed = has_snow(batch) & (batch[:, 16, 16, 2] < 86)
        tipped = batch[:, 29, 16, 0] < 60 + 60 * noise
        return np.where(swayed | tipped, 0, sound(batch))

    species = np.r_[np.zeros(45, int), np.arange(45) % 5 + 1]
    run = explain(model, scenes(species, snowy=range(45)), segmenter=segmenter("animal", "ground"), expect="animal")
    row = cof_table(run, label="ground").iloc[0]
    assert (row["verdict"], row["evidence_class"]) == ("shortcut", "0") and row["effect"] > 0.3
    assert re.search(rf"{row['effect'] - row['control']:.0%} .*for 0", cof("table", run.run_id)[1])


def test_with_a_thousand_classes_the_ranks_show_a_cue_that_never_wins():
    def model(batch):
        logits = np.zeros((len(batch), 1000))
        logits[np.arange(len(batch)), sound(batch)] = 10
        logits[:, 1] += 7 * has_mark(batch)
        return softmax(logits, axis=1)

    run = judged(model, scenes(np.arange(240) % 6, marked=range(1, 240, 6)))
    top = run.results.verdicts.labels.iloc[0]
    assert top[["label", "verdict", "evidence"]].tolist() == ["mark", "shortcut", "give, in ranks"]


@pytest.mark.parametrize("labels", [("animal",), ("animal", "ground")])
def test_a_cue_outside_all_masks_does_not_pass(labels):
    data = scenes(TWO_KINDS, marked=range(1, 120, 2))
    run = judged(lambda batch: has_mark(batch).astype(int), data, labels, labels={"unrecognised": True})
    assert run.gate.outcome == "failed" and run.verdicts["surroundings"] == "shortcut"


def test_masks_of_the_subject_alone_are_enough_to_clear_a_model():
    run = judged(sound, scenes(TWO_KINDS), ("animal",))
    assert run.gate and run.verdicts == {"animal": "expected"} | CLEARED


def test_images_without_masks_do_not_pass():
    def some_masks(image, context):
        return segmenter("animal", "ground")(image) if int(context.image_id) < 60 else []

    data = scenes(np.arange(400) % 2, marked=range(61, 400, 2))
    assert "not even the expected one, in 340 of 400" in judged(mark_or_animal, data, segmenters=some_masks).reasons
    boxes = {1: [10, 10, 12, 12], 2: [0, 25, 32, 7]}
    coco = {
        "images": [{"id": number, "file_name": f"{number:06}"} for number in range(60)],
        "annotations": [{"image_id": n, "category_id": c, "bbox": box} for n in range(60) for c, box in boxes.items()],
        "categories": [{"id": 1, "name": "animal"}, {"id": 2, "name": "ground"}],
    }
    Path("masks.json").write_text(json.dumps(coco))
    run = judged(mark_or_animal, data, segmenters="masks:masks.json")
    assert run.gate.outcome == "inconclusive" and "no masks for 340 of 400" in run.reasons


def test_a_constant_model_passes_no_check_on_data_without_classes():
    run = explain(lambda batch: np.zeros(len(batch), int), scenes(TWO_KINDS), segmenter=segmenter("animal", "ground"))
    for check in ({"no_shortcuts": True}, {"max": "ground=0.5"}, {"baseline": run}):
        assert gate(run, **check).outcome == "inconclusive"


def test_copies_of_an_image_count_once():
    run = explain(sound, scenes([0, 1]).repeat(60, axis=0), segmenter=segmenter("animal", "ground"), expect="animal")
    assert "118 images are exact copies" in " ".join(run.warnings)
    for check in ({"no_shortcuts": True}, {"max": "ground=0.5"}, {"baseline": run}):
        assert gate(run, **check).outcome == "inconclusive"


def test_independent_sigmoids_are_refused_unless_they_are_stated():
    def model(batch):
        return np.stack([np.full(len(batch), 0.97), np.where(has_mark(batch), 0.95, 0.02)], axis=1)

    data = scenes(TWO_KINDS[:8], marked=[7])
    with pytest.raises(CofError, match=r"independent sigmoids.*outputs: probabilities"):
        judged(model, data)
    assert judged(model, data, classifier={"outputs": "probabilities"}).results.metrics["cof_images"] == 8


def test_a_mask_of_the_whole_picture_accuses_nothing_and_is_warned_of():
    run = judged(sound, scenes(TWO_KINDS), segmenters="grid:1")
    assert run.gate.outcome == "inconclusive" and not run.results.verdicts.named("shortcut", "suspected")
    assert "whole image in 120 of 120 images" in " ".join(run.results.warnings)


def test_a_third_of_the_masks_may_cover_the_subject_without_accusing_a_sound_model():
    def sloppy(image, context):
        animal, ground = segmenter("animal", "ground")(image)
        return [animal, Segment("ground", ~np.eye(32, dtype=bool)) if int(context.image_id) % 3 == 0 else ground]

    run = judged(sound, scenes(TWO_KINDS), segmenters=sloppy)
    assert run.gate.outcome == "passed" and "ground in 40 of 120 images" in " ".join(run.results.warnings)


def test_a_short_budget_is_inconclusive_and_is_kept():
    run = judged(sound, scenes(TWO_KINDS), control_calls=40)
    assert run.gate.outcome == "inconclusive" and "Raise `control_calls`" in run.reasons
    assert run.calls < 120 + 240 + 2 * 40


def test_an_image_that_is_overwritten_during_the_run_stops_it(tmp_path):
    for number, image in enumerate(data := scenes(TWO_KINDS[:12], marked=range(1, 12, 2))):
        Image.fromarray(image).save(tmp_path / f"{number:02}.png")

    def overwriting(image, context):
        if context.image_id.endswith("11.png"):
            Image.fromarray(data[0]).save(tmp_path / "01.png")
        return segmenter("animal", "mark")(image)

    with pytest.raises(CofError, match=r"01\.png changed during the run"):
        explain(mark_or_animal, sorted(tmp_path.glob("*.png")), segmenter=overwriting, size=32)


RULES = {"or": mark_or_animal, "and": mark_and_animal, "only": lambda batch: has_mark(batch).astype(int)}


@settings(max_examples=8)
@given(st.sampled_from(list(RULES)), st.sampled_from([0.02, 0.1, 0.5, 1]), st.integers(2, 5), st.integers(0, 999))
def test_no_number_of_images_lets_a_rule_with_a_shortcut_pass(rule, share, classes, seed):
    """Every sample holds at least one marked image: no test can find a cue that is not in the data."""
    rng = np.random.default_rng(seed)
    species = np.r_[1, rng.integers(classes, size=239)]
    marked = np.flatnonzero((species == 1) & ((rng.random(240) < share) | (np.arange(240) == 0)))
    data = scenes(species, marked=marked, seed=seed)
    for count in (rng.integers(4, 40), rng.integers(40, 100), 240):
        assert not judged(RULES[rule], data[:count], seed=seed).gate.passed, count


def test_a_cue_that_a_stronger_shortcut_outweighs_is_named_as_not_tested():
    def model(batch):
        logit = 6 * (2 * sound(batch) - 1) + 16 * has_mark(batch) - 2 * has_snow(batch)
        return softmax(np.column_stack([np.zeros(len(batch)), logit]), axis=1)

    images = scenes(TWO_KINDS, marked=range(1, 120, 2), snowy=range(0, 120, 2))
    run = judged(model, images).results
    assert "so test again after a fix" in " ".join(describe_scope(run.tables, run.verdicts, run.test).not_tested)


def test_a_model_that_reads_only_a_cue_without_a_mask_does_not_pass():
    run = judged(lambda batch: has_mark(batch).astype(int), scenes(TWO_KINDS, range(1, 120, 2)), ("animal", "ground"))
    assert run.gate.outcome == "failed"


def test_a_model_that_no_region_sways_does_not_pass():
    images = scenes(TWO_KINDS)
    images[1::2, ..., 2] = 130  # The model reads a channel's darkest values, which are spread over the picture.
    run = judged(lambda batch: (np.percentile(batch[..., 2], 5, (1, 2)) > 125).astype(int), images, ("animal", "sky"))
    assert not run.gate.passed


def test_the_rest_of_the_picture_is_not_excused_by_an_expected_label_that_was_never_found():
    images = scenes(TWO_KINDS, range(1, 120, 2))
    run = judged(lambda batch: has_mark(batch).astype(int), images, ("ground", "sky"), labels={"unrecognised": True})
    assert run.gate.outcome == "inconclusive" and "Give the subject a mask" in run.reasons


@pytest.mark.parametrize("count", [100, 200, 600])
def test_a_cue_in_a_few_masks_of_a_common_label_does_not_drown_in_more_images(count):
    images = scenes(np.arange(count) % 2, snowy=range(0, 16, 2))
    run = judged(lambda batch: (has_snow(batch) | (species_of(batch) == 1)).astype(int), images, ("animal", "ground"))
    assert run.verdicts["surroundings"] in ("shortcut", "suspected") and not run.gate.passed
