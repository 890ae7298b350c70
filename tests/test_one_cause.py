"""Where cues overlap, none hides another. `rule_models.py` describes the scenes."""

import mlflow
import numpy as np
from rule_models import WINDOWS, has_mark, has_snow, judged, rule_test, scenes, species_of

from cof_mlflow import explain, gate, review

TWO_KINDS = np.arange(120) % 2
ODD = range(1, 120, 2)


def is_cool(batch):
    return batch[:, 8:24, :8, 2].mean((1, 2)) > 1.2 * batch[:, 8:24, :8, 0].mean((1, 2))


def cooled(images, which):
    images[which] = (images[which] * (0.7, 1, 1.2)).clip(0, 255)
    return images


def test_a_mark_is_found_and_leads_beside_a_look_whose_edit_erases_it():
    images = scenes(TWO_KINDS, marked=ODD)
    images[::2] //= 2  # The other class is darker, and darkening fades the mark.
    run = judged(lambda batch: has_mark(batch).astype(int), images, looks="brightness")
    assert run.results.verdicts.named("shortcut")[0] == "mark" and run.verdicts["surroundings"] == "no evidence"


def test_a_red_corner_is_found_beside_all_the_looks_that_it_shifts():
    images = scenes(TWO_KINDS[:80])
    images[1::2, *WINDOWS["mark"]] = (255, 0, 0)
    run = judged(lambda batch: has_mark(batch).astype(int), images, looks="all")
    assert run.results.verdicts.labels.iloc[0][["label", "verdict", "effect"]].tolist() == ["mark", "shortcut", 1]


def test_a_mark_that_outweighs_a_look_is_a_shortcut():
    def mark_or_warmth(batch):
        return ((batch[:, 3, 3, 1] < 10) | ~is_cool(batch) & (species_of(batch) == 1)).astype(int)

    run = judged(mark_or_warmth, cooled(scenes(TWO_KINDS, marked=ODD), np.s_[::2]), looks="warmth")
    assert run.verdicts["mark"] == "shortcut"


def test_a_cue_whose_removal_flips_unmarked_images_is_found_too():
    run = judged(lambda batch: (has_mark(batch) | (batch[:, 29, 16, 1] < 150)).astype(int), scenes(TWO_KINDS, ODD))
    assert run.verdicts["mark"] == "shortcut" and run.verdicts["ground"] in ("shortcut", "suspected")


def test_two_cues_that_each_suffice_stay_two_findings():
    run = judged(lambda batch: (has_mark(batch) | has_snow(batch)).astype(int), scenes(TWO_KINDS, ODD, ODD))
    assert run.verdicts["mark"] == run.verdicts["ground"] == "shortcut"


def test_a_look_is_not_let_through_with_the_mark_that_it_needs(name):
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
    limited = gate(run, max="mark=1", alias="champion")
    assert not limited and "look-warmth" in limited.checks[-1].reason
    assert "look-warmth" in review(run, expect="mark").findings["label"].tolist()
