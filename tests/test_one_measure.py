"""The gate, the comparison and the metrics read the same sway, and a pass hides nothing."""

import re
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
from photos import register as register_linear
from photos import write_photos
from PIL import Image
from rule_models import has_snow, rule_test, scenes

from cof_mlflow import CofError, compare, explain, gate, history, load_run, review, scan
from cof_mlflow.tracking.links import link

SPECIES = np.arange(200) % 2
MARKED = scenes(SPECIES, marked=range(1, 120, 2))  # A mark on 60 of the 100 images of one class.
RAW = {"preprocess": "raw", "resize": 32}


def register(name, turned=0.0, classes=2, blind=False):
    """The mark gives this share of all animals the species 1. A `blind` model errs on a quarter of that species."""

    class Rule(mlflow.pyfunc.PythonModel):
        def predict(self, model_input):
            species = np.where(model_input[:, 16, 16, 1] > 240, (model_input[:, 16, 16, 0] - 10) // 10, 0)
            species = np.where(blind & (model_input[:, 16, 16, 2] < 75), 0, species)
            has_mark = (model_input[:, 3, 3, 0] > 200) & (model_input[:, 3, 3, 1] < 50)
            is_turned = has_mark & (model_input[:, 16, 16, 2] < 60 + 60 * turned)
            return np.eye(classes)[np.where(is_turned, 1, species.clip(0, 1)).astype(int)]

    with mlflow.start_run():
        logged = {
            "python_model": Rule(),
            "pip_requirements": ["numpy"],
            "metadata": {"cof": RAW | {"classes": list(map(str, range(classes)))}},
        }
        version = mlflow.pyfunc.log_model(name="model", registered_model_name=name, **logged).registered_model_version
    return f"models:/{name}/{version}"


def run(model, images=MARKED, **options):
    return explain(model, images, test=rule_test(), **{"no_samples": True} | options)


def codes(result):
    return [check.code for check in result.checks]


def test_a_mark_that_turns_other_images_fails_a_baseline_and_a_limit_and_sorts_last(name, client):
    clean, biased = run(register(name)), run(register(name, 1))
    assert biased.metrics["cof_when_present/mark"] == 0
    assert codes(gate(biased, baseline=clean)) == ["worse_transplants"] and gate(clean, baseline=biased)
    limited = gate(biased, max="mark=0.1", alias="champion")
    assert codes(limited)[0] == "over_limit" and "a sway of 100.0%" in str(limited)
    assert not client.get_registered_model(name).aliases and gate(clean, max="mark=0.1")
    runs = mlflow.search_runs(filter_string=f"params.cof_model_name = '{name}'", order_by=["metrics.cof_sway"])
    assert runs["run_id"].tolist() == [clean.run_id, biased.run_id]
    assert runs[["metrics.cof_sway", "metrics.cof_sway/mark"]].to_numpy().tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("lost_at", ["attach_run", "log_results"])
def test_a_run_that_never_attaches_still_holds_its_version_back(lost_at, name, monkeypatch):
    def lose_the_server(*_, **__):
        raise CofError("The server is gone.")

    model = register(name, 1)
    assert gate(run(model, scenes(SPECIES[:60])), no_shortcuts=True)
    module = {"attach_run": "cof_mlflow.tracking.registry", "log_results": "cof_mlflow.api.explain"}[lost_at]
    with monkeypatch.context() as patch, pytest.raises(CofError, match="The server is gone"):
        patch.setattr(sys.modules[module], lost_at, lose_the_server)
        run(model)
    code = {"attach_run": "standing_finding", "log_results": "history_lost"}[lost_at]
    assert codes(gate(model, no_shortcuts=True, alias="champion")) == ["no_shortcut", code]
    review(run(model), expect="mark")  # Doing the work again, and accepting what it finds, settles it.
    assert gate(model, no_shortcuts=True, alias="champion")


def test_a_class_without_images_is_named_and_passes_only_if_that_is_intended(name):
    few = run(register(name, classes=100))
    refused, intended = (gate(few, no_shortcuts=True, allow_missing_classes=flag) for flag in (False, True))
    assert codes(refused) == ["class_without_images", "no_shortcut"] and intended
    assert "98 classes without images: '2', '3'" in intended.not_tested[0] and "no images of the classes" in few.finding


def test_a_class_whose_files_are_unreadable_does_not_pass(name):
    for number, image in enumerate(scenes(np.arange(440) % 2)):
        file = Path("photos", "2" if number >= 400 else str(number % 2), f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file) if number < 400 else file.write_text("damaged")
    result = gate(run(register(name, classes=3), "photos"), no_shortcuts=True)
    assert codes(result) == ["class_without_images", "no_shortcut"]


def test_a_mark_that_only_training_images_showed_must_be_tested_in_later_versions(name, test):
    held_out, training = write_photos("clean", 80, marked=0), write_photos("train", 80, marked=30, seed=1)
    options = {"test": test, "probe": "none"}
    first = review(scan(register_linear(name, 1), held_out, train=training, **options), expect="subject")
    later = register_linear(name, 0)
    scan(later, held_out, **options)
    result = gate(later, no_shortcuts=True)
    assert codes(result) == ["no_shortcut", "earlier_cue_untested"] and first.run_id in str(result)
    assert "--train looks for those" in " ".join(result.not_tested)
    assert gate(scan(later, held_out, train=training, **options), no_shortcuts=True)


def test_a_scan_on_other_images_looks_for_the_marks_of_earlier_versions(name, test):
    options = {"test": test, "probe": "none"}
    review(scan(register_linear(name, 1), write_photos("first"), **options), expect="subject")
    result = gate(scan(register_linear(name, 0), write_photos("second", 80, 30, seed=2), **options), no_shortcuts=True)
    assert codes(result) == ["no_shortcut"], str(result)


def test_a_risk_is_allowed_up_to_a_sway_for_later_versions_too_and_can_be_withdrawn(name, client):
    first = run(register(name, 0.4))
    with pytest.raises(CofError, match="needs a --reason"):
        review(first, allow="mark=0.6")
    review(first, allow="mark=0.2", reason="Too hopeful.")
    assert codes(gate(first.model_uri, no_shortcuts=True)) == ["shortcut", "over_limit"]
    review(first, allow="mark=60%", reason="Our cameras add no mark.")
    passed = gate(first.model_uri, no_shortcuts=True, alias="champion")
    assert passed and re.search(
        r"Allowed up to a sway of 60%: 'mark' \(\w+ on .*: Our cameras add no mark", str(passed)
    )
    assert "Expected: 'animal' (in the test)." in passed.accepted
    assert client.get_model_version(name, "1").description.startswith("Gate passed. Allowed as a risk: mark.")
    assert gate(run(register(name, 0.4)), no_shortcuts=True) and not gate(run(register(name, 1)), no_shortcuts=True)
    review(first, undo="mark")
    assert not gate(first.model_uri, no_shortcuts=True) and history(name)["standing"].iloc[3] == ["mark"]
    assert not gate(run(register(name, 0.4)), no_shortcuts=True)


def test_a_second_review_from_the_same_report_adds_to_the_first(name):
    first = run(register(name, 1))
    review(first, rename="mark=logo", expect="ground")
    both = review(first.run_id, expect="mark", reason="It is part of the product.")
    assert both.test.expect == {"*": ["animal", "ground", "logo"]} and load_run(first.model_uri).run_id == both.run_id
    assert "It is part of the product." in " ".join(gate(both, no_shortcuts=True).accepted)
    with pytest.raises(CofError, match="neither expected nor allowed"):
        review(first, undo="surroundings")


def test_a_comparison_shows_the_figure_that_it_judged_and_says_both_sides(name):
    for number, image in enumerate(MARKED):
        Path("photos", str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{number % 2}/{number}.png")
    runs = [run(model, "photos", no_samples=False) for model in (register(name, 1), register(name, blind=True))]
    comparison = compare(*runs)
    assert f"is better than {name} v1 on 'mark', but is worse than {name} v1 on accuracy." in comparison.findings[0]
    table = comparison.table
    assert ((table["judgement"] == "no clear change") == (table["measure_low"] * table["measure_high"] <= 0)).all()
    mark = table.set_index("label").loc["mark"]
    assert mark[["measure", "measure_baseline", "measure_candidate", "change"]].tolist() == ["sway", 1, 0, 0]
    assert set(comparison.new_errors["image_id"]) == set(runs[1].images.query("not correct")["image_id"])
    page = mlflow.artifacts.load_text(f"runs:/{comparison.run_id}/report.html")
    assert f'alt="{comparison.new_errors["image_id"].iloc[0]}"' in page


def test_the_versions_page_dates_the_gate_and_drops_what_a_review_has_answered(name, client):
    def description():
        return client.get_model_version(name, "1").description

    found = run(register(name, 1))
    gate(found, no_shortcuts=True, max="mark=0.1")
    assert re.search(
        r"failed\*\*, \d{4}-.* UTC\..*\n\n- The model has a shortcut: mark\.\n- 'mark' has a", description()
    )
    (file,) = client.list_artifacts(found.run_id, "gates")
    assert file.path in description() and "Not tested" in mlflow.artifacts.load_text(
        f"runs:/{found.run_id}/{file.path}"
    )
    reviewed = review(found, expect="mark")
    assert "failed" not in description() and "cof gate" in description()
    assert gate(reviewed, no_shortcuts=True) and "Gate passed" in description() and "cof gate" not in description()


def test_a_run_lands_with_its_model_unless_an_experiment_is_chosen(name, client, monkeypatch):
    def experiment_of(**options):
        made = run(model, MARKED[:4], no_controls=True, **options)
        return client.get_experiment(client.get_run(made.run_id).info.experiment_id).name

    with monkeypatch.context() as patch:
        patch.setattr("mlflow.tracking.fluent._active_experiment_id", client.create_experiment(name))
        model = register(name)
    assert [experiment_of(), experiment_of(experiment=f"{name} scans")] == [name, f"{name} scans"]
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    assert experiment_of() == "Default"


def test_links_carry_the_workspace(monkeypatch):
    pytest.importorskip("mlflow.utils.workspace_context")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team-a")
    assert link("#/runs/1", "/artifacts/report.html") == "#/runs/1/artifacts/report.html?workspace=team-a"


def test_a_new_suspicion_on_few_images_does_not_pass_a_baseline(name):
    images = scenes(SPECIES[:60], marked=range(1, 60, 2))
    clean, biased = run(register(name), images), run(register(name, 0.3), images)
    result = gate(biased, baseline=clean)
    assert set(codes(result)) == {"baseline_uncertain"} and "'mark'" in str(result)
    assert gate(run(register(name), images), baseline=clean)


def test_a_finding_cannot_be_renamed_into_an_allowance(name):
    allowing = review(run(register(name, 1)), allow="ground=1", reason="It is harmless.")
    with pytest.raises(CofError, match="would hide its finding"):
        review(allowing, rename="mark=ground")


def test_flips_alone_do_not_move_an_alias(name, client):
    result = gate(run(register(name, 1), no_controls=True), max="mark=0.1", alias="champion")
    assert result.outcome == "inconclusive" and not client.get_registered_model(name).aliases


def test_surroundings_without_parts_name_no_part():
    images = scenes(SPECIES, snowy=range(1, 200, 2))

    def by_snow(batch):
        return np.eye(2)[has_snow(batch).astype(int)]

    finding = explain(by_snow, images, test=rule_test(["animal"], classifier=RAW)).finding
    assert "surroundings" in finding and "part that does most" not in finding
