"""The model gets the pixels that its framework's own loader would give it."""

import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pytest
from PIL import Image
from scenes import torch_format

from cof_mlflow import explain
from cof_mlflow.classifiers.loading import ClassifierSpec
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.batcher import Batcher, ImageVariants

GRAINY = np.random.default_rng(0).normal(128, 10, (1200, 1600, 3)).round().astype(np.uint8)


def loaded(folder="model", **settings):
    Path("photos/a").mkdir(parents=True, exist_ok=True)
    Image.fromarray(GRAINY).save("photos/a/0.png", compress_level=0)
    examples, stated = open_dataset("photos").items, ClassifierSettings(**settings)
    return ClassifierSpec(Path(folder), folder, None, stated, examples, [], 1, None, "original").load()


def fed(classifier):
    return classifier.collate([classifier.preparer(GRAINY)(None)])[0]


def test_keras_gets_the_pixels_of_its_loaders():
    keras = pytest.importorskip("keras")
    layers = [keras.Input((96, 96, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")]
    mlflow.keras.save_model(keras.Sequential(layers), "model", pip_requirements=["keras"])
    default = loaded(preprocess="raw")
    (batch,) = keras.utils.image_dataset_from_directory("photos", labels=None, image_size=(96, 96))
    assert np.abs(fed(default) - batch[0].numpy()).max() < 1 and fed(default).std() > 6
    by_load_img = keras.utils.load_img("photos/a/0.png", target_size=(96, 96))
    assert np.array_equal(fed(loaded(preprocess="raw", interpolation="nearest")), by_load_img)
    assert fed(loaded(preprocess="raw", interpolation="antialias")).std() < 1
    assert ImageVariants(GRAINY, "", Batcher(default)).input_side > 1600  # So no donor is shrunk and loses its grain.


def test_a_timm_model_gets_the_pixels_of_its_own_transform():
    timm = pytest.importorskip("timm")
    network = timm.create_model("test_resnet", pretrained_cfg_overlay={"interpolation": "bicubic"}).eval()
    config = timm.data.resolve_model_data_config(network)
    mlflow.pytorch.save_model(network, "model", pip_requirements=["torch"], **torch_format("pickle"))
    side = config["input_size"][-1]
    ours = loaded(mean=config["mean"], std=config["std"], resize=int(side / config["crop_pct"]), crop=side)
    theirs = timm.data.create_transform(**config)(Image.fromarray(GRAINY)).numpy()
    assert config["interpolation"] == "bicubic" and np.abs(fed(ours) - theirs).max() < 1e-5


def test_keras_on_torch_follows_the_device(monkeypatch):
    pytest.importorskip("torch"), pytest.importorskip("keras")
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    program = """
import keras, mlflow, numpy as np
from pathlib import Path
from cof_mlflow._util.devices import using_device
from cof_mlflow.classifiers.flavours import load_model_folder
mlflow.keras.save_model(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), "m", pip_requirements=["keras"])
for device in ("cpu", "cuda:63"):
    with using_device(device):
        print(load_model_folder(Path("m"), "m").forward(np.ones((1, 3), np.float32)).shape)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "(1, 2)\n" and "--device cuda:63 is not available" in done.stderr


def test_a_served_timm_model_gets_its_own_filter(data, monkeypatch):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay={"interpolation": "bicubic"})
    network.fc.bias.data[0] = -2  # Random logits may lie between 0 and 1, where they would pass for probabilities.
    signature = mlflow.models.infer_signature(np.zeros((1, 3, 40, 40), np.float32))
    mlflow.pytorch.save_model(
        network.eval(), "model", signature=signature, pip_requirements=[], **torch_format("pickle")
    )
    monkeypatch.setattr(
        "cof_mlflow.classifiers.remote.endpoint._Endpoint.predict",
        lambda _, batch: network(torch.from_numpy(batch)).tolist(),
    )
    run = explain("model", data, endpoint="http://127.0.0.1", preprocess="unit", segmenter="grid:2", no_controls=True)
    params = mlflow.get_run(run.run_id).data.params
    assert "40x40 (bicubic)" in params["cof_recipe"] and params["cof_served"] == "verified"
