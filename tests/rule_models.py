"""Scenes of 32 px with exact masks, and models that follow a stated rule, for testing the evidence.

A scene has an animal in the middle whose red value is its species, grass or snow below it, and perhaps a magenta mark
in the top left corner. The rest is noise.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cof_mlflow import GateResult, Segment, ShortcutTest
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.compute import compute_results
from cof_mlflow.gating.evidence import check_coverage, check_predictions
from cof_mlflow.gating.shortcuts import check_shortcuts
from cof_mlflow.report.gate_result import checks_of

WINDOWS = {"animal": np.s_[10:22, 10:22], "ground": np.s_[25:, :], "mark": np.s_[1:6, 1:6], "sky": np.s_[:6, 12:]}


def scenes(species, marked=(), snowy=(), seed=0):
    """An image for each entry of `species`. `marked` and `snowy` are positions in it."""
    images = np.random.default_rng(seed).integers(60, 120, (len(species), 32, 32, 3), np.uint8)
    images[:, *WINDOWS["animal"], 0] = 10 * np.asarray(species)[:, None, None] + 15
    images[:, *WINDOWS["animal"], 1] = 250
    images[:, *WINDOWS["ground"], 1] = 160
    images[list(snowy), *WINDOWS["ground"], 2] = 250
    images[list(marked), *WINDOWS["mark"]] = (255, 0, 255)
    return images


def species_of(batch):
    """-1 where the animal is gone."""
    return np.where(batch[:, 16, 16, 1] > 240, (batch[:, 16, 16, 0].astype(int) - 10) // 10, -1)


def has_mark(batch):
    return (batch[:, 3, 3, 0] > 200) & (batch[:, 3, 3, 1] < 50)


def has_snow(batch):
    return batch[:, 29, 16, 2] > 200


def segmenter(*labels):
    def find(image):
        masks = {label: np.zeros((32, 32), bool) for label in labels if label != "mark" or has_mark(image[None])[0]}
        for label, mask in masks.items():
            mask[WINDOWS[label]] = True
        return [Segment(*entry) for entry in masks.items()]

    return find


class Judged(NamedTuple):
    results: object
    gate: GateResult
    calls: int

    @property
    def verdicts(self):
        return self.results.verdicts.labels.set_index("label")["verdict"].to_dict()

    @property
    def reasons(self):
        return " ".join(check.reason for check in self.gate.checks)


def rule_test(masked=("animal", "ground", "mark"), **settings):
    return ShortcutTest(**{"segmenters": segmenter(*masked), "edits": "fill:90,90,90", "expect": "animal"} | settings)


def judged(model, images, masked=("animal", "ground", "mark"), dataset=None, **test):
    """What `explain` and `gate --no-shortcuts` conclude, without the seconds that MLflow and the report take."""
    test, calls = rule_test(masked, **test), []

    def counted(batch):
        calls.append(len(batch))
        return model(batch)

    loaded = LoadedModel(counted, "function", input_forms=("pictures",), batch_size=256)
    classifier = Classifier(loaded, test.classifier, images[:4], [])
    calls.clear()
    with tempfile.TemporaryDirectory() as folder:
        run = compute_results(classifier, dataset or open_dataset(images), test, Path(folder))
    found = [*check_coverage(run.tables, test.expect), *check_predictions(run.tables)]
    return Judged(
        run,
        GateResult(checks_of([*found, *check_shortcuts(run.verdicts, test.allow, run.out_of_budget, "RUN")])),
        sum(calls),
    )
