"""One cause gives one finding, and a strong cue hides no weaker one. `rule_models.py` describes the scenes."""

import numpy as np
from rule_models import has_mark, has_snow, judged, scenes, species_of

from cof_mlflow.config.revising import revised_test
from cof_mlflow.experiments import with_properties
from cof_mlflow.verdicts.folding import fold
from cof_mlflow.verdicts.rule import answer_questions

TWO_KINDS = np.arange(120) % 2
ODD = range(1, 120, 2)


def is_cool(batch):
    return batch[:, 8:24, :8, 2].mean((1, 2)) > 1.2 * batch[:, 8:24, :8, 0].mean((1, 2))


def cooled(images, which):
    images[which] = (images[which] * (0.7, 1, 1.2)).clip(0, 255)
    return images


def test_a_look_whose_edit_erases_a_mark_is_folded_into_it():
    images = scenes(TWO_KINDS, marked=ODD)
    images[::2] //= 2  # The other class is darker, and darkening fades the mark.
    run = judged(lambda batch: has_mark(batch).astype(int), images, looks="brightness")
    plain = run.results.trials.query("experiment == 'look'")
    assert (plain["effect"] - plain["control"]).mean() > 0.3
    assert (run.verdicts["mark"], run.verdicts["look-brightness"]) == ("shortcut", "no evidence")
    assert run.results.verdicts.folded == {"look-brightness": "mark"}


def test_a_cue_that_the_mark_outweighs_is_found_in_the_same_run():
    def mark_or_warmth(batch):
        return ((batch[:, 3, 3, 1] < 10) | ~is_cool(batch) & (species_of(batch) == 1)).astype(int)

    run = judged(mark_or_warmth, cooled(scenes(TWO_KINDS, marked=ODD), np.s_[::2]), looks="warmth")
    row = run.results.verdicts.labels.set_index("label").loc["look-warmth"]
    assert run.verdicts["mark"] == row["verdict"] == "shortcut" and row["experiment"] == "look apart"


def test_two_cues_that_each_suffice_stay_two_findings():
    run = judged(lambda batch: (has_mark(batch) | has_snow(batch)).astype(int), scenes(TWO_KINDS, ODD, ODD))
    assert run.verdicts["mark"] == run.verdicts["ground"] == "shortcut" and not run.results.verdicts.folded


def test_accepting_a_mark_brings_back_the_cue_that_was_folded_into_it():
    """This model needs both cues. Without the mark the snow does nothing, so the snow must not pass with the mark."""
    images = scenes(TWO_KINDS, marked=[*ODD, *range(0, 120, 4)], snowy=[*ODD, *range(2, 120, 4)])
    run = judged(lambda batch: (has_mark(batch) & has_snow(batch)).astype(int), images)
    ((weaker, stronger),) = run.results.verdicts.folded.items()
    assert {weaker, stronger} == {"mark", "ground"} and not run.gate
    test = revised_test(run.results.test, {"*": [stronger]}, {})
    answers = fold(answer_questions(with_properties(run.questions), run.results.trials, 0.25), test.expect)
    assert answers["folded_into"].isna().all() and answers.query("label == @weaker")["is_shown"].any()
