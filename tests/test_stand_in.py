"""With a converted model in the cache, a run loads neither the original nor its libraries until it must."""

import json
import subprocess
import sys
import threading
from contextlib import closing

import mlflow
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import SIDE, flips, scene
from test_speed import log_torch, tags
from untracked import untracked_run

from cof_mlflow import load_run
from cof_mlflow.classifiers import loading
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.engine import OnnxEngine
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.processor_copy import copy_processor
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.imaging.region import Patch
from cof_mlflow.pipeline.batcher import Batcher

torch = pytest.importorskip("torch", minversion="2.9")
transformers = pytest.importorskip("transformers", minversion="5")

FAST = {"segmenter": "grid:3", "engine": "onnx", "device": "cpu", "no_controls": True}
PROCESSORS = {
    "convnext": lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 64}),
    "vit": lambda: transformers.ViTImageProcessor(size={"height": 48, "width": 80}),
    "bit": lambda: transformers.BitImageProcessor(size={"shortest_edge": 73}, crop_size={"height": 64, "width": 64}),
}


def with_copy(processor, change=lambda pixels: pixels):
    def process(picture, _=None):
        return change(processor(Image.fromarray(picture), return_tensors="pt")["pixel_values"][0].numpy())

    settings = json.loads(processor.to_json_string())
    return process, copy_processor(LoadedModel(None, "transformers", processor=process, processor_settings=settings))


@pytest.fixture(scope="module", params=PROCESSORS)
def processor_and_copy(request):
    return with_copy(PROCESSORS[request.param]())


@given(st.integers(4, 900), st.integers(4, 900), st.integers(0, 999))
def test_a_processors_copy_gives_its_output_bit_for_bit(processor_and_copy, height, width, seed):
    (process, copy), rng = processor_and_copy, np.random.default_rng(seed)
    image = rng.integers(0, 256, (height, width, 3), np.uint8)
    window = tuple(slice(*np.sort(rng.integers(0, side, 2)) + np.arange(2)) for side in (height, width))
    patch, prepare = Patch(window, 255 - image[window]), copy.preparer(image)
    assert np.array_equal(prepare(patch), process(patch.onto(image)))
    assert np.array_equal(prepare(None), process(image))


@pytest.mark.parametrize("change", [lambda pixels: pixels[::-1], lambda pixels: pixels - pixels.mean()])
def test_a_processor_that_does_more_than_its_settings_say_gets_no_copy(change):
    assert with_copy(PROCESSORS["vit"](), change)[1] is None


def test_a_second_run_imports_no_framework_and_gives_the_same_rows(data, store):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
    network = transformers.ResNetForImageClassification(config).eval()
    pipeline = transformers.pipeline("image-classification", model=network, image_processor=PROCESSORS["convnext"]())
    with mlflow.start_run():
        uri = mlflow.transformers.log_model(pipeline, name="model", pip_requirements=[]).model_uri
    first = untracked_run(uri, data, **FAST)
    code = f"""
import sys, mlflow, cof_mlflow
mlflow.set_tracking_uri({store!r})
run = cof_mlflow.explain({uri!r}, {str(data)!r}, no_samples=True, **{FAST})
print(run.run_id, *{{"torch", "transformers"}} & set(sys.modules))
"""
    run_id, *frameworks = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not frameworks and tags(load_run(run_id))["cof_engine"] == "onnxruntime on cpu"
    pd.testing.assert_frame_equal(load_run(run_id).results, first.results, check_exact=True)


@pytest.fixture
def loads(monkeypatch):
    """Grows by one whenever an original is loaded. That must be in the thread that loads segmenters too."""
    calls, load, own_thread = [], loading.load_model_folder, threading.current_thread()

    def counted(*given):
        assert threading.current_thread() is own_thread
        calls.append(given)
        return load(*given)

    monkeypatch.setattr(loading, "load_model_folder", counted)
    return calls


def test_the_original_is_loaded_for_a_tie_other_settings_other_data_or_a_changed_copy(loads, monkeypatch):
    uri, call = log_torch(example=np.zeros((1, 3, SIDE, SIDE), np.float32)), OnnxEngine.__call__
    monkeypatch.setattr(OnnxEngine, "__call__", lambda engine, batch: call(engine, batch) + np.float32([0, 1e-5]))

    def run(edit, seed=0, **options):
        loads.clear()
        done = untracked_run(uri, [scene("blue", seed), scene("red", seed)], **FAST, edit=edit, **options)
        return len(loads), done.engine.split()[0], flips(done)

    red_corner = {("000001", "top left")}
    assert run("fill:blue") == (1, "onnxruntime", red_corner)
    assert run("fill:blue") == (0, "onnxruntime", red_corner)
    # A black corner gives two equal logits, of which the first, blue, wins. The copy would say red.
    assert run("fill:black") == (1, "onnxruntime", red_corner)
    assert run("fill:blue", preprocess="imagenet")[0] == 1
    assert run("fill:blue", seed=1)[0] == 1  # A copy that is right on some pictures may be wrong on others.
    monkeypatch.setattr(OnnxEngine, "__call__", lambda engine, batch: call(engine, batch) + np.float32([0, 1]))
    assert run("fill:blue") == (1, "pytorch", red_corner)


def test_a_pickled_model_is_loaded_every_time_since_its_code_may_have_changed(loads):
    uri = log_torch()
    for _ in range(2):
        assert untracked_run(uri, [scene("blue"), scene("red")], **FAST).engine == "onnxruntime on cpu"
    assert len(loads) == 2


def test_a_picture_that_the_copy_cannot_take_goes_to_the_original_in_the_callers_thread():
    network, threads = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval(), set()

    def forward(batch):
        threads.add(threading.current_thread())
        return network(torch.from_numpy(batch)).numpy()

    model = LoadedModel(forward, "pytorch", module=network, layout="nchw")
    classifier = Classifier(model, ClassifierSettings(preprocess="raw", outputs="logits"), [scene("red")], [], 1)
    classifier.convert("mean colour")
    pictures = [np.full((side, side, 3), colour, np.uint8) for side in (SIDE, 9) for colour in np.eye(3) * 9]
    with closing(Batcher(classifier)) as batcher:
        pending = [batcher.submit(classifier.preparer(picture)(None)) for picture in pictures]
        assert [one.result().class_id for one in pending] == [0, 1, 2] * 2
    assert threads == {threading.current_thread()}
