import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from untracked import untracked_run

from cof_mlflow import CofError, Segment, ShortcutTest, cof_table, explain, show
from cof_mlflow.engine.best_first import SetOutcome, smallest_set
from cof_mlflow.engine.set_search import set_name

LABELS = ["tree"] * 5 + ["sky", "rock", "road"]
IMAGES = np.full((2, 4, 8, 3), 200, np.uint8)


def search(outcome, count, budget):
    asked = []

    def evaluate(sets):
        asked.extend(sets)
        return list(map(outcome, sets))

    singles = {frozenset([member]): outcome({member}) for member in range(count)}
    return smallest_set(singles, evaluate, budget), asked


@given(st.sets(st.integers(0, 11), min_size=1, max_size=5), st.booleans())
def test_a_known_minimal_set_is_found_with_or_without_scores(needed, scored):
    found, _ = search(lambda members: SetOutcome(needed <= members, scored * len(needed - members)), 12, 100)
    assert found == needed


@given(st.integers(0, 10_000), st.integers(1, 140))
def test_on_any_model_the_budget_holds_and_no_member_is_redundant(seed, budget):
    def outcome(members):
        value = np.random.default_rng([seed, *sorted(members)]).random()
        return SetOutcome(len(members) > 1 and value < 0.06, value)

    found, asked = search(outcome, 7, budget)
    assert len(asked) == len(set(asked)) <= budget
    if found:
        assert outcome(found).reached and not any(outcome(found - {member}).reached for member in found)
    elif len(asked) < budget:  # It gave up only after trying every set.
        assert len(asked) == 2**7 - 8


def columns(image):
    return [Segment(label, np.broadcast_to(np.arange(8) == at, (4, 8))) for at, label in enumerate(LABELS)]


def forest(images):
    """`forest` while two trees stand; `desert` once the sky and the rock are gone."""
    there = images[:, 0, :, 0] / 200
    return np.stack([there[:, :5].sum(1) - 1.5, 0 * there[:, 0], 9 - 5 * there[:, 5:7].sum(1) - 4.9], axis=1)


def run(search, classes=("forest", "field", "desert"), runner=explain, **sets):
    test = ShortcutTest(segmenters=columns, edits=["blur", "fill:black"], search=search, sets=sets, controls=False)
    return runner(forest, IMAGES, test=test, classes=classes)


def reported(explanation):
    rows = explanation.results.query("role == 'set' and counterfactual and image_id == '000000'")
    return [(row.search, row.label, row.edit, list(row.segments), row.edited_class) for row in rows.itertuples()]


def test_five_trees_flip_together_and_the_papers_tables_stay():
    single, together = run("single"), run(["single", "labels"])
    assert reported(together) == [("labels", "tree", "fill:black", [0, 1, 2, 3, 4], "field")]
    pd.testing.assert_frame_equal(cof_table(single), cof_table(together))
    assert {key: together.metrics[key] for key in together.metrics.keys() - single.metrics.keys()} == {
        "cof_coverage": 1,
        "cof_coverage_labels": 1,
        "cof_search_calls_per_image": 2,
    }
    assert together.metrics["cof_counterfactual_rate"] == 0
    with pytest.raises(CofError, match="single segments only"):
        cof_table(single, sets=True)


def test_sets_are_minimal_and_can_aim_at_a_class(cof, page):
    assert reported(run("sets", runner=untracked_run, target="field")) == [
        ("sets", "tree", "fill:black", [0, 1, 2, 3], "field")
    ]
    desert = run(["labels", "sets"], target="desert")
    assert reported(desert)[1] == ("sets", "rock + sky", "fill:black", [5, 6], "desert")
    assert reported(run("sets", runner=untracked_run, classes=None, target=2))[0][3:] == ([5, 6], "2")
    assert reported(run("sets", runner=untracked_run, target="forest")) == []

    rows = json.loads(cof("table", desert.run_id, "--sets", "--format", "json")[1])
    assert [(row["labels"], row["of_images"], row["mean_segments"]) for row in rows] == [
        ("tree", 1, 5),
        ("rock + sky", 1, 2),
    ]
    assert "rock + sky" in cof("table", desert.run_id, "--sets", "--top", 1)[1]
    assert show(desert, 0, data=IMAGES).height > 400
    page.goto(f"file://{mlflow.artifacts.download_artifacts(run_id=desert.run_id, artifact_path='report.html')}")
    assert "rock + sky" in page.locator("#sets").text_content() and page.problems == []


def test_a_set_that_the_budget_cannot_prove_minimal_is_not_reported():
    short = run("sets", target="field", budget=5)
    assert (
        list(short.images["search_calls"])
        == [5, 5]
        == list(short.results.query("role == 'set_step'").groupby("image_id").size())
    )
    assert (short.metrics["cof_coverage_sets"], len(cof_table(short, sets=True))) == (0, 0)
    assert "used all 5 calls in 2 images" in short.warnings[-1]


def test_a_target_that_cannot_apply_is_refused():
    with pytest.raises(CofError, match="Did you mean 'desert'"):
        run("sets", target="dessert")
    with pytest.raises(CofError, match=r"search: \[sets\]"):
        run("labels", target="desert")


def test_different_sets_never_share_a_name():
    sets = [["a", "b"], ["a + b"], ["'a + b'"], ["a +", "b"], ["a", "+ b"]]
    assert len(set(map(set_name, sets))) == len(sets)


@pytest.mark.parametrize("searches", [["sets"], ["labels", "sets"]])
def test_without_scores_every_edit_gets_its_turn(searches):
    def model(images):
        return (images[:, 0, :2, 0] == 255).all(axis=1)

    def three(image):
        return columns(image)[:3]

    found = untracked_run(model, IMAGES, segmenter=three, edit=["fill:black", "fill:white"], search=searches)
    assert reported(found)[-1] == ("sets", "tree", "fill:white", [0, 1], "1")
