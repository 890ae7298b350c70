import zipfile
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scenes import PLANTED, PLANTED_FLAGS, SIDE, corner_weights, flips, log_sklearn, planted_flips, scene, torch_format
from sklearn.svm import SVC
from untracked import untracked_run

from cof_mlflow import CofError, explain

QUICK = PLANTED | {"no_controls": True}


def corner_network(*first):
    linear = torch.nn.Linear(3 * SIDE * SIDE, 2, bias=False)
    red = torch.from_numpy(corner_weights()).permute(2, 0, 1).flatten()
    linear.weight.data = torch.stack([-red, red]) / 2
    return torch.nn.Sequential(*first, torch.nn.Flatten(), linear)


def log_torch(network, examples=None, **options):
    if examples:
        options["input_example"] = np.zeros((examples, 3, SIDE, SIDE), np.float32)
    with mlflow.start_run():
        options |= torch_format("pt2" if examples else "pickle")
        return mlflow.pytorch.log_model(network, name="model", pip_requirements=["torch"], **options).model_uri


@pytest.mark.parametrize("examples", [None, 1, 2], ids=["pickle", "pt2 fixed at batch 1", "pt2"])
def test_pytorch(examples, data):
    uri = log_torch(corner_network(torch.nn.BatchNorm2d(3), torch.nn.Dropout()).eval(), examples)
    explanation = untracked_run(uri, data, **QUICK, preprocess="unit", classes="folders")
    assert flips(explanation) == planted_flips()
    assert explanation.images["original_score"].tolist() == pytest.approx([1 / (1 + np.exp(-3.2))] * 8, abs=1e-4)


def test_a_model_that_was_exported_on_a_gpu_loads_on_the_cpu(data):
    folder = Path(mlflow.artifacts.download_artifacts(log_torch(corner_network(), examples=2), dst_path="model"))
    with zipfile.ZipFile(file := folder / "data/model.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0'))
    assert b'"cuda"' in file.read_bytes()
    assert flips(untracked_run(folder, data, **QUICK, preprocess="unit", device="cpu")) == planted_flips()


def test_the_usual_torchvision_recipe_needs_no_test_file(data, cof):
    flags = "--preprocess", "imagenet", "--size", 28, "--crop", 24, *PLANTED_FLAGS, "--no-controls"
    status, _, err = cof("explain", "--model", log_torch(corner_network()), "--data", data, *flags)
    assert status == 0 and "shorter side to 28, centre crop 24x24" in err
    assert err.index("--classes folders") < err.index("model calls")


def test_an_unstated_value_range_is_refused(data):
    with pytest.raises(CofError, match="--preprocess raw"):
        explain(log_torch(corner_network()), data, **PLANTED)


def test_without_class_names_classes_are_ids_and_there_is_no_accuracy(data):
    explanation = untracked_run(log_torch(corner_network(), metadata={"cof": {"preprocess": "unit"}}), data, **QUICK)
    assert set(explanation.images["original_class"]) == {"0", "1"}
    assert "cof_accuracy" not in explanation.metrics


def test_two_classes_with_one_name_still_flip(data):
    explanation = untracked_run(log_torch(corner_network()), data, **QUICK, preprocess="unit", classes="crane,crane")
    assert flips(explanation) == planted_flips()


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.BatchNorm2d(3)], ids=["dropout", "batch norm"])
def test_a_model_exported_in_train_mode_is_refused(layer, data):
    with pytest.raises(CofError, match=r"train mode.*model\.eval"):
        explain(log_torch(corner_network(layer).train(), examples=1), data, **PLANTED, preprocess="unit")


def test_a_model_that_is_random_for_any_reason_is_refused(data):
    class Noisy(torch.nn.Module):
        def forward(self, batch):
            return torch.rand(len(batch), 2)

    with pytest.raises(CofError, match="different answers"):
        explain(log_torch(Noisy()), data, **PLANTED, preprocess="unit")


def test_flags_outrank_the_test_file_which_outranks_metadata(data, tmp_path, client):
    uri = log_sklearn(preprocess="raw", classes=["m0", "m1"]).model_uri
    (tmp_path / "test.yaml").write_text("classifier: {preprocess: imagenet, classes: [t0, t1]}")
    run = explain(uri, data, **QUICK, test="test.yaml", classes="f0,f1").run_id
    recipe = client.get_run(run).data.params["cof_recipe"]
    assert all(part in recipe for part in ("24x24", "imagenet values", "classes f0, f1"))


def training_rows():
    colours = ["blue", "red"] * 5
    return np.stack([scene(colour, seed).ravel() / 255 for seed, colour in enumerate(colours)]), colours


def test_sklearn_without_probabilities_has_null_scores(data):
    explanation = untracked_run(
        log_sklearn(estimator=SVC(kernel="linear").fit(*training_rows())).model_uri, data, **QUICK
    )
    assert flips(explanation) == planted_flips()
    assert explanation.results["original_score"].isna().all()


def test_sklearn_predicts_by_its_own_threshold(data):
    pytest.importorskip("sklearn", minversion="1.5")
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import FixedThresholdClassifier

    always_red = FixedThresholdClassifier(LogisticRegression(), threshold=0.0).fit(*training_rows())
    assert set(untracked_run(log_sklearn(estimator=always_red).model_uri, data, **QUICK).images["original_class"]) == {
        "red"
    }


def test_a_flat_model_needs_its_size(data):
    with pytest.raises(CofError, match=r"1728 numbers in a row.*--size"):
        explain(log_sklearn(resize=None).model_uri, data, **PLANTED)


def test_transformers_scores_equal_its_pipelines(data):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "Blue", 1: "red, crimson"}
    )
    pipeline = transformers.pipeline(
        "image-classification",
        model=transformers.ResNetForImageClassification(config).eval(),
        image_processor=transformers.ConvNextImageProcessor(size={"shortest_edge": 32}),
        device="cpu",
    )
    with mlflow.start_run():
        uri = mlflow.transformers.log_model(pipeline, name="model", pip_requirements=["transformers"]).model_uri
    images = untracked_run(uri, data, **QUICK).images
    expected = [pipeline(Image.open(data / image_id))[0] for image_id in images["image_id"]]
    assert images["original_class"].tolist() == [top["label"] for top in expected]
    assert images["original_score"].tolist() == pytest.approx([top["score"] for top in expected], abs=1e-5)
    assert images["true_class_id"].tolist() == [0] * 4 + [1] * 4


def test_a_model_that_looks_at_the_rest_of_the_batch_is_refused(data):
    network = corner_network(torch.nn.BatchNorm2d(3, track_running_stats=False))
    with pytest.raises(CofError, match="depends on the rest of the batch"):
        explain(log_torch(network), data, **PLANTED, preprocess="unit")


def test_folders_never_reorder_the_models_own_classes(model, data):
    (data / "red").rename(data / "Red")
    assert untracked_run(model, data, **QUICK, classes="folders").metrics["cof_accuracy"] == 1


def test_a_feature_that_needs_a_later_library_says_so(monkeypatch, data, capsys):
    monkeypatch.setattr("cof_mlflow._util.versions.version", lambda package: "2.2.2")
    run = untracked_run(log_torch(corner_network().eval()), data, **QUICK, preprocess="unit", size=SIDE, engine="onnx")
    assert flips(run) == planted_flips()
    assert "needs torch 2.9 or later, and 2.2.2 is installed" in capsys.readouterr().err
