"""Ways in which a version with a known shortcut could reach an alias. `test_history.py` describes the photos."""

import json
import re
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow.exceptions import MlflowException
from rule_models import scenes, segmenter, species_of
from scenes import PLANTED, corner_classifier, log_sklearn, write_scenes
from test_history import codes, model, photos, run, tags  # noqa: F401
from untracked import untracked_run

from cof_mlflow import CofError, Segment, ShortcutTest, attach, explain, gate, history, load_run, review
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.served import check_served
from cof_mlflow.gating.evidence import check_predictions
from cof_mlflow.gating.reasons import Code
from cof_mlflow.report.gate_text import _SENTENCES
from cof_mlflow.tables.run_tables import RunTables

# ruff: noqa: F811


def aliases(name):
    return {alias: int(number) for alias, number in mlflow.MlflowClient().get_registered_model(name).aliases.items()}


def test_a_limit_on_another_cue_does_not_promote_and_one_on_that_cue_does(model, name):
    run(model, photos(60))
    for _ in ("before it failed", "after"):
        refused = gate(model, max="ground=0.5", alias="champion")
        assert (refused.outcome, codes(refused)) == ("failed", ["within_limit", "standing_finding"])
        assert not gate(model, baseline=model, alias="champion") and not gate(model, no_shortcuts=True)
    assert gate(model, max="ground=0.5") and tags(name)["cof_gate"] == "failed"
    assert not gate(model, max="mark=1", no_shortcuts=True, alias="champion") and not aliases(name)
    assert gate(model, max="mark=1", alias="champion") and aliases(name) == {"champion": 1}


def test_a_limit_must_hold_on_the_images_that_showed_the_cue(model, name):
    run(model, photos(60))
    run(model, photos(60, marked=False))
    assert codes(gate(model, max="mark=0.1", alias="champion")) == ["within_limit", "standing_finding"]


def test_forty_long_findings_are_all_kept_and_the_tags_stay_few_and_short(name):
    labels = [f"{number:02} {'é' * 127}" for number in range(40)]

    def everywhere(image):
        corner = np.zeros((24, 24), bool)
        corner[:8, :8] = True
        return [Segment("animal", ~corner), *(Segment(label, corner) for label in labels)]

    log_sklearn(name)
    uri = f"models:/{name}/1"
    first = run(uri, photos(40), segmenters=everywhere)
    gate(first, no_shortcuts=True)
    keys = set(tags(name))
    for count in (4, 6):
        gate(run(uri, photos(count), no_controls=True), no_shortcuts=True)
    assert set(tags(name)) == keys and max(len(value.encode()) for value in tags(name).values()) <= 256
    assert sorted(history(name)["standing"][0])[:40] == labels
    assert not gate(first, max=dict.fromkeys(labels[:-1], 1), alias="champion")


@pytest.mark.parametrize("write", ["log_batch", "set_model_version_tag", "update_model_version"])
def test_the_alias_stays_if_the_result_cannot_be_recorded(write, model, name, monkeypatch):
    def refuse(*_, **__):
        raise MlflowException("The store is full.")

    run(model, photos(40, marked=False))
    monkeypatch.setattr(mlflow.MlflowClient, write, refuse)
    with pytest.raises(CofError, match="record the gate's outcome"):
        gate(model, no_shortcuts=True, alias="champion")
    assert not aliases(name)


def test_a_finding_that_lands_as_the_alias_moves_puts_it_back(model, name, client, monkeypatch):
    log_sklearn(name)
    client.set_registered_model_alias(name, "champion", "2")
    clean, accusing = run(model, photos(40, marked=False)), run(model, photos(40), "marks", no_attach=True)
    set_alias = mlflow.MlflowClient.set_registered_model_alias

    def just_too_late(*arguments):
        monkeypatch.setattr(mlflow.MlflowClient, "set_registered_model_alias", set_alias)
        attach(accusing)
        set_alias(*arguments)

    monkeypatch.setattr(mlflow.MlflowClient, "set_registered_model_alias", just_too_late)
    assert not gate(clean, no_shortcuts=True, alias="champion")
    assert aliases(name) == {"champion": 2} and tags(name)["cof_gate"] == "failed"


def test_classes_in_the_wrong_order_are_inconclusive(name, tmp_path):
    swapped = corner_classifier()
    swapped.coef_ *= -1
    log_sklearn(name, swapped, check_preprocessing=False)
    explained = explain(f"models:/{name}/1", write_scenes(tmp_path / "many", 20), **PLANTED, expect="top left")
    result = gate(explained, no_shortcuts=True, alias="champion")
    assert (result.outcome, codes(result)[0]) == ("inconclusive", "guessing") and "guessing" in explained.finding


@pytest.mark.parametrize(
    ("true", "given", "guesses"),
    [
        ([0, 1] * 100, [0, 0, 1, 1] * 50, True),
        ([0] * 180 + [1] * 20, ([0] * 9 + [1]) * 20, True),  # It is right for 82%, as a guesser would be.
        ([0] * 180 + [1] * 20, [0] * 150 + [1] * 50, False),  # It is right for fewer than the larger class has.
        ([0] * 94 + [1] * 6, [0] * 94 + [1] * 6, False),
        ([0] * 40, [0] * 36 + [1] * 4, False),
        ([0] * 40, [0, 1] * 20, True),
        (list(range(50)) * 2, list(range(50)) + [0, 1] * 25, False),
    ],
)
def test_guessing_is_told_from_skill_whatever_the_class_sizes(true, given, guesses):
    def classify(batch):
        return np.eye(50)[np.array(given)[batch[:, 0, 0, 0]]]

    images = np.arange(len(true), dtype=np.uint8)[:, None, None, None].repeat(4, 1).repeat(4, 2).repeat(3, 3)
    found = untracked_run(
        classify,
        images,
        true_classes=true,
        classes=list(map(str, range(50))),
        segmenter="grid:2",
        edit="fill",
        no_controls=True,
    )
    reasons = check_predictions(RunTables(found.results, found.images))
    assert [reason.code for reason in reasons] == [Code.GUESSING] * guesses


def test_a_renamed_model_keeps_its_history_and_is_gated_and_reviewed(model, name, client):
    found = run(model, photos(60))
    client.rename_registered_model(name, new := f"{name}-new")
    log_sklearn(name)  # The old name now means another model.
    for candidate in (f"models:/{new}/1", found.run_id):
        assert codes(gate(candidate, max="ground=0.5", alias="champion")) == ["within_limit", "standing_finding"]
    reviewed = review(f"models:/{new}/1", expect="mark")
    assert load_run(f"models:/{new}/1").run_id == reviewed.run_id and len(history(new)) == 2
    assert gate(reviewed.run_id, no_shortcuts=True, alias="champion")
    assert (aliases(new), aliases(name), tags(name)) == ({"champion": 1}, {}, {})


def test_a_copy_of_a_version_takes_its_findings_along(model, name, client):
    run(model, photos(60))
    client.copy_model_version(model, copy := f"{name}-copy")
    clean = run(f"models:/{copy}/1", photos(60, marked=False))
    assert codes(gate(clean, no_shortcuts=True, alias="champion")) == ["no_shortcut", "standing_finding"]


def test_a_copy_also_hears_of_what_the_original_is_found_to_do_later(model, name, client):
    run(model, photos(40, marked=False))
    client.copy_model_version(model, copy := f"{name}-copy")
    run(f"models:/{copy}/1", photos(40, marked=False))
    run(model, photos(40))
    assert "standing_finding" in codes(gate(f"models:/{copy}/1", no_shortcuts=True, alias="champion"))


def test_no_review_but_a_finished_one_with_expect_accepts_a_finding(model, name, monkeypatch):
    found, clean = run(model, photos(18)), run(model, photos(40, marked=False))
    assert not gate(model, max="mark=0.1", alias="champion")  # Half of those 18 images flip, however few they are.
    with pytest.raises(CofError, match="would hide its finding on this version"):
        review(clean, rename={"animal": "mark"})

    started = []
    monkeypatch.setattr("cof_mlflow.api.review.log_results", lambda writer, *_: started.append(writer.run_id) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        review(found, rename={"ground": "floor"})
    assert codes(gate(started[0], no_shortcuts=True)) == ["run_unfinished"]
    assert not gate(model, no_shortcuts=True, alias="champion") and not aliases(name)


def test_a_trial_that_is_not_attached_still_reports_its_finding(model, name):
    large = run(model, photos(90, marked=False))
    run(model, photos(60), limit=40)
    assert load_run(model).run_id == large.run_id and not gate(model, no_shortcuts=True)


def test_servers_that_give_only_labels_are_told_apart_though_both_are_always_right():
    def classifier(rule):
        loaded = LoadedModel(rule, "function", input_forms=("pictures",), batch_size=32)
        return Classifier(loaded, ShortcutTest().classifier, images[:4], [])

    images = scenes(np.arange(16) % 2, marked=range(1, 16, 2))
    sound, biased = classifier(species_of), classifier(lambda batch: (batch[:, 3, 3, 0] > 200).astype(int))
    items = list(open_dataset(images).items)
    check_served(sound, classifier(species_of), items, "v2")
    with pytest.raises(CofError, match="does not answer as v2"):
        check_served(biased, sound, items, "v2")


@pytest.mark.parametrize("odd", ["""it's "new" """, "back\\slash'", "100%_'"])
def test_a_name_with_quotes_is_listed_and_no_other(odd, name):
    log_sklearn(odd := f"{name} {odd}".strip())
    for _ in range(2):
        log_sklearn(re.sub(r"""['"\\]""", "x", odd))
    assert history(odd)["version"].tolist() == [1]


def test_the_answer_for_a_pull_request_and_for_a_program(cof):
    hostile = "@team|#1 <b>[x](y)"

    def masks(image):
        return [Segment(hostile if one.label == "ground" else one.label, one.mask) for one in found(image)]

    found = segmenter("animal", "ground")
    explained = explain(
        lambda batch: species_of(batch).clip(0), scenes(np.arange(40) % 2), segmenter=masks, expect="animal"
    )
    status, out, _ = cof("gate", explained.run_id, "--no-shortcuts", "--max", "animal=0", "--format", "markdown")
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in out.splitlines() if line.startswith("|")]
    assert status == 1 and out.startswith("### Gate ") and {len(row) for row in rows} == {4}
    assert rows[2][2] == " `no_shortcut` " and "team" in rows[2][3] and not re.search(r"@team|#1|<b>|[^\\]\[x", out)
    answer = json.loads(cof("gate", explained.run_id, "--no-shortcuts", "--format", "json")[1])
    assert answer["outcome"] == "passed" and hostile in answer["checks"][0]["reason"]


def test_every_code_has_a_sentence_and_is_in_the_manual():
    manual = (Path(__file__).parents[1] / "docs" / "gate.md").read_text()
    assert set(_SENTENCES) == set(Code)
    assert [code for code in Code if f"`{code.name.lower()}`" not in manual] == []
