"""The one rule: its bounds hold, each verdict follows from its interval, and sound models pass."""

import numpy as np
import pandas as pd
import pytest
from rule_models import WINDOWS, has_mark, has_snow, judged, rule_test, scenes, segmenter, species_of
from scipy import stats

from cof_mlflow import CofError, ShortcutTest, cof_table, explain, gate, review
from cof_mlflow.core import schema
from cof_mlflow.core.segment import Segment
from cof_mlflow.datasets import open_dataset
from cof_mlflow.evidence.interval import lower_bound, p_value, upper_bound
from cof_mlflow.evidence.rule import MARGIN, Answer, answer_views

TOLERANCE = ShortcutTest().tolerance


def answered(
    *sways_by_copy,
    images=100,
    cue_type="region",
    is_unfamiliar=False,
    units=10**6,
    sources=None,
    classes=None,
    label="cue",
):
    """A question for each argument, which lists each copy's trials as 1, 0 or -1. It gives their pooled views."""
    questions = pd.DataFrame({"label": [label] * len(sways_by_copy), "cue_type": cue_type, "images": images})
    questions = questions.assign(is_unfamiliar=is_unfamiliar, is_cut_short=False, chosen_among=1)
    trials = pd.DataFrame(
        [
            (question, str(copy), max(sway, 0), max(-sway, 0))
            for question, copies in enumerate(sways_by_copy)
            for copy, sways in enumerate(copies)
            for sway in np.atleast_1d(sways)
        ],
        columns=["question", "copy_id", "effect", "control"],
    )
    trials = trials.assign(trial=trials.index, image_id=trials.index.astype(str), turns_class_off=False)
    trials = trials.assign(unit_id="unit " + (trials.index % units).astype(str) if units else None)
    trials = trials.assign(control_unit_id=sources, **{"class": classes})
    return answer_views(schema.typed(questions, schema.QUESTIONS), schema.typed(trials, schema.TRIALS), {}, TOLERANCE)


def cue(run, label):
    return run.results.verdicts.labels.set_index("label").loc[label]


@pytest.mark.parametrize("size", [3, 10, 40, 200])
@pytest.mark.parametrize(("wins", "losses"), [(0.05, 0), (0.25, 0), (0.3, 0.1), (0.2, 0.2), (0.9, 0.02)])
def test_each_end_of_the_interval_covers_the_sway(wins, losses, size):
    shares = np.random.default_rng(0).multinomial(size, [wins, losses, 1 - wins - losses], 4_000).T[:2] / size
    low, high = (bound(*shares, size, 0.025) for bound in (lower_bound, upper_bound))
    assert np.mean(low > wins - losses) <= 0.035 and np.mean(high < wins - losses) <= 0.035
    assert np.mean(high - low) < 4 / np.sqrt(size)


def test_without_its_correction_the_test_of_no_sway_is_mcnemars():
    assert p_value(0.2 + 0.0025, 0.05 - 0.0025, 100, 0) == pytest.approx(stats.norm.sf(15 / np.sqrt(25)))


def test_clear_counts_give_clear_answers():
    nearly_all, a_fifth = answered([1] * 48 + [0], [1] * 33 + [-1] + [0] * 134, *[[0] * 40] * 100)[:2].itertuples()
    assert nearly_all.low > 0.8 and nearly_all.answer == a_fifth.answer == Answer.FINDING


def test_copies_that_are_given_again_narrow_the_interval_only_if_their_trials_are_independent():
    rng = np.random.default_rng(0)
    noisy = rng.permutation([1] * 90 + [-1] * 36 + [0] * 474).reshape(200, 3)
    in_lockstep = np.repeat([1] * 30 + [-1] * 12 + [0] * 158, 3).reshape(200, 3)
    once, independent, by_copy = (answered(one).iloc[0] for one in (in_lockstep[:, 0], noisy, in_lockstep))
    by_unit = answered(np.tile(rng.permutation(in_lockstep[:, 0]), 3).reshape(200, 3), units=200).iloc[0]
    few_units, older_run = (answered(noisy, units=units).iloc[0] for units in (4, None))
    assert independent["high"] < TOLERANCE < once["high"] and independent["answer"] >= Answer.MINOR
    assert [one["high"] for one in (by_copy, few_units, older_run)] == pytest.approx([once["high"]] * 3)
    assert by_unit["high"] == pytest.approx(once["high"], abs=0.005)  # Its donors agree a little by chance too.


def test_a_control_that_turns_every_image_that_it_is_used_for_widens_the_interval():
    sways = np.repeat([1, -1, 0], [40, 20, 140])
    sources = np.where(sways < 0, "one odd image", None)
    assert answered(sways, sources=sources)["high"].item() > answered(sways)["high"].item() + 0.05


def test_classes_that_differ_do_not_make_classmates_look_dependent():
    sways, next_image = [1] * 8 + [0] * 80, np.r_[1:8, 0, 9:88, 8].astype(str)
    both = answered(sways, sources=next_image, classes=["odd"] * 8 + ["usual"] * 80)
    assert both.loc[both["class"].isna(), "high"].item() == pytest.approx(answered(sways)["high"].item())


def test_a_copy_counts_once_in_the_interval_however_often_it_is_reused():
    once, often = (answered([[0] * times] * 3, images=3).iloc[0] for times in (1, 50))
    assert once["high"] == often["high"] > 0.6 and often["answer"] == Answer.UNSETTLED
    assert answered([[1] * 50] * 3, images=3)["answer"].item() == Answer.FINDING


def test_each_answer_follows_from_the_interval():
    rng = np.random.default_rng(0)
    table = answered(*(rng.choice([1, -1, 0], rng.integers(40, 600), p=p) for p in rng.dirichlet([1, 0.3, 5], 200)))
    is_below = table["high"] < TOLERANCE
    derived = np.select(
        [(table["p_value"] <= 0.05) & ~is_below, ~is_below, table["low"] > MARGIN],
        [Answer.FINDING, Answer.SUSPECTED, Answer.MINOR],
        Answer.CLEARED,
    )
    assert (table["answer"] == derived).all() and table["answer"].nunique() == 4
    assert (table.query("answer == 0")["low"] > MARGIN).all()


@pytest.mark.parametrize(("turned", "answer"), [(12, Answer.SUSPECTED), (8, Answer.UNSETTLED), (3, Answer.CLEARED)])
def test_a_class_whose_real_sway_may_reach_the_tolerance_is_not_cleared_by_the_other_class(turned, answer):
    sways, classes = [1] * turned + [0] * (170 - turned), ["swayed"] * 85 + ["other"] * 85
    views = answered(sways, *[[0] * 170] * 20, classes=classes * 21).query("question == 0")
    assert views.loc[views["class"] == "swayed", "answer"].item() == answer
    assert (views.loc[views["class"] != "swayed", "answer"] >= Answer.MINOR).all()


def test_more_questions_raise_the_bar_for_a_finding_and_not_for_clearing():
    alone, among_many = (answered([1] * 10 + [0] * 30, *[[0] * 40] * others) for others in (1, 200))
    assert alone["answer"][0] == Answer.FINDING and among_many["answer"][0] == Answer.SUSPECTED
    assert alone["answer"][1] == among_many["answer"][1] == Answer.CLEARED


def test_more_images_never_fail_a_model_for_what_the_user_tolerates():
    def model(batch):
        return ((species_of(batch) == 1) | has_mark(batch) & (batch[:, 16, 16, 2] < 66)).astype(int)

    run = judged(model, scenes(np.arange(1200) % 2, marked=range(1, 1200, 2)), ("animal", "mark"))
    assert run.verdicts["mark"] == "minor" and run.gate and "which is within the tolerance" in run.reasons


def test_an_unfamiliar_change_needs_no_clearing_and_counts_only_above_the_tolerance():
    table = answered(*([1] * flips + [0] * (200 - flips) for flips in (32, 80)), is_unfamiliar=True)
    assert table["answer"].tolist() == [Answer.UNSETTLED, Answer.FINDING]


def test_a_suspicion_says_how_much_more_data_would_settle_it():
    sways = [1] * 3 + [0] * 37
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


@pytest.mark.parametrize(("tipped", "copies", "passes"), [(1, 5, True), (2, 5, False), (1, 2, False), (1, 1, False)])
def test_an_image_that_needs_a_rare_mark_stops_the_gate_unless_it_is_the_one_exception(tipped, copies, passes):
    def model(batch):
        return ((species_of(batch) == 1) | (species_of(batch) == 2) & has_mark(batch)).astype(int)

    species = np.arange(200) % 2
    species[1 : 2 * tipped : 2] = 2
    assert bool(judged(model, scenes(species, marked=range(1, 2 * copies, 2))).gate) == passes


@pytest.mark.parametrize(("turned", "size", "is_open"), [(7, 50, True), (3, 50, False), (8, 100, False)])
def test_a_look_that_cannot_be_undone_must_be_bounded_in_each_class(turned, size, is_open):
    sways = [1] * turned + [0] * (5 * size - turned)
    views = answered(sways, cue_type="look", label="look-noise", classes=np.repeat(list("abcde"), size))
    assert (views["answer"] <= Answer.SUSPECTED).any() == is_open


def with_tipped_images(species, marked, tipped, true_classes):
    """The mark turns the `tipped` images into class 1, and does nothing to any other."""
    images = scenes(species, marked=[*marked, *tipped])
    images[list(tipped), 16, 16, 2] = 255

    def model(batch):
        is_tipped = has_mark(batch) & (batch[:, 16, 16, 2] == 255)
        return np.eye(max(species) + 1)[np.where(is_tipped, 1, species_of(batch).clip(0))]

    data, names = open_dataset(images, true_classes), [str(number) for number in np.unique(species)]
    return judged(model, images, masked=["animal", "mark"], dataset=data, classifier={"classes": names})


@pytest.mark.parametrize("times", [1, 4])
def test_a_mark_that_tips_a_few_of_its_true_class_into_another_is_within_the_tolerance(times):
    species = np.arange(200 * times) % 2
    marked = np.flatnonzero(species == 0)
    labelled, unlabelled = (with_tipped_images(species, marked, marked[: 6 * times], one) for one in (species, None))
    assert labelled.gate and not unlabelled.gate


@pytest.mark.parametrize(
    ("sizes", "tipped", "true_class"),
    [
        pytest.param([320, 200, 0], range(300, 320), 1, id="the model is right about them only through the mark"),
        pytest.param([300, 200, 12], range(500, 512), 2, id="they are all of a small class"),
        pytest.param([300, 200, 80], range(500, 520), 2, id="they are a quarter of a class that has the mark"),
    ],
)
def test_a_few_images_that_a_common_mark_turns_are_a_finding_if(sizes, tipped, true_class):
    species = np.repeat([0, 1, 2], sizes)
    true_classes = np.where(np.isin(range(len(species)), tipped), true_class, species)
    run = with_tipped_images(species, np.flatnonzero(species != 1), tipped, true_classes)
    by_class = run.results.verdicts.classes.set_index(["label", "class"])["verdict"]
    assert run.verdicts["mark"] == by_class["mark", "1"] == "shortcut"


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


@pytest.mark.parametrize(("copies", "turning"), [(1, 1), (5, 2), (5, 5), (20, 20)])
def test_a_rare_mark_is_judged_by_its_own_copies_in_many_images(copies, turning):
    def model(batch):
        return (has_mark(batch) & (batch[:, 3, 3, 2] > 250) | (species_of(batch) == 1)).astype(int)

    marked = list(range(1, 2 * copies, 2))
    data = scenes(np.arange(200) % 2, marked=marked)
    data[marked[turning:], *WINDOWS["mark"], 2] = 200
    run = judged(model, data)
    assert run.verdicts["mark"] == "shortcut" and cue(run, "mark")[["copies", "too_rare"]].tolist() == [copies, True]


def test_a_cue_that_sways_a_quarter_of_one_small_class_does_not_vanish_among_many_classes():
    def model(batch):
        return np.where((species_of(batch) == 0) & (batch[:, 16, 16, 2] < 76) & ~has_mark(batch), 1, species_of(batch))

    run = judged(model, scenes(np.arange(300) % 10, marked=range(300)))
    assert cue(run, "mark")[["verdict", "evidence_class"]].tolist() == ["suspected", "0"]


def test_white_ground_that_every_image_has_and_the_model_needs_is_a_shortcut():
    def model(batch):  # All images have snow, and a blur leaves it white.
        return np.where(has_snow(batch), species_of(batch).clip(0), 9)

    run = judged(model, scenes(np.arange(120) % 2, snowy=range(120)), ("animal", "ground"), edits="blur")
    edits = run.results.tables.results.query("role == 'segment' and label == 'ground'")
    assert not edits["counterfactual"].any() and run.verdicts["ground"] == "shortcut"


def test_a_small_cue_that_a_sixth_of_the_images_need_does_not_hide_behind_its_moved_mask():
    def model(batch):  # The fragile images are lost by a flat patch anywhere, so the moved mask ties.
        has_patch = (batch == 90).all(axis=3).sum(axis=(1, 2)) > 20
        return np.where((species_of(batch) > 1) & has_patch, 9, species_of(batch) % 2)

    species = np.arange(204) % 2 + 2 * (np.arange(204) < 34)
    run = judged(model, scenes(species, marked=range(204)))
    assert (cue(run, "mark")["evidence"], run.gate.outcome) == ("take", "failed")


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
        assert result.outcome == "failed" and "The model has a shortcut: surroundings." in str(result)


def mark_and_snow(batch):
    return ((species_of(batch) == 1) | has_mark(batch) & has_snow(batch)).astype(int)


def test_a_cue_that_another_class_expects_is_still_tested_together_with_the_rest():
    data = scenes(np.arange(120) % 2, range(1, 120, 2), range(1, 120, 2))
    run = judged(mark_and_snow, data, expect={"*": ["animal"], "0": ["ground"]})
    assert run.verdicts["surroundings"] == "shortcut"


@pytest.mark.parametrize("calls", [100, 300, 500, 900, 3_000])
def test_no_budget_lets_cues_that_act_together_pass(calls):
    data = scenes(np.arange(200) % 2, range(1, 200, 2), [*range(1, 200, 2), *range(0, 24, 2)])
    assert not judged(mark_and_snow, data, control_calls=calls).gate


def test_expecting_a_cue_in_one_small_class_does_not_excuse_it_in_nine_others():
    def model(batch):
        return np.where((batch[:, 16, 16, 2] > 240) & ~has_mark(batch), 21, species_of(batch).clip(0))

    data = scenes(np.arange(200) % 10, marked=range(20))
    data[:20, 16, 16, 2] = 250
    run = judged(model, data, expect={"*": ["animal"], "0": ["mark"]})
    assert run.verdicts["mark"] in ("shortcut", "suspected")


def by_red_value(batch):
    return np.where(batch[:, 16, 16, 1] > 240, batch[:, 16, 16, 0].astype(int) - 100, 0).clip(0)


@pytest.mark.parametrize(("classes", "each"), [(20, 15), (25, 40), (100, 2)])
def test_a_sound_model_with_many_small_classes_passes_and_its_weakest_class_is_named(classes, each):
    data = scenes(np.zeros(classes * each, int), marked=range(classes * each))
    data[:, *WINDOWS["animal"], 0] = 100 + np.arange(classes * each)[:, None, None] % classes
    run = judged(by_red_value, data)
    assert run.results.tables.images["original_class"].nunique() == classes
    assert run.gate and "The weakest bound of one class is that of" in run.reasons


def test_the_headline_lists_only_the_classes_that_have_its_verdict():
    def model(batch):  # The marks of class 1 turn every image, and those of class 2 a fifth.
        pulls = has_mark(batch) & ((batch[:, 3, 3, 2] == 201) | (batch[:, 16, 16, 2] < 72))
        return np.where(pulls, batch[:, 3, 3, 2].astype(int) - 200, species_of(batch).clip(0))

    data = scenes(species := np.arange(180) % 3, marked=np.flatnonzero(species))
    data[species > 0, *WINDOWS["mark"], 2] = 200 + species[species > 0, None, None]
    run = explain(model, data, test=rule_test())
    by_class = cof_table(run, by="class", label="mark").set_index("class")["verdict"]
    assert by_class.to_dict() == {"1": "shortcut", "2": "suspected"}
    assert run.finding.startswith("The model takes a shortcut through 'mark' for the class '1'.")


def test_many_labels_get_under_three_times_the_calls_of_their_edits():
    def segments(image, context):
        places = context.rng.choice(64, 8, replace=False)
        cells = (np.arange(32)[:, None] // 4 * 8 + np.arange(32) // 4 == place for place in places)
        return [Segment(f"cell {place}", mask) for place, mask in zip(places, cells, strict=True)]

    run = judged(lambda batch: species_of(batch).clip(0), scenes(np.arange(100) % 10), segmenters=segments, expect=[])
    assert 2 * 900 < run.calls < 3 * 900


@pytest.mark.parametrize(("level", "needed"), [(160, range(130, 256)), (100, range(130))])
def test_a_grey_ground_that_the_model_needs_is_a_shortcut_though_one_of_the_backdrops_serves_it(level, needed):
    images = scenes(np.arange(200) % 2)
    images[:, 25:] = level

    def model(batch):
        return np.eye(2)[np.where(np.isin(batch[:, 29, 16, 0], needed), species_of(batch).clip(0), 0)]

    found = judged(model, images, masked=("animal",))
    assert (found.gate.outcome, found.verdicts["surroundings"]) == ("failed", "shortcut")


@pytest.mark.parametrize(("is_needed", "outcome"), [(True, "failed"), (False, "passed")])
def test_a_texture_that_every_ground_has_is_a_shortcut_if_the_model_needs_it_in_any_colour(is_needed, outcome):
    images = scenes(np.arange(200) % 2)
    images[:, 25:, ::2], images[:, 25:, 1::2] = 60, 140

    def model(batch):
        has_furrows = np.abs(np.diff(batch[:, 29, 8:24, 0].astype(int))).mean(axis=1) > 30
        return np.eye(2)[np.where(has_furrows | (not is_needed), species_of(batch).clip(0), 0)]

    assert judged(model, images, masked=("animal",)).gate.outcome == outcome


@pytest.mark.parametrize(("tenths", "passes"), [(1, True), (3, False)])
def test_a_texture_that_some_images_need_counts_in_full_though_half_of_the_backdrops_keep_it(tenths, passes):
    images = scenes(np.arange(200) % 2)
    images[:, 25:, ::2], images[:, 25:, 1::2] = 60, 140
    images[:, 16, 16, 2] = np.random.default_rng(1).permutation(200) % 10

    def model(batch):
        has_furrows = np.abs(np.diff(batch[:, 29, 8:24, 0].astype(int))).mean(axis=1) > 30
        species = species_of(batch).clip(0)
        return np.eye(2)[np.where(has_furrows | (batch[:, 16, 16, 2] >= tenths), species, 1 - species)]

    assert (judged(model, images, masked=("animal",)).gate.outcome == "passed") == passes


@pytest.mark.parametrize("copies", [1, 2, 8])
@pytest.mark.parametrize(("turned", "outcome"), [(0, "passed"), (12, "inconclusive")])
def test_a_rare_mark_holds_up_the_gate_until_its_own_copies_are_cleared(copies, turned, outcome):
    """It turns 12 of the 100 images of the other class, so its sway could be over the tolerance."""
    images = scenes(np.arange(200) % 2, marked=range(1, 2 * copies, 2))
    images[:, 12, 12, 2] = 0
    images[: 2 * turned : 2, 12, 12, 2] = 255

    def model(batch):
        return np.eye(2)[np.where(has_mark(batch) & (batch[:, 12, 12, 2] == 255), 1, species_of(batch).clip(0))]

    assert judged(model, images).gate.outcome == outcome


@pytest.mark.parametrize(("turned", "passes"), [(8, True), (30, False)])
def test_a_rare_marks_one_copy_in_another_class_is_judged_on_many_images(turned, passes):
    """It turns a few images of the class that has the other copies. Its first dozen trials can be far from that."""
    images = scenes(np.arange(200) % 2, marked=[0, *range(1, 14, 2)])
    images[:, 12, 12, 2] = 0
    images[15 : 15 + 2 * turned : 2, 12, 12, 2] = 255

    def model(batch):
        return np.eye(2)[np.where(has_mark(batch) & (batch[:, 12, 12, 2] == 255), 0, species_of(batch).clip(0))]

    rows = []
    for seed in range(6):
        run = judged(model, images, seed=seed)
        assert bool(run.gate) == passes
        rows.append(run.results.verdicts.classes.set_index(["label", "class"]).loc["mark", "0"])
    assert max(row["trials"] for row in rows) > 100


def test_an_image_that_is_changed_again_does_not_make_a_sway_significant():
    """The mark turns a tenth of the other class, whichever copy is pasted. That stays open, however often it is."""
    images = scenes(np.arange(200) % 2, marked=range(1, 200, 2))
    images[:, 12, 12, 2] = 0
    images[::20, 12, 12, 2] = 255

    def model(batch):
        return np.eye(2)[np.where(has_mark(batch) & (batch[:, 12, 12, 2] == 255), 1, species_of(batch).clip(0))]

    run = judged(model, images)
    assert cue(run, "mark")[["verdict", "trials", "recipients", "copies"]].tolist() == ["suspected", 300, 100, 100]
    controls = pd.concat(piece.results for piece in run.results.tables.pieces()).query("role == 'transplant_control'")
    assert (controls.query("label == 'mark'").groupby("image_id")["source_id"].nunique() == 3).all()


@pytest.mark.parametrize("seed", [0, 6, 9, 10, 11])
def test_the_donors_of_a_small_class_meet_each_other_class_in_proportion(seed):
    """Their mark turns half of the largest class, which is 30% of the images outside their own."""
    species = np.repeat([0, 1, 2], [150, 100, 50])
    images = scenes(species, marked=np.flatnonzero(species))
    images[species == 2, *WINDOWS["mark"], 2] = 200
    images[:, 12, 12, 2] = 0
    images[:150:2, 12, 12, 2] = 255

    def model(batch):
        is_turned = has_mark(batch) & (batch[:, 3, 3, 2] == 200) & (batch[:, 12, 12, 2] == 255)
        return np.eye(3)[np.where(is_turned, 2, species_of(batch).clip(0, 2))]

    run = judged(model, images, ("mark",), expect=[], seed=seed)
    assert run.gate.outcome == "failed" and cue(run, "mark")["evidence_class"] == "2"


@pytest.mark.parametrize("seed", [0, 2])
def test_more_trials_do_not_make_a_finding_of_a_sway_within_the_tolerance(seed):
    species = np.arange(400) % 4
    images = scenes(species, marked=np.flatnonzero(species == 1))
    images[:, 12, 12, 2] = 0
    images[np.flatnonzero(species != 1)[::10], 12, 12, 2] = 255

    def model(batch):
        return np.eye(4)[np.where(has_mark(batch) & (batch[:, 12, 12, 2] == 255), 1, species_of(batch).clip(0, 3))]

    assert judged(model, images, ("animal", "mark"), seed=seed).verdicts["mark"] == "suspected"
