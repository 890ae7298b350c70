"""In `mlflow.models.evaluate`, in a training script's run, and in a notebook."""

import inspect
import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import MetricThreshold
from mlflow.models.evaluation.validation import ModelValidationFailedException
from scenes import HOSTILE, PLANTED

from cof_mlflow import CofError, Segment, compare, explain, gate, load_run
from cof_mlflow.evaluator import known_keys

QUICK = PLANTED | {"no_controls": True, "no_samples": True}


@pytest.fixture
def frame(data):
    return pd.DataFrame([(str(file), file.parent.name) for file in data.glob("*/*")], columns=["photo", "kind"])


@pytest.mark.parametrize("loaded", [False, True])
def test_cof_metrics_join_a_validation_step(loaded, model, frame, client):
    given = mlflow.pyfunc.load_model(model) if loaded else model
    with mlflow.start_run() as run:
        result = mlflow.models.evaluate(given, frame, targets="kind", model_type="cof", evaluator_config=QUICK)
    assert (result.metrics["cof_accuracy"], result.metrics["cof_counterfactual_rate"]) == (1, 0.5)
    logged = client.get_run(run.info.run_id).data
    assert (logged.metrics["cof_counterfactual_rate"], logged.tags["cof_run_id"]) == (0.5, load_run(model).run_id)

    def validate(limit):
        rule = MetricThreshold(threshold=limit, greater_is_better=False)
        mlflow.validate_evaluation_results({"cof_counterfactual_rate": rule}, result)

    validate(0.6)
    with pytest.raises(ModelValidationFailedException):
        validate(0.4)


def test_it_runs_beside_the_default_evaluator(model, data):
    result = mlflow.models.evaluate(
        data=pd.DataFrame({"truth": [0, 1, 1], "said": [0, 1, 0]}),
        targets="truth",
        predictions="said",
        model_type="classifier",
        evaluator_config={"cof": QUICK | {"model": model, "data": data}},
    )
    assert (result.metrics["accuracy_score"], result.metrics["cof_images"]) == (pytest.approx(2 / 3), 8)


def test_a_misspelt_option_is_named(model, frame):
    with pytest.raises(CofError, match="Did you mean 'segmenter'"):
        mlflow.models.evaluate(model, frame, model_type="cof", evaluator_config={"segmenters": "grid:2"})
    with pytest.raises(CofError, match="Did you mean 'limit'"):
        config = {"cof": QUICK | {"limt": 3}}
        mlflow.models.evaluate(model, frame, targets="kind", model_type="other", evaluator_config=config)


def test_unrelated_calls_load_nothing_else_of_ours_and_get_no_metric_of_ours():
    code = """
import sys, mlflow, pandas as pd
frame = pd.DataFrame({"a": [1.0, 2.0], "b": [1.0, 3.0]})
config = {"test": "theirs", "metric_prefix": "x_"}
columns = {"targets": "a", "predictions": "b"}
result = mlflow.models.evaluate(data=frame, **columns, model_type="regressor", evaluator_config=config)
print([name for name in (*sys.modules, *result.metrics) if name.startswith("cof")])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["['cof_mlflow', 'cof_mlflow.evaluator']"], done.stderr


def test_in_a_training_run_we_log_to_nested_runs_and_leave_theirs_open(model, data, client):
    with mlflow.start_run() as training:
        run = explain(model, data, **QUICK)
        ours = run.run_id, compare(run, run).run_id
        assert mlflow.active_run().info.run_id == training.info.run_id
        theirs = client.get_run(training.info.run_id)
    assert (theirs.info.status, theirs.data.metrics, theirs.data.params) == ("RUNNING", {}, {})
    assert {client.get_run(run_id).data.tags["mlflow.parentRunId"] for run_id in ours} == {training.info.run_id}


def test_results_display_in_a_notebook(model, data, page):
    run = explain(
        model, data, segmenter=lambda image: [Segment(HOSTILE[-2], np.ones((24, 24), bool))], edit="fill:blue"
    )
    for result in (run, compare(run, run), gate(run, max={HOSTILE[-2]: 0.1})):
        page.set_content(result._repr_html_())
        assert HOSTILE[-2] in page.locator("table").text_content()
        assert page.locator("img").count() == 0 and page.problems == []


def test_the_evaluator_takes_every_option_of_explain():
    assert set(inspect.signature(explain).parameters) == known_keys()
