import base64
import io
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from PIL import Image
from scenes import PLANTED, SIDE, corner_weights, flips, log_sklearn, planted_flips, write_scenes
from scipy.special import expit
from untracked import untracked_run

from cof_mlflow import CofError, explain

QUICK = PLANTED | {"no_controls": True}
NAMES = ["blue", "red"]


def logit(images):
    return np.einsum("nyxc,yxc->n", np.asarray(images) / 255, corner_weights())


def both(images):
    return np.stack([expit(-logit(images)), expit(logit(images))], axis=1)


OUTPUTS = {
    "logits": lambda images: np.stack([-logit(images), logit(images)], axis=1),
    "probabilities": lambda images: both(images).tolist(),
    "one sigmoid": lambda images: np.where(logit(images) > 0, 0.9, 0.1),
    "one logit": lambda images: logit(images)[:, None],
    "ids": lambda images: both(images).argmax(1),
    "names": lambda images: [NAMES[index] for index in both(images).argmax(1)],
    "dict": lambda images: {"probabilities": both(images), "embedding": np.ones((len(images), 5))},
    "frame": lambda images: pd.DataFrame(both(images), columns=NAMES),
    "label and confidence": lambda images: pd.DataFrame({"label": OUTPUTS["names"](images), "score": 0.7}),
    "id and confidence": lambda images: {"class_id": OUTPUTS["ids"](images), "probability": both(images).max(1)},
    "float id and confidence": lambda images: {"label": OUTPUTS["ids"](images) * 1.0, "scores": both(images).max(1)},
}


@pytest.mark.parametrize("function", OUTPUTS.values(), ids=OUTPUTS)
def test_every_kind_of_output(function, data):
    explanation = untracked_run(function, data, classes=NAMES, **QUICK)
    assert flips(explanation) == planted_flips()
    assert explanation.metrics["cof_accuracy"] == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda images: np.zeros((len(images), 2, SIDE, SIDE)), "per-pixel"),
        (lambda images: np.full((len(images), 2), np.nan), "NaN"),
        (lambda images: logit(images) - logit(images).mean(), "rest of the batch"),
        (lambda images: np.full((len(images), 2), -np.inf), "infinity"),
        (lambda images: {"winner": both(images).argmax(1), "probability": both(images).max(1)}, "beside `winner`"),
        (lambda images: {"labels": both(images).argsort(), "scores": np.sort(both(images))}, "top classes"),
        (lambda images: (np.sort(both(images)), both(images).argsort()), "top classes"),
        (lambda images: np.stack([both(images).argmax(1), both(images).max(1)], axis=1), "whole numbers"),
        (lambda images: both(images).argmax(1) + 1.0, "whole numbers"),
        (lambda images: {"label": both(images).argmax(1) + 1, "probabilities": both(images)}, "from 0"),
    ],
)
def test_untrustworthy_models_are_refused(function, message, data):
    with pytest.raises(CofError, match=message):
        explain(function, data, **QUICK)


def test_likely_preprocessing_faults_are_warned_of(data):
    for function, sign in (
        (lambda images: -logit(images), "chance"),
        (lambda images: logit(images) + 50, "every image"),
    ):
        warnings = untracked_run(function, data, classes=NAMES, **QUICK).warnings
        assert any(sign in warning and "preprocessing" in warning for warning in warnings)
    assert not untracked_run(logit, data, classes=NAMES, **QUICK).warnings


def test_a_black_fill_arrives_as_normalised_black(data):
    least = []

    def model(batch):
        least.extend(batch[:, 20, 20])
        return batch[:, 0, 0, 0]

    untracked_run(
        model, data / "red", segmenter="grid:1", edit="fill:black", preprocess="imagenet", size=SIDE, no_controls=True
    )
    assert least[-1] == pytest.approx([-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225], abs=1e-5)


def log_pyfunc(read, inputs, **options):
    weights = corner_weights()

    class Corner(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            return np.einsum("nyxc,yxc->n", np.asarray(read(model_input)) / 255, weights)

    options = {"pip_requirements": ["numpy"]} | options
    with mlflow.start_run():
        signature = inputs and ModelSignature(Schema(inputs))
        return mlflow.pyfunc.log_model(name="model", python_model=Corner(), signature=signature, **options).model_uri


def column(decode):
    return lambda frame: [np.asarray(Image.open(decode(cell))) for cell in frame.iloc[:, 0]]


RAW = {"preprocess": "raw", "resize": SIDE}
PYFUNCS = {
    "tensor": (lambda batch: batch, [TensorSpec(np.dtype("float64"), (-1, SIDE, SIDE, 3))], RAW),
    "named tensor": (
        lambda batch: (batch["x"] if isinstance(batch, dict) else batch).transpose(0, 2, 3, 1),
        [TensorSpec(np.dtype("float32"), (-1, 3, SIDE, SIDE), "x")],
        RAW,
    ),
    "pixel columns": (
        lambda frame: frame.to_numpy().reshape(-1, SIDE, SIDE, 3),
        [ColSpec("double", f"p{index}") for index in range(SIDE * SIDE * 3)],
        RAW,
    ),
    "paths": (column(lambda cell: cell), [ColSpec("string", "image")], {}),
    "bytes": (column(io.BytesIO), [ColSpec("binary")], {}),
    "base64": (column(lambda cell: io.BytesIO(base64.b64decode(cell))), [ColSpec("string", "file")], {}),
    "no signature": (column(io.BytesIO), None, {"input": "bytes"}),
}


@pytest.mark.parametrize(("read", "inputs", "stated"), PYFUNCS.values(), ids=PYFUNCS)
def test_pyfunc(read, inputs, stated, data):
    assert flips(untracked_run(log_pyfunc(read, inputs, metadata={"cof": stated}), data, **QUICK)) == planted_flips()


def test_a_missing_dependency_names_the_models_requirements(data):
    uri = log_pyfunc(
        lambda _: __import__("absent_library"), [ColSpec("binary")], pip_requirements=["absent-library==2"]
    )
    with pytest.raises(CofError, match=r"absent_library.*absent-library==2"):
        explain(uri, data, **QUICK)


@pytest.mark.parametrize("shape", [("n", 3, SIDE, SIDE), (3, SIDE, SIDE, 3), (1, 1, SIDE, SIDE)])
def test_onnx_with_any_layout_and_a_fixed_batch(shape, data, monkeypatch):
    onnx = pytest.importorskip("onnx")
    weights = corner_weights() if shape[3] == 3 else corner_weights().transpose(2, 0, 1)[: shape[1]]
    bias = -0.6 if shape[1] == 1 else 0  # In grey, red is 0.3 and blue 0.11.
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node("Flatten", ["x"], ["flat"]), make.make_node("Gemm", ["flat", "w", "b"], ["y"])],
        "corner",
        [make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [make.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (shape[0], 1))],
        [
            onnx.numpy_helper.from_array(np.float32(value), key)
            for key, value in (("w", weights.reshape(-1, 1)), ("b", [bias]))
        ],
    )
    with mlflow.start_run():
        network = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9)
        uri = mlflow.onnx.log_model(network, name="model", pip_requirements=["onnxruntime"]).model_uri
    assert flips(untracked_run(uri, data, preprocess="unit", **QUICK)) == planted_flips()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(CofError, match="Run: pip install onnxruntime"):
        explain(uri, data, preprocess="unit", **QUICK)


def test_batch_size_and_file_order_change_nothing(tmp_path):
    files = sorted(write_scenes(tmp_path / "many", each=6).glob("*/*"))
    uri, runs = log_sklearn().model_uri, []
    for size, order in ((1, files), (7, files[::-1])):
        (tmp_path / "list.csv").write_text("\n".join(["path", *map(str, order)]))
        runs.append(
            untracked_run(uri, tmp_path / "list.csv", segmenter="grid:2", edit="noise", batch_size=size).results
        )
    pd.testing.assert_frame_equal(*runs, atol=1e-4)


def test_a_near_tie_is_not_decided_by_its_batch(data):
    def model(images):  # Its rounding depends on the place in the batch.
        return np.stack([np.full(len(images), 1e-7), 1e-6 * np.arange(len(images))], axis=1) + 2

    assert flips(untracked_run(model, data, **QUICK)) == set()
