"""Runs the examples in the public docstrings.

They find `cof` and `Path` imported, a folder `photos` of horses and zebras, the test file `corners.yaml`, and two
explained versions of `animals`. Version 1 reads a mark in the top left corner, and version 2 the bottom right.
"""

import doctest
import inspect
import shutil
from pathlib import Path

import mlflow
import numpy as np
from PIL import Image
from scenes import corner_classifier, log_sklearn, scene
from test_repair import TEST, linear_network, log_torch, make_data

import cof_mlflow as cof


def set_the_stage():
    for name, colour in {"zebra": "blue", "horse": "red"}.items():
        Path("photos", name).mkdir(parents=True)
        for index in range(40):
            image = scene(colour, index)
            image[16:, 16:] = image[:8, :8]
            Image.fromarray(image).save(f"photos/{name}/{index}.png")
    Path("corners.yaml").write_text("{segmenters: grid:2, edits: fill:blue, expect: bottom right}")
    for number, shift in ((1, 0), (2, 16)):
        estimator = corner_classifier()
        estimator.classes_ = np.array(["zebra", "horse"])
        estimator.coef_ = np.roll(estimator.coef_.reshape(24, 24, 3), (shift, shift), (0, 1)).reshape(1, -1)
        log_sklearn("animals", estimator)
        cof.explain(f"models:/animals/{number}", "photos", test="corners.yaml")
    make_data()
    cof.explain(log_torch("network", linear_network()), "held-out", **TEST)


def test_every_public_function_has_an_example_and_all_examples_run(empty_database, tmp_path):
    mlflow.set_tracking_uri(f"sqlite:///{shutil.copy(empty_database, tmp_path)}")
    set_the_stage()
    runner, report = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS), []
    for name in cof.__all__:
        public = getattr(cof, name)
        examples = doctest.DocTestFinder().find(
            public, name, globs=vars(cof) | {"cof": cof, "Path": Path, name: public}
        )
        attempted = sum(runner.run(example, out=report.append).attempted for example in examples)
        waits_for_a_person = public is cof.subject  # test_subject.py drives its page.
        assert attempted or waits_for_a_person or not inspect.isfunction(public), f"{name} has no example"
    assert not report, "".join(report)
