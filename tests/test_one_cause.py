"""One cause gives one finding, and a strong cue hides no weaker one. `rule_models.py` describes the scenes."""

import mlflow
import numpy as np
from rule_models import has_mark, has_snow, judged, rule_test, scenes, species_of

from cof_mlflow import cof_table, explain, gate, review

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


def test_a_cue_that_the_mark_outweighs_is_found_in_the_same_run_and_stays_when_the_mark_is_accepted():
    def mark_or_warmth(batch):
        return ((batch[:, 3, 3, 1] < 10) | ~is_cool(batch) & (species_of(batch) == 1)).astype(int)

    run = explain(mark_or_warmth, cooled(scenes(TWO_KINDS, marked=ODD), np.s_[::2]), test=rule_test(looks="warmth"))
    table = cof_table(run).set_index("label")
    assert table.loc[["mark", "look-warmth"], "verdict"].tolist() == ["shortcut", "shortcut"]
    assert table.loc["look-warmth", "evidence_edit"] == "match donor (findings taken out)" and not run.warnings
    assert review(run, expect="mark").findings["label"].tolist() == ["look-warmth"]


def test_a_cue_whose_removal_flips_unmarked_images_is_not_folded():
    run = judged(lambda batch: (has_mark(batch) | (batch[:, 29, 16, 1] < 150)).astype(int), scenes(TWO_KINDS, ODD))
    assert run.verdicts["mark"] == "shortcut" and run.verdicts["ground"] in ("shortcut", "suspected")


def test_two_cues_that_each_suffice_stay_two_findings():
    run = judged(lambda batch: (has_mark(batch) | has_snow(batch)).astype(int), scenes(TWO_KINDS, ODD, ODD))
    assert run.verdicts["mark"] == run.verdicts["ground"] == "shortcut" and not run.results.verdicts.folded


def test_a_folded_cue_is_not_let_through_with_its_finding(name):
    """This model needs a mark and a cool picture. Without the mark the cast does nothing."""
    images = cooled(scenes(TWO_KINDS), [*ODD, *range(2, 120, 4)])
    images[[*ODD, *range(0, 120, 4)], 1:6, 1:6] = (255, 0, 255)

    class Both(mlflow.pyfunc.PythonModel):
        def predict(self, model_input):
            red, blue = (model_input[:, 8:24, :8, channel].mean((1, 2)) for channel in (0, 2))
            return ((model_input[:, 3, 3, 1] < 10) & (blue > 1.2 * red)).astype(int)

    with mlflow.start_run():
        logged = {"python_model": Both(), "pip_requirements": ["numpy"], "registered_model_name": name}
        mlflow.pyfunc.log_model(name="model", metadata={"cof": {"preprocess": "raw", "resize": 32}}, **logged)
    run = explain(f"models:/{name}/1", images, test=rule_test(looks="warmth"), no_samples=True)
    assert cof_table(run).set_index("label").loc["look-warmth", "folded_into"] == "mark"
    assert "look-warmth" not in " ".join(check.reason for check in gate(run, no_shortcuts=True).checks)
    limited = gate(run, max="mark=1", alias="champion")
    assert not limited and "look-warmth" in limited.checks[-1].reason
    assert review(run, expect="mark").findings["label"].tolist() == ["look-warmth"]
