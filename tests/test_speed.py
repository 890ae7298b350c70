"""Speed never changes an answer. Nothing here is timed: the figures come from `benchmarks/`."""

import subprocess
import sys
import warnings

import mlflow
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask
from scenes import PLANTED, SIDE, corner_weights, flips, planted_flips, scene, torch_format
from sklearn.datasets import load_sample_image
from untracked import untracked_run

from cof_mlflow import CofError, Segment, explain
from cof_mlflow._util.devices import device_among, using_device
from cof_mlflow._util.disk_cache import clear_cache
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.engine import OnnxEngine
from cof_mlflow.classifiers.flavours.pytorch import _move_graph
from cof_mlflow.classifiers.flavours.torch_module import _full_precision
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import Role
from cof_mlflow.cues.looks import LOOKS, measure_looks
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.engine.batcher import Batcher, ImageVariants
from cof_mlflow.engine.rendering import needs_full_size
from cof_mlflow.engine.workbench import _small_if_alike
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Patch
from cof_mlflow.imaging.resizing import Resizer

QUICK = PLANTED | {"no_controls": True}


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_run_lengths_are_those_of_pycocotools(mask):
    theirs = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert rle.encode(mask)["counts"] == theirs["counts"].decode()
    assert np.array_equal(rle.region(theirs).mask, mask)


@given(
    st.sampled_from([(800, 1400), (800, 1344), (800, 1301), (1400, 800), (1920, 600)]),
    st.sampled_from([32, 224, 341, 700]),
    st.booleans(),
    st.integers(0, 999),
)
def test_resizing_a_patch_equals_resizing_the_edited_photo(shape, new_width, grey, seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (*shape, 3), np.uint8)
    window = tuple(
        slice(*np.sort(rng.integers(-200, side + 200, 2)).clip(0, side - 1) + np.arange(2)) for side in shape
    )
    patch = Patch(window, 255 - image[window])
    whole = Image.fromarray(patch.onto(image)).convert("L" if grey else "RGB")
    expected = whole.resize((new_width, 224), Image.Resampling.BILINEAR)
    assert np.array_equal(Resizer(image, 224, new_width, grey=grey)(patch), expected)


def test_large_photos_get_the_verdict_of_their_small_copies():
    def segmenter(image):
        mask = np.zeros(image.shape[:2], bool)
        mask[: len(image) // 3, : len(image) // 3] = True
        return [Segment("corner", mask)]

    def model(images):
        return images[:, 3, 3, 0] > 128

    small = [scene(colour, seed) for colour in ("red", "blue") for seed in range(3)]
    large = [image.repeat(50, axis=0).repeat(50, axis=1) for image in small]
    one, other = (explain(model, images, segmenter=segmenter, edit="fill:blue", size=SIDE) for images in (small, large))
    columns = ["image_id", "role", "area", "counterfactual", "pulled"]
    # An inpainted corner is as grey as the model's threshold.
    pd.testing.assert_frame_equal(
        *(run.results.query("role != 'removal'")[columns] for run in (one, other)), atol=0.002
    )
    assert other.results["pulled"].any() and not any("no picture" in warning for warning in other.warnings)


def test_an_edit_outside_the_models_crop_costs_no_call(data, tmp_path):
    seen = []

    def model(images):
        seen.extend(images)
        return images.mean(axis=(1, 2)) / 9

    (tmp_path / "test.yaml").write_text("classifier: {resize: 24, crop: 8}")
    run = untracked_run(model, data, test=tmp_path / "test.yaml", **QUICK, batch_size=1)
    assert len(run.results) == 72 and len(seen) == 12 + 8 + 8  # The trial calls, the originals, the centres.
    outside = run.results.query("label != 'centre'")
    assert (outside["edited_score"] == outside["original_score"]).all() and (outside["pixel_change"] > 0).any()


def log_torch(branches=False, example=None):
    torch = pytest.importorskip("torch")
    weights = torch.from_numpy(corner_weights()).permute(2, 0, 1)

    class Corner(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(weights.clone())

        def forward(self, batch):
            logit = (batch * self.weights).sum((1, 2, 3))
            if branches and batch.sum().item() < 0:
                logit = -logit
            return torch.stack([-logit, logit], 1)

    saved = torch_format("pickle") if example is None else torch_format("pt2") | {"input_example": example}
    stated = {"cof": {"preprocess": "unit", "resize": SIDE}}
    with mlflow.start_run(), warnings.catch_warnings(action="ignore"):
        return mlflow.pytorch.log_model(
            Corner().eval(), name="m", metadata=stated, pip_requirements=[], **saved
        ).model_uri


def tags(run):
    return mlflow.get_run(run.run_id).data.tags


@pytest.mark.parametrize("example", [None, np.zeros((1, 3, SIDE, SIDE), np.float32)], ids=["pickle", "pt2"])
def test_the_engine_gives_the_originals_rows_and_is_converted_once(example, data, capsys):
    pytest.importorskip("torch", minversion="2.9")
    uri = log_torch(example=example)
    test = {"segmenter": "grid:3", "edit": "noise", "device": "cpu"}
    original, cold = (untracked_run(uri, data, **test, engine=engine) for engine in ("auto", "onnx"))
    warm = explain(uri, data, **test, engine="onnx")
    assert [original.engine, tags(warm)["cof_engine"]] == ["pytorch on cpu", "onnxruntime on cpu"]
    assert capsys.readouterr().err.count("Converting") == 1
    for run in (cold, warm):
        pd.testing.assert_frame_equal(run.results, original.results, atol=1e-5)
    assert all(
        float(tags(warm)[f"cof_seconds_{stage}"]) >= 0 for stage in ("load", "decode", "edit", "model", "report")
    )


def test_only_a_run_with_enough_work_converts_its_model(data, monkeypatch):
    pytest.importorskip("torch", minversion="2.9")
    values = 3 * SIDE**2  # The model has as many weights.
    monkeypatch.setattr("cof_mlflow.classifiers.loading.MIN_WORK", 400 * values**2)
    uri, test = log_torch(), {"segmenter": "grid:2", "device": "cpu"}
    engines = [untracked_run(uri, data, **test, no_controls=is_short).engine for is_short in (True, False)]
    assert engines == ["pytorch on cpu", "onnxruntime on cpu"]


def test_a_model_that_does_not_convert_runs_as_it_is(data, capsys):
    pytest.importorskip("torch", minversion="2.9")
    run = untracked_run(log_torch(branches=True), data, **QUICK, engine="onnx", device="cpu")
    assert (flips(run), run.engine) == (planted_flips(), "pytorch on cpu")
    assert "does not convert" in capsys.readouterr().err


def test_a_wrong_or_damaged_copy_is_never_used(data, monkeypatch, capsys):
    pytest.importorskip("torch", minversion="2.9")
    uri, call = log_torch(), OnnxEngine.__call__
    monkeypatch.setattr(OnnxEngine, "__call__", lambda engine, batch: call(engine, batch) * 1.001)
    for cause in ("gives other answers", "cannot load it"):
        assert untracked_run(uri, data, **QUICK, engine="onnx", device="cpu").engine == "pytorch on cpu"
        assert cause in capsys.readouterr().err
        clear_cache()
        monkeypatch.setattr("cof_mlflow._util.onnx_sessions._export", lambda *_: b"damaged")


def test_the_original_settles_a_tie_that_the_engine_would_tip(monkeypatch):
    pytest.importorskip("torch", minversion="2.9")
    call = OnnxEngine.__call__
    monkeypatch.setattr(OnnxEngine, "__call__", lambda engine, batch: call(engine, batch) + np.float32([0, 1e-5]))
    # A black corner gives two equal logits, of which the first, blue, wins.
    images = [scene("blue"), scene("red")]
    run = untracked_run(
        log_torch(), images, segmenter="grid:3", edit="fill:black", engine="onnx", device="cpu", no_controls=True
    )
    assert (flips(run), run.engine) == ({("000001", "top left")}, "onnxruntime on cpu")


def test_running_out_of_memory_halves_the_batch(data, capsys):
    def model(images, room=3):
        if len(images) > room:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return images[:, 0, 0, 0] > 128

    assert flips(untracked_run(model, data, **QUICK)) == planted_flips()
    assert "The batch size is now 3" in capsys.readouterr().err
    with pytest.raises(CofError, match="ran out of memory on cpu with a batch of 1"):
        untracked_run(lambda images: model(images, 0), data, **QUICK)


@pytest.mark.parametrize(
    ("name", "gpus", "chosen"),
    [("auto", 0, "cpu"), ("auto", 2, "cuda:0"), ("cpu", 2, "cpu"), ("cuda", 1, "cuda:0"), ("cuda:1", 2, "cuda:1")],
)
def test_the_choice_of_device(name, gpus, chosen):
    with using_device(name):
        assert device_among(gpus, "torch") == chosen


@pytest.mark.parametrize(("name", "message"), [("cuda:63", "not available"), ("gpu", "must be auto")])
def test_a_device_that_is_not_there_is_refused(name, message, data):
    with pytest.raises(CofError, match=message):
        explain(log_torch(), data, **QUICK, device=name)


def test_cof_table_imports_no_framework(model, data, store):
    run = explain(model, data, **QUICK)
    code = f"""
import sys, mlflow, cof_mlflow.cli
mlflow.set_tracking_uri({store!r})
status = cof_mlflow.cli.main(["table", {run.run_id!r}])
print(status, {{"torch", "tensorflow", "keras", "transformers", "onnxruntime"}} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("0 set()\n")


def test_a_model_that_names_its_own_label_is_not_converted(data):
    torch = pytest.importorskip("torch")

    class Thresholded(torch.nn.Module):
        def forward(self, batch):
            red = batch[:, 0, 0, 0] * 0.4
            return {"probabilities": torch.stack([1 - red, red], 1), "label": (red > 0.2).long()}

    with mlflow.start_run():
        logged = mlflow.pytorch.log_model(Thresholded(), name="m", pip_requirements=[], **torch_format("pickle"))
    assert flips(untracked_run(logged.model_uri, data, **QUICK, preprocess="unit", engine="onnx")) == planted_flips()


def test_a_model_that_sees_every_pixel_gets_transplants_in_full_detail():
    def photo(striped):
        image = np.full((700, 1400, 3), 128, np.uint8)
        image[:100, :100:2], image[:100, 1:100:2] = (0, 255) if striped else (128, 128)
        return image

    def segmenter(image):
        return [Segment("mark", np.pad(np.ones((100, 100), bool), ((0, 600), (0, 1300))))]

    images = [photo(number % 2) + np.uint8(number // 2) * (photo(0) == photo(1)) for number in range(4)]
    run = untracked_run(lambda batch: batch[:, 0, :100, 0].std(1) > 100, images, segmenter=segmenter)
    pulled = run.results.query("role == 'transplant' and label == 'mark'")["pulled"]
    assert len(pulled) and pulled.all()


def test_an_exported_graph_moves_with_its_constants():
    pytest.importorskip("torch", minversion="2.9")
    torch = pytest.importorskip("torch")

    class Scaled(torch.nn.Module):
        def forward(self, batch):
            return batch * torch.tensor([0.5]).to(batch.device, batch.dtype) + torch.ones(2, device=batch.device)

    module = torch.export.export(Scaled(), (torch.zeros(2),)).module()
    _move_graph(module, torch, "meta")  # It stands in for a GPU: torch refuses to mix it with the CPU too.
    before = torch.backends.cudnn.allow_tf32
    with _full_precision(torch):
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
        assert module(torch.zeros(2, device="meta")).device.type == "meta"
    assert torch.backends.cudnn.allow_tf32 == before


@pytest.mark.parametrize("recipe", [{"size": 32}, {"size": 1200, "crop": 32}], ids=["whole", "a detail at full size"])
def test_a_large_recipient_is_shrunk_only_if_the_model_sees_no_difference(recipe):
    photo = np.random.default_rng(0).integers(0, 100, (1200, 1200, 3), np.uint8)
    photo[:, 600:] += 150
    settings = ClassifierSettings(resize=recipe["size"], crop=recipe.get("crop"))
    model = LoadedModel(lambda batch: np.zeros(len(batch), int), "function", input_forms=("pictures",))
    batcher = Batcher(Classifier(model, settings, [photo], []))
    large = MaskedImage(photo, {})
    recipient, _ = _small_if_alike(large, ImageVariants(photo, "a", batcher), lambda *_: large.shrunk(32), batcher)
    assert len(recipient.image) == (1200 if "crop" in recipe else 640)


@pytest.mark.parametrize("input_side", [48, 224])
def test_the_small_copy_of_a_large_photo_has_its_looks(input_side):
    photo = np.tile(load_sample_image("china.jpg"), (4, 4, 1))[:1600, :2400]
    labels = [label for label in LOOKS if not needs_full_size(Recipe("a", Role.TRANSPLANT, label, ""))]
    small = MaskedImage(photo, {}).shrunk(input_side).image
    assert len(labels) == len(LOOKS) - 1 and len(small) < 700
    assert measure_looks(small, labels) == pytest.approx(measure_looks(photo, labels), abs=0.03)


def test_a_picture_that_is_made_twice_is_sent_once():
    sent = []
    loaded = LoadedModel(
        lambda batch: sent.append(len(batch)) or batch[:, 0, 0, 0] // 128, "function", input_forms=("pictures",)
    )
    image = np.zeros((8, 8, 3), np.uint8)
    variants = ImageVariants(image, "", Batcher(Classifier(loaded, ClassifierSettings(), [image], [])))
    sent.clear()
    answers = [variants.submit(Patch(np.s_[:2, :2], np.full((2, 2, 3), value, np.uint8))) for value in (200, 0, 200)]
    assert [one.result().class_id for one in (*answers, variants.original)] == [1, 0, 1, 0] and sent == [2]
