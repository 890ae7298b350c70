"""`explain` without its MLflow run, its report and its registry entry, which take most of a small run's time."""

import tempfile
from pathlib import Path
from typing import NamedTuple, Unpack

import pandas as pd

from cof_mlflow._util.devices import using_device
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explain import classifier_spec, model_reference, prepare
from cof_mlflow.api.options import ExplainOptions
from cof_mlflow.engine.compute import compute_results
from cof_mlflow.engine.preflight import class_warnings, example_images


class UntrackedRun(NamedTuple):
    results: pd.DataFrame
    images: pd.DataFrame
    metrics: dict[str, float]
    warnings: list[str]
    engine: str
    data_digest: str


@takes_options
def untracked_run(model, data, **options: Unpack[ExplainOptions]):
    """It takes the arguments of `explain`, and loads the model and the data with the same code."""
    test, dataset, pipeline = prepare(data, options, options["test"])
    examples, reference = example_images(dataset), model_reference(model, options["endpoint"])
    with using_device(options["device"]), tempfile.TemporaryDirectory() as scratch:
        spec = classifier_spec(model, reference, test, dataset, examples, options, Path(scratch))
        classifier = spec.load()
        with tempfile.TemporaryDirectory() as folder:
            run = compute_results(classifier, dataset, test, Path(folder), pipeline=pipeline)
            results = run.tables.results
    warnings = [*class_warnings(classifier, dataset, test), *run.warnings]
    return UntrackedRun(results, run.tables.images, run.metrics, warnings, classifier.engine, dataset.digest)
