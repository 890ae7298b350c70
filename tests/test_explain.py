import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from scenes import PLANTED, PLANTED_FLAGS, flips, log_sklearn, planted_flips, scene

from cof_mlflow import CofError, Segment, ShortcutTest, cof_table, explain, load_run
from cof_mlflow._util.hashing import slug
from cof_mlflow.imaging import rle

QUICK = PLANTED | {"no_controls": True}


def test_only_the_planted_corner_flips_and_every_attempt_is_recorded(model, data):
    explanation = explain(model, data, **QUICK)
    rows = explanation.results.query("role == 'segment'")
    assert flips(explanation) == planted_flips()
    assert len(rows) == 8 * 9
    row = rows.query("image_id == 'red/0.png' and label == 'top left'").iloc[0]
    expected = {
        "segment": 0,
        "edit": "fill:blue",
        "position": "top left",
        "true_class": "red",
        "true_class_id": 1,
        "original_class": "red",
        "edited_class": "blue",
        "edited_class_id": 0,
        "area": pytest.approx(1 / 9),
        "pixel_change": pytest.approx(2 / 3),
        "original_score": pytest.approx(1 / (1 + np.exp(-3.2))),
        "edited_score": pytest.approx(1 / (1 + np.exp(3.2))),
    }
    assert row[list(expected)].to_dict() == expected
    assert rle.region(explanation.segments["mask"][0]).mask[:8, :8].all()


@pytest.mark.full_report
def test_the_run_holds_what_the_design_promises(model, name, data, client):
    explanation = explain(model, data, **PLANTED, expect="centre", experiment=name)
    run = client.get_run(explanation.run_id)
    assert (run.info.run_name, run.info.status) == (f"{name} v1 · default", "FINISHED")
    assert client.get_experiment(run.info.experiment_id).name == name
    assert run.data.params["cof_fingerprint"] == explanation.test.fingerprint
    assert run.inputs.dataset_inputs[0].dataset.digest == run.data.params["cof_data_digest"]
    expected = {
        "cof_images": 8,
        "cof_images_skipped": 0,
        "cof_edits_failed": 0,
        "cof_accuracy": 1,
        "cof_counterfactual_rate": 0.5,
        "cof_shortcut_rate": 0.5,
        "cof_counterfactuals_per_image": 0.5,
        f"cof_when_present/{slug('top left')}": 0.5,
        "cof_when_present/centre": 0,
    }
    assert expected.items() <= run.data.metrics.items()
    logged = client.get_logged_model(client.get_model_version(*model.split("/")[1:]).source.removeprefix("models:/"))
    assert expected.items() <= {metric.key: metric.value for metric in logged.metrics}.items()

    files = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert files >= {"results.parquet", "images.parquet", "segments.parquet", "cof_table.json", "test.yaml"}
    for folder in ("tables", "samples", "plots"):
        assert client.list_artifacts(run.info.run_id, folder)
    assert "cof_table.json" in run.data.tags["mlflow.loggedArtifacts"]
    stored = pq.read_schema(client.download_artifacts(run.info.run_id, "results.parquet"))
    assert stored.metadata[b"cof_schema_version"] == b"1"


def test_the_stored_test_repeats_the_run(model, data, client):
    first = explain(model, data, segmenter="grid:2", edit=["noise", "blur"], seed=7, no_attach=True)
    again = explain(model, data, test=client.download_artifacts(first.run_id, "test.yaml"), no_attach=True)
    assert_frame_equal(again.results, first.results)
    assert again.test.fingerprint == first.test.fingerprint


def test_command_and_api_agree(model, data, cof):
    status, out, err = cof("explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--json")
    printed = json.loads(out)
    assert (status, set(printed), printed["model_uri"]) == (0, {"run_id", "model_uri", "metrics"}, model)
    assert "stretch to 24x24; unit values" in err.splitlines()[0]
    assert_frame_equal(load_run(printed["run_id"]).results, explain(model, data, **PLANTED, no_attach=True).results)


def test_every_form_of_model_uri_finds_its_version(name, data, client):
    log_sklearn(name)
    second = log_sklearn(name)
    client.set_registered_model_alias(name, "champion", "2")
    for uri in (f"models:/{name}@champion", f"models:/{name}/latest", second.model_uri, f"runs:/{second.run_id}/model"):
        explanation = explain(uri, data / "red/0.png", segmenter="grid:1", no_controls=True, no_samples=True)
        assert explanation.model_uri == f"models:/{name}/2"
        assert client.get_model_version(name, "2").tags["cof_run_id"] == explanation.run_id


def test_an_unregistered_model_is_explained_and_not_attached(data, cof):
    status, out, err = cof(
        "explain", "--model", log_sklearn().model_uri, "--data", data, *PLANTED_FLAGS, "--no-controls"
    )
    assert status == 0
    assert "top left" in out
    assert "Not attached" in err


def test_plain_functions_are_plugins_and_each_label_can_have_its_own_edit(model, data):
    seen = set()

    def halves(image, context):
        seen.add(context.image_id)
        left = np.zeros(image.shape[:2], bool)
        left[:, :12] = True
        image[:] = 0
        return [Segment("left", left), Segment("right", ~left)]

    def swap(image, segment):
        return image[..., ::-1]

    test = ShortcutTest(segmenters=[halves], edits=["grey"], edits_by_label={"left": [swap]})
    table = cof_table(explain(model, data, test=test))
    assert table[["label", "edit", "count"]].to_numpy().tolist() == [["left", "python:swap", 8], ["right", "grey", 0]]
    assert len(seen) == 8


def test_a_failed_edit_is_in_no_ratio(model, data):
    def fussy(image, segment, context):
        if context.image_id == "red/0.png":
            raise ValueError("not this one")
        return image[..., ::-1]

    explanation = explain(model, data, segmenter="grid:1", edit=fussy)
    row = cof_table(explanation).iloc[0]
    assert (row["images_present"], row["when_present"], row["of_images"]) == (7, 1, 7 / 8)
    assert explanation.metrics["cof_edits_failed"] == 1
    assert explanation.results.query("role == 'segment'")["counterfactual"].isna().sum() == 1
    assert "not this one" in " ".join(explanation.warnings)


def test_a_run_whose_every_edit_fails_is_marked_failed(model, data, client, name):
    with pytest.raises(CofError, match=r"Every edit failed.*float64.*not uint8"):
        explain(model, data, segmenter="grid:1", edit=lambda image, segment: image / 255, experiment=name)
    (run,) = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    assert run.info.status == "FAILED"
    assert not client.get_model_version(name, "1").tags
    with pytest.raises(CofError, match="unfinished"):
        load_run(run.info.run_id)


def test_an_unreadable_image_is_skipped_counted_and_named(model, data, cof):
    (data / "red/broken.jpg").write_bytes(b"not a picture")
    status, out, err = cof("explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--no-controls", "--json")
    metrics = json.loads(out)["metrics"]
    assert (status, metrics["cof_images"], metrics["cof_images_skipped"]) == (0, 8, 1)
    assert "red/broken.jpg" in err


def test_warnings_name_faint_edits_absent_labels_and_strange_folders(model, data):
    (data / "blue").rename(data / "navy")
    warnings = " ".join(explain(model, data, segmenter="grid:3", edit="grey", expect="center").warnings)
    assert "grey barely changes the pixels of bottom" in warnings
    assert "'center' never occurs. Did you mean 'centre'?" in warnings
    assert "classes navy do not match" in warnings


def test_a_flat_folder_has_no_accuracy(model, tmp_path):
    (tmp_path / "flat").mkdir()
    Image.fromarray(scene("red")).save(tmp_path / "flat/one.png")
    explanation = explain(model, tmp_path / "flat", **PLANTED)
    assert flips(explanation) == {("one.png", "top left")}
    assert not {"cof_accuracy", "cof_shortcut_rate"} & set(explanation.metrics)


@pytest.mark.full_report
def test_a_run_without_segments_says_so(model, data):
    explanation = explain(model, data, segmenter=lambda image: [])
    assert cof_table(explanation, by=["class", "position"]).empty
    assert "nothing was tested" in " ".join(explanation.warnings)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "models:/no-such-model/1"], "There is no model 'no-such-model'"),
        (["--model", "models:/{name}/9"], "has no version '9'. The latest is 1"),
        (["--model", "models:/{name}@gold"], "has no alias 'gold'"),
        (["--model", "models:/m-0123456789abcdef0123456789abcdef"], "Cannot find the model"),
        (["--model", "resnet"], "'resnet' is not a model"),
        (["--data", "empty"], "holds no images"),
        (["--data", "nowhere"], "does not exist"),
        (["--edit", "blurr"], "Did you mean 'blur'?"),
        (["--size", "big"], "size: write a size as 224"),
        (["--size", "8x8"], "takes 1728 numbers"),
        (["--classes", "a,b,c"], "has 2 classes, but there are 3 names"),
        (["--limit", "0"], "--limit must be 1 or more"),
        (["--colour", "red"], "unrecognized arguments: --colour"),
    ],
)
def test_bad_input_gets_one_message_and_no_run(flags, message, model, name, data, tmp_path, cof, client):
    (tmp_path / "empty").mkdir()
    given = {"--model": model, "--data": data, "--segmenter": "grid", "--experiment": name}
    given[flags[0]] = flags[1].format(name=name)
    status, out, err = cof("explain", *(part for pair in given.items() for part in pair))
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert client.get_experiment_by_name(name) is None
