"""The one rule: its bounds hold, each verdict follows from its interval, and it knows no experiment by name."""

import numpy as np
import pandas as pd
import pytest
from rule_models import WINDOWS, has_mark, has_snow, judged, scenes, segmenter, species_of

from cof_mlflow import CofError, ShortcutTest, cof_table, explain, gate, review
from cof_mlflow.evidence.interval import Samples, lower_bound, upper_bound
from cof_mlflow.evidence.rule import MARGIN, Answer, answer_questions
from cof_mlflow.experiments import with_properties

TOLERANCE = ShortcutTest().tolerance


def answered(*sways_by_copy, images=100, experiment="transplant", tolerance=TOLERANCE):
    """A question for each argument, which lists each copy's trials as 1, 0 or -1."""
    questions = pd.DataFrame({"experiment": [experiment] * len(sways_by_copy), "images": images, "cue_images": images})
    trials = pd.DataFrame(
        [
            (question, copy, max(sway, 0), max(-sway, 0))
            for question, copies in enumerate(sways_by_copy)
            for copy, sways in enumerate(copies)
            for sway in np.atleast_1d(sways)
        ],
        columns=["question", "copy_id", "effect", "control"],
    )
    questions = with_properties(questions.assign(edited=None, flipped=None))
    return answer_questions(questions, trials.assign(image_id=trials.index), tolerance)


def cue(run, label):
    return run.results.verdicts.labels.set_index("label").loc[label]


@pytest.mark.parametrize(("wins", "losses"), [(0.05, 0), (0.25, 0), (0.3, 0.1), (0.2, 0.2), (0.9, 0.02)])
def test_the_bounds_cover_the_sway_even_if_sampling_stops_at_the_worst_moment(wins, losses):
    runs, sway = 400, wins - losses
    values = np.random.default_rng(0).choice([1, -1, 0], (runs, 200), p=[wins, losses, 1 - wins - losses])
    counts = np.stack([np.cumsum(values == value, axis=1)[:, ::5] for value in (1, -1, 0)], axis=2)
    size = counts.size // 3
    samples = Samples(np.arange(size).repeat(3), np.tile([1.0, -1, 0], size), counts.ravel().astype(float), size)
    low, high = (bound(samples, 0.05).reshape(runs, -1) for bound in (lower_bound, upper_bound))
    assert (low > sway).any(axis=1).mean() <= 0.06 and (high < sway).any(axis=1).mean() <= 0.06
    assert np.mean(high[:, -1] - low[:, -1]) < 0.3


def test_a_copy_counts_once_however_often_it_is_reused():
    once, often = (answered([[0] * times] * 3, images=3).iloc[0] for times in (1, 50))
    assert once["high"] == often["high"] > 0.7 and often["answer"] == Answer.RARE
    assert answered([[1] * 50] * 3, images=3).iloc[0]["answer"] == Answer.SUSPECTED


def test_each_answer_follows_from_the_interval():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([1, 0.3, 4], 300)
    table = answered(*(rng.choice([1, -1, 0], rng.integers(15, 100), p=chance) for chance in chances))
    derived = np.select(
        [table["low"] > MARGIN, table["high"] < TOLERANCE], [Answer.FINDING, Answer.CLEARED], Answer.SUSPECTED
    )
    assert (table["answer"] == derived).all() and table["answer"].nunique() == 3
    assert ((table["p_value"] <= 0.05) == (table["answer"] == Answer.FINDING)).all()


def test_more_questions_raise_the_bar_for_a_finding_and_not_for_clearing():
    alone, among_many = (answered([1] * 10 + [0] * 10, *[[0] * 20] * others) for others in (1, 200))
    assert alone["answer"][0] == Answer.FINDING and among_many["answer"][0] == Answer.SUSPECTED
    assert alone["answer"][1] == among_many["answer"][1] == Answer.CLEARED


def test_an_experiment_with_an_unfair_control_only_suspects():
    assert answered([1] * 100, experiment="swap")["answer"].item() == Answer.SUSPECTED


def test_a_suspicion_says_how_much_more_data_would_settle_it():
    sways = [1] * 4 + [0] * 36
    row = answered(sways, images=40).iloc[0]
    assert row["answer"] == Answer.SUSPECTED
    assert answered(sways * int(np.ceil(row["more_data"])))["answer"].item() == Answer.CLEARED


def test_the_tolerance_is_a_key_of_the_test_file_and_no_part_of_its_fingerprint():
    def model(batch):
        return species_of(batch).clip(0)

    strict = judged(model, scenes(np.arange(200) % 2), ("animal", "ground"), tolerance=0.1)
    assert strict.gate and cue(strict, "ground")["unseen"] < 0.1
    assert not judged(model, scenes(np.arange(30) % 2), ("animal", "ground"), tolerance=0.1).gate
    assert ShortcutTest(tolerance=0.1).fingerprint == ShortcutTest().fingerprint
    for value in (0, 25):
        with pytest.raises(CofError, match="tolerance"):
            ShortcutTest(tolerance=value)


def test_a_mark_that_tips_a_third_of_its_twelve_images_does_not_pass():
    def model(batch):
        return ((species_of(batch) == 1) | (species_of(batch) == 2) & has_mark(batch)).astype(int)

    species = np.arange(200) % 2
    species[1:8:2] = 2  # These four are too weak to be recognised without the mark.
    run = judged(model, scenes(species, marked=range(1, 24, 2)))
    assert (run.verdicts["mark"], run.gate.outcome) == ("suspected", "inconclusive")


def test_unseen_is_the_highest_upper_end_of_any_experiment():
    def model(batch):  # The mark is needed in a twentieth of its images, which no transplant shows.
        return ((species_of(batch) == 1) | (species_of(batch) == 2) & has_mark(batch)).astype(int)

    species = np.arange(200) % 2
    species[1:10:2] = 2
    row = cue(judged(model, scenes(species, marked=range(1, 200, 2))), "mark")
    assert row["verdict"] == "no evidence" and 0.05 < row["unseen"] == row["gain_high"] < TOLERANCE


@pytest.mark.parametrize("copies", [1, 3, 10])
def test_a_rare_cue_that_does_not_sway_is_too_rare_to_judge_and_does_not_block(copies):
    run = judged(lambda batch: species_of(batch).clip(0), scenes(np.arange(200) % 2, marked=range(1, 2 * copies, 2)))
    row = cue(run, "mark")
    assert row["verdict"] == "too few" and pd.isna(row["unseen"]) and "in too few images" in row["not_tested_because"]
    assert run.gate and "mark" not in run.reasons


@pytest.mark.parametrize(
    ("copies", "turning", "verdict"),
    [(1, 1, "suspected"), (5, 2, "suspected"), (5, 5, "suspected"), (20, 20, "shortcut")],
)
def test_a_rare_cue_whose_copies_sway_blocks_and_it_takes_many_to_convict(copies, turning, verdict):
    def model(batch):
        return (has_mark(batch) & (batch[:, 3, 3, 2] > 250) | (species_of(batch) == 1)).astype(int)

    marked = list(range(1, 2 * copies, 2))
    data = scenes(np.arange(200) % 2, marked=marked)
    data[marked[turning:], *WINDOWS["mark"], 2] = 200
    run = judged(model, data)
    assert run.verdicts["mark"] == verdict and not run.gate


def test_a_cue_that_sways_a_quarter_of_one_small_class_does_not_vanish_among_many_classes():
    def model(batch):
        return np.where((species_of(batch) == 0) & (batch[:, 16, 16, 2] < 76) & ~has_mark(batch), 1, species_of(batch))

    run = judged(model, scenes(np.arange(300) % 10, marked=range(300)))
    assert cue(run, "mark")[["verdict", "evidence_class"]].tolist() == ["suspected", "0"]


def test_a_needed_cue_that_no_edit_of_the_test_removes_does_not_pass():
    def model(batch):  # All images have snow, and a blur leaves it white.
        return np.where(has_snow(batch), species_of(batch).clip(0), 9)

    run = judged(model, scenes(np.arange(120) % 2, snowy=range(120)), ("animal", "ground"), edits="blur")
    edits = run.results.tables.results.query("role == 'segment' and label == 'ground'")
    assert not edits["counterfactual"].any() and run.verdicts["ground"] == "suspected"


def test_a_small_cue_that_a_sixth_of_the_images_need_does_not_hide_behind_its_moved_mask():
    def model(batch):  # The fragile images are lost by a flat patch anywhere, so the moved mask ties.
        has_patch = (batch == 90).all(axis=3).sum(axis=(1, 2)) > 20
        return np.where((species_of(batch) > 1) & has_patch, 9, species_of(batch) % 2)

    species = np.arange(204) % 2 + 2 * (np.arange(204) < 34)
    run = judged(model, scenes(species, marked=range(204)))
    assert (cue(run, "mark")["evidence"], run.gate.outcome) == ("swap", "inconclusive")


@pytest.mark.parametrize(
    "rule",
    [
        lambda batch: (species_of(batch) == 1) & (has_mark(batch) | has_snow(batch)),
        lambda batch: (species_of(batch) == 1) | (has_mark(batch) & has_snow(batch)),
    ],
)
def test_cues_that_act_together_block_whether_the_subject_is_expected_before_or_after(rule):
    data = scenes(np.arange(120) % 2, range(1, 120, 2), range(1, 120, 2))
    test = {"segmenter": segmenter("animal", "ground", "mark"), "edit": "fill:90,90,90"}
    before, unreviewed = (
        explain(lambda batch: rule(batch).astype(int), data, expect=expect, **test) for expect in (["animal"], [])
    )
    for run in (before, review(unreviewed, expect="animal")):
        result = gate(run, no_shortcuts=True)
        assert result.outcome == "inconclusive" and "Cues may act together" in str(result)
        assert set(cof_table(run)["verdict"]) == {"expected", "no evidence"}


def mark_and_snow(batch):
    return ((species_of(batch) == 1) | has_mark(batch) & has_snow(batch)).astype(int)


def test_a_cue_that_another_class_expects_is_still_tested_together_with_the_rest():
    data = scenes(np.arange(120) % 2, range(1, 120, 2), range(1, 120, 2))
    run = judged(mark_and_snow, data, expect={"*": ["animal"], "0": ["ground"]})
    assert run.gate.outcome == "inconclusive" and "Cues may act together" in run.reasons


def test_a_cue_that_is_suspected_when_the_context_is_chosen_is_not_cleared_afterwards(monkeypatch):
    # With this reserve the budget stops the early stages while the snow is still open, and has plenty for the last.
    monkeypatch.setattr("cof_mlflow.engine.planner._LAST_STAGE_SHARE", 0.87)
    monkeypatch.setattr("cof_mlflow.engine.planner._FIRST_ROUND_SHARE", 0.13)
    data = scenes(np.arange(200) % 2, range(1, 200, 2), [*range(1, 200, 2), *range(0, 24, 2)])
    for calls in (3_000, 4_000, 5_000):
        assert not judged(mark_and_snow, data, control_calls=calls).gate


def test_expecting_a_cue_in_one_small_class_does_not_excuse_it_in_nine_others():
    def model(batch):
        return np.where((batch[:, 16, 16, 2] > 240) & ~has_mark(batch), 21, species_of(batch).clip(0))

    data = scenes(np.arange(200) % 10, marked=range(20))
    data[:20, 16, 16, 2] = 250
    run = judged(model, data, expect={"*": ["animal"], "0": ["mark"]})
    assert run.verdicts["mark"] in ("shortcut", "suspected")


def test_a_sound_model_with_many_small_classes_passes_within_the_default_budget():
    run = judged(lambda batch: species_of(batch).clip(0), scenes(np.arange(300) % 20, marked=range(300)))
    assert run.gate and "a stronger one in a class with under 40 images" in run.reasons
