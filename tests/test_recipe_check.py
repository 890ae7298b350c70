"""Finds a model's preprocessing, checks the stated one, and keeps it for later versions."""

import base64
import io
import uuid
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from PIL import Image
from scenes import PLANTED, flips, planted_flips

from cof_mlflow import CofError, ShortcutTest, explain, review, scan

QUICK = {"segmenter": "grid:1", "no_controls": True, "no_samples": True}
COLOURS = {"amber": (220, 150, 20), "Green": (40, 170, 80), "sky": (20, 150, 220)}  # BGR swaps the first and the last.
SCALED = {
    "raw": lambda pixels: pixels,
    "unit": lambda pixels: pixels / 255,
    "symmetric": lambda pixels: pixels / 127.5 - 1,
    "imagenet": lambda pixels: (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225),
}


def write_colours(colours=COLOURS, each=12, border=0):
    for name, colour in colours.items():
        Path("colours", name).mkdir(parents=True)
        for number in range(each):
            image = np.clip(np.add(colour, np.full((32, 32, 3), number % 5)), 0, 255).astype(np.uint8)
            image = np.pad(image, ((0, 0), (border, border), (0, 0)))
            Image.fromarray(image).save(Path("colours", name, f"{number}.png"))
    return "colours"


def log_model(name, scaling="unit", order=None, colours=COLOURS, is_bgr=False, **stated):
    """It knows each colour as its training scaled it, and answers with the first class for anything unlike those."""
    known = SCALED[scaling](np.array([colours[one] for one in order or sorted(colours)], float))
    known = known[:, ::-1] if is_bgr else known

    class Nearest(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            distances = np.abs(model_input.mean((1, 2))[:, None] - known).sum(2) / np.ptp(known)
            distances[:, 0] = distances[:, 0].clip(max=0.15)
            return -10 * distances - 1

    signature = ModelSignature(Schema([TensorSpec(np.dtype("float32"), (-1, 16, 16, 3))]))
    return log_pyfunc(name, Nearest(), signature, metadata={"cof": stated})


def log_pyfunc(name, model, signature, **options):
    with mlflow.start_run():
        logged = mlflow.pyfunc.log_model(
            name="model",
            python_model=model,
            signature=signature,
            registered_model_name=name,
            pip_requirements=[],
            **options,
        )
    return f"models:/{name}/{logged.registered_model_version}"


@pytest.mark.parametrize("scaling", SCALED)
def test_without_a_recipe_one_message_gives_the_flags_and_the_class_names(scaling, name):
    with pytest.raises(
        CofError, match=rf"100%  --preprocess {scaling}\n(?s:.*)Give: --preprocess {scaling} --classes folders"
    ):
        explain(log_model(name, scaling), write_colours(), **QUICK)


def test_bgr_and_another_order_of_the_classes_are_found_together(name):
    model = log_model(name, order=["amber", "Green", "sky"], is_bgr=True)
    with pytest.raises(CofError, match="Give: --preprocess unit --channels bgr --classes 'amber,Green,sky'"):
        explain(model, write_colours(), **QUICK)
    run = explain(model, "colours", preprocess="unit", channels="bgr", classes="amber,Green,sky", **QUICK)
    assert run.metrics["cof_accuracy"] == 1


def test_a_better_crop_is_named_and_does_not_stop_the_run_since_it_may_hide_a_shortcut(name, capsys):
    model, data = log_model(name), write_colours(border=16)
    assert explain(model, data, preprocess="unit", classes="folders", **QUICK).metrics["cof_accuracy"] < 0.4
    assert "With `--preprocess unit --size 18 --crop 16` it is right on 100%" in capsys.readouterr().err


def test_the_printed_flags_undo_the_models_own_bgr(name):
    model = log_model(name, preprocess="unit", channels="bgr")
    with pytest.raises(CofError, match="Give: --preprocess unit --channels rgb"):
        explain(model, write_colours(), **QUICK)


def test_a_far_worse_recipe_stops_the_run_unless_the_user_insists(name):
    model, data = log_model(name, "raw"), write_colours()
    with pytest.raises(CofError, match=r"seems to be wrong(?s:.*)Give: --preprocess raw"):
        explain(model, data, preprocess="unit", **QUICK)
    test = ShortcutTest(classifier={"preprocess": "unit", "check_preprocessing": False})
    assert explain(model, data, test=test, **QUICK).images["original_class"].nunique() == 1


def test_a_model_that_no_recipe_helps_is_tested_as_it_is_stated(name):
    model, data = log_model(name), write_colours(dict.fromkeys(COLOURS, (90, 90, 90)))
    assert explain(model, data, preprocess="unit", classes="folders", **QUICK).metrics["cof_accuracy"] < 0.4
    with pytest.raises(CofError, match="No usual recipe fits"):
        explain(model, data, **QUICK)


def test_three_images_of_each_class_show_that_the_model_numbers_them_without_regard_to_case(name):
    names = ["Ant", "Bee", "Cat", "Dog", "eel", "Fox", "Gnu"]
    colours = {one: (40 * number, 240 - 40 * number, 0) for number, one in enumerate(names)}
    model = log_model(name, order=names, colours=colours)
    with pytest.raises(CofError, match='"Dog", "eel", "Fox", "Gnu"'):
        explain(model, write_colours(colours, each=3), preprocess="unit", classes="folders", **QUICK)


def test_a_later_version_needs_no_flags_and_its_own_metadata_comes_first(name, test):
    data, options = write_colours(each=4), {"test": test, "probe": "none", "no_samples": True}
    first = scan(log_model(name, is_bgr=True), data, preprocess="unit", channels="bgr", classes="folders", **options)
    review(first, expect="subject")
    second = explain(log_model(name, is_bgr=True), data, **QUICK)
    assert second.metrics["cof_accuracy"] == 1 and second.test.classifier.channels == "bgr"
    assert explain(log_model(name, "raw", preprocess="raw"), data, **QUICK).metrics["cof_accuracy"] == 1


class AutoML(mlflow.pyfunc.PythonModel):
    def __init__(self, is_sorted, top=None):
        self.is_sorted, self.top = is_sorted, top

    def predict(self, context, model_input):
        rows = []
        for text in model_input["image"]:
            red, _, blue = np.asarray(Image.open(io.BytesIO(base64.b64decode(text, validate=True))))[0, 0] / 255
            scores = pd.Series({"red": red + 0.02, "blue": blue + 0.03, "other": 0.025})
            scores = (scores.sort_values(ascending=False) if self.is_sorted else scores)[: self.top] / scores.sum()
            answer = {"filename": f"/{uuid.uuid4()}.jpg", "probs": list(scores), "labels": list(scores.index)}
            rows.append(answer | {"visualizations": None, "attributions": None})
        return pd.DataFrame(rows)


@pytest.mark.parametrize(("column", "is_sorted"), [("string", False), ("binary", True)])
def test_azures_automl(column, is_sorted, name, data):
    signature = ModelSignature(Schema([ColSpec(column, "image")]))
    run = explain(log_pyfunc(name, AutoML(is_sorted), signature), data, **PLANTED, no_controls=True)
    assert run.metrics["cof_accuracy"] == 1 and flips(run) == planted_flips()
    with pytest.raises(CofError, match="top classes"):
        explain(log_pyfunc(name, AutoML(True, top=2), signature), data, **PLANTED)


def test_kept_class_names_never_replace_a_versions_own(name, data):
    class Corner(mlflow.pyfunc.PythonModel):
        def __init__(self, columns):
            self.columns = columns

        def predict(self, context, model_input):
            red, _, blue = model_input[:, 0, 0].T
            return pd.DataFrame(np.column_stack([red, blue]) - 2, columns=self.columns)

    signature = ModelSignature(Schema([TensorSpec(np.dtype("float32"), (-1, 24, 24, 3))]))
    first = explain(log_pyfunc(name, Corner(None), signature), data, preprocess="unit", classes="r,b", **PLANTED)
    review(first, expect="top left")
    for columns, names in ((None, {"r", "b"}), (["red", "blue"], {"red", "blue"})):
        run = explain(log_pyfunc(name, Corner(columns), signature), data, **QUICK)
        assert set(run.images["original_class"]) == names
