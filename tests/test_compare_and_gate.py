import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scenes import PLANTED, PLANTED_FLAGS, corner_classifier, log_sklearn, scene, write_scenes

from cof_mlflow import CofError, Segment, compare, explain, gate, load_run
from cof_mlflow.cli.mlproject import from_project

TEST = {"segmenter": "grid:3", "edit": "fill:blue", "expect": "centre"}


@pytest.fixture(scope="module")
def versions(shared_folder):
    """Scenes whose centre repeats the corner. v1 reads the corner, v2 the centre, and v3 always says red."""
    with shared_folder() as folder:
        for file in write_scenes(folder / "scenes", each=20).glob("*/*"):
            image = scene(file.parent.name, int(file.stem))
            image[8:16, 8:16] = image[:8, :8]
            Image.fromarray(image).save(file)
        corner, centre, constant = (corner_classifier() for _ in range(3))
        centre.coef_ = np.roll(centre.coef_.reshape(24, 24, 3), (8, 8), (0, 1)).reshape(1, -1)
        constant.intercept_ += 100
        for estimator in (corner, centre, constant):
            log_sklearn("gated", estimator, check_preprocessing=False)
        runs = [explain(f"models:/gated/{number}", folder / "scenes", **TEST) for number in (1, 2, 3)]
    return SimpleNamespace(data=folder / "scenes", biased=runs[0], clean=runs[1], constant=runs[2])


def test_compare_pairs_by_image_and_logs_a_run(versions, client):
    comparison = compare(versions.biased, versions.clean, "models:/gated/3")
    row = comparison.table.set_index(["candidate_model", "label"]).loc["gated v2", "top left"]
    assert row[["baseline", "candidate", "change", "fixed", "broken", "trend"]].tolist() == [
        0.5,
        0,
        -0.5,
        20,
        0,
        "lower",
    ]
    assert row["low"] < -0.5 < row["high"] < 0
    assert (row["baseline_verdict"], row["candidate_verdict"]) == ("shortcut", "no evidence")
    broken = comparison.images.query("outcome == 'broken'")
    assert set(broken["label"]) == {"centre"} and broken["image_id"].str.startswith("red/").sum() == 20
    assert "no merit" in comparison.findings[1] and "100.0% to 50.0%" in comparison.findings[1]
    assert [file.path for file in client.list_artifacts(comparison.run_id, "plots")] == ["plots/comparison.png"]


def test_a_comparison_says_what_is_better_and_what_is_worse(versions):
    def judged(baseline, candidate):
        comparison = compare(baseline, candidate)
        table = comparison.table.set_index("label")
        return (
            comparison.findings[0],
            *table.loc[["top left", "centre"], "judgement"],
            table["accuracy_judgement"].iloc[0],
        )

    finding, *judgements = judged(versions.biased, versions.clean)
    assert finding.startswith("gated v2 is better than gated v1 on 'top left'")
    assert judgements == ["better", "more reliance", "no clear change"]  # The centre is expected.
    assert judged(versions.clean, versions.biased)[1] == "worse"
    assert judged(versions.biased, versions.constant)[1:] == ("no clear change", "no clear change", "worse")
    assert "Both take a shortcut through 'top left'" in judged(versions.biased, versions.biased)[0]


def test_compare_prints_json_rows(versions, cof):
    status, out, _ = cof("compare", "models:/gated/1", "models:/gated/2", "--json")
    rows = json.loads(out)
    assert (status, len(rows)) == (0, 9)
    assert {"label", "baseline", "candidate", "change", "low", "high"} <= set(rows[0])


def test_other_data_or_another_test_is_refused_by_name(versions, tmp_path):
    data = shutil.copytree(versions.data, tmp_path / "copy")
    (data / "red/3.png").unlink()
    shutil.copy(data / "red/1.png", data / "red/2.png")
    other = explain("models:/gated/2", data, segmenter="grid:3", edit="blur", no_attach=True, no_controls=True)
    with pytest.raises(
        CofError, match=r"only in the baseline \(red/3.png.*red/2.png.*`edits` \(fill:blue against blur"
    ):
        compare(versions.biased, other)
    with pytest.raises(CofError, match="Cannot compare"):
        gate(other, baseline=versions.biased)


def test_the_gate_tags_the_version_and_only_a_pass_sets_the_alias(versions, cof, client):
    flags = "--no-shortcuts", "--alias", "champion"
    assert cof("gate", "models:/gated/2", *flags, "--baseline", "models:/gated/1", "--max", "top left=10%")[0] == 0
    status, out, _ = cof("gate", "models:/gated/1", *flags)
    assert status == 1 and "shortcut: top left" in out
    assert [client.get_model_version("gated", number).tags["cof_gate"] for number in "12"] == ["failed", "passed"]
    assert int(client.get_model_version_by_alias("gated", "champion").version) == 2


def reasons(result):
    assert not result
    return " ".join(check.reason for check in result.checks if not check.passed)


def test_limits_and_baselines(versions):
    assert gate(versions.biased, max={"top left": 1}, baseline=versions.biased)
    assert "a sway of 100.0%" in reasons(gate(versions.biased, max="top left=0.65"))
    worse = reasons(gate(versions.biased, baseline=versions.clean))
    assert "The sway of 'top left' rose from 0.0% to 100.0%" in worse
    assert "Accuracy fell" in reasons(gate(versions.constant, baseline=versions.clean))


def test_missing_evidence_never_passes(versions, data, client):
    assert "Did you mean 'top left'" in reasons(gate(versions.clean, max="top lift=1"))
    assert "every image 'red'" in reasons(gate(versions.constant, max="top left=1"))
    trial = explain("models:/gated/2", versions.data, **TEST, limit=30, no_controls=True)
    assert versions.clean.run_id in reasons(gate(trial, max="top left=1"))
    few = explain("models:/gated/2", data, **TEST, no_attach=True)
    assert "needs 20" in reasons(gate(few, max="top left=1"))
    assert "needs 20" in reasons(gate(few, baseline=few))
    assert "tried on too few images" in reasons(gate(few, no_shortcuts=True))
    (data / "red/0.png").write_text("damaged")
    damaged = explain("models:/gated/2", data, **TEST, no_attach=True, no_controls=True)
    assert all(part in reasons(gate(damaged, no_shortcuts=True)) for part in ("skipped 1 of 8", "controls: true"))
    client.set_terminated(few.run_id, "KILLED")
    assert "unfinished" in reasons(gate(few.run_id, max="top left=1"))
    unexpecting = explain("models:/gated/1", versions.data, **PLANTED, no_attach=True)
    assert "--expect" in reasons(gate(unexpecting, no_shortcuts=True))


def test_a_constant_model_is_told_by_its_baseline_where_the_data_has_no_classes(versions, tmp_path):
    for file in versions.data.glob("*/*"):
        shutil.copy(file, tmp_path / f"{file.parent.name}{file.name}")
    old, new = (explain(f"models:/gated/{n}", tmp_path, **TEST, no_attach=True, no_controls=True) for n in (1, 3))
    assert "every image 'red'" in reasons(gate(new, baseline=old))
    assert "no merit" in compare(old, new).findings[0]


def test_few_recipients_or_failed_edits_do_not_hide_a_shortcut(model, name, tmp_path, client):
    def marks(image):
        corner = np.zeros((24, 24), bool)
        corner[:8, :8] = True
        return [Segment("animal", ~corner)] + [Segment("mark", corner)] * int(image[0, 0, 0] == 255)

    def flaky(image, segment, context):
        assert segment.label == "animal" or not context.image_id.endswith("1.png")
        return image

    data = write_scenes(tmp_path / "marked", each=25)
    run = explain(model, data, segmenter=marks, edit=flaky, expect="animal")
    assert "shortcut: mark" in reasons(gate(run, no_shortcuts=True)) and "'mark'" in run.finding
    assert "failed on 12%" in reasons(gate(run, max="mark=1"))
    explain(model, data, segmenter=marks, no_controls=True)
    assert client.get_model_version(name, "1").tags["cof_gate"] == "failed"


@pytest.mark.parametrize("flags", [(), ("--max", "sky=5"), ("--max", "0.1"), ("--max", "sky=nan")])
def test_a_gate_that_checks_nothing_is_an_error(cof, flags):
    status, _, err = cof("gate", "models:/gated/2", *flags)
    assert status == 2 and "--max" in err


def test_several_models_run_in_their_own_processes_and_are_compared(name, data, cof, tmp_path):
    log_sklearn(name), log_sklearn(name)
    plugin = "import os\ndef keep(image, segment):\n    open(f'{os.getpid()}.pid', 'w').close()\n    return image"
    (tmp_path / "pid.py").write_text(plugin)
    models = "--model", f"models:/{name}/1", "--model", f"models:/{name}/2"
    flags = "--no-controls", "--no-samples", "--json"
    status, out, err = cof("explain", *models, "--data", data, *PLANTED_FLAGS, "--edit", "python:pid.py:keep", *flags)
    assert status == 0 and "No cue differs" in err
    assert [json.loads(line)["model_uri"][-1] for line in out.splitlines()] == ["1", "2"]
    assert len(list(tmp_path.glob("*.pid"))) == 2


def test_metrics_reach_the_training_run_only_on_request(model, name, data, client, cof):
    training = client.get_model_version(name, "1").run_id
    explain(model, data, **PLANTED, no_controls=True)
    assert client.get_run(training).data.metrics == {}
    assert cof("attach", model, "--copy-metrics")[0] == 0
    assert client.get_run(training).data.metrics["cof_accuracy"] == load_run(model).metrics["cof_accuracy"] == 1


def test_project_parameters_become_arguments(tmp_path):
    given = ["--workdir", str(tmp_path), "compare", "--baseline", "a", "--candidate", '["b", "c"]']
    assert from_project(given) == ["compare", "a", "b", "c"]
