"""What the verdict benchmarks share: `cof explain` and `cof gate --no-shortcuts` without MLflow, and the summary."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch

from cof_mlflow import GateResult, Segment, ShortcutTest
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.datasets import open_dataset
from cof_mlflow.execution.compute import RunResults, compute_results
from cof_mlflow.gating.evidence import check_coverage, check_predictions
from cof_mlflow.gating.shortcuts import check_shortcuts
from cof_mlflow.report.gate_result import checks_of
from cof_mlflow.verdicts.verdict import Verdict

Predict = Callable[[np.ndarray], np.ndarray]
Masks = dict[str, np.ndarray]
LEARNED, IGNORED = 0.2, 0.05  # The share of predictions that adding or removing the cue changes.


def use_one_quiet_thread() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    logging.getLogger("cof_mlflow").setLevel(logging.ERROR)


def explain_and_gate(
    predict: Predict, images: np.ndarray, masks: list[Masks], **test: object
) -> tuple[RunResults, dict]:
    """Returns the results, and the row that describes them in the benchmark's table."""

    def segmenter(image: np.ndarray, context: object) -> list[Segment]:
        return [Segment(*entry) for entry in masks[int(context.image_id)].items()]

    shortcut_test = ShortcutTest(segmenters=segmenter, **test)
    model = LoadedModel(predict, "function", input_forms=("pictures",), batch_size=32)
    classifier = Classifier(model, shortcut_test.classifier, images[:4], [])
    with tempfile.TemporaryDirectory() as folder:
        run = compute_results(classifier, open_dataset(images), shortcut_test, Path(folder))
    found = [*check_coverage(run.tables, shortcut_test.expect), *check_predictions(run.tables)]
    gate = GateResult(checks_of([*found, *check_shortcuts(run.verdicts, run.out_of_budget, "RUN")]))
    concerns = run.verdicts.labels[run.verdicts.labels["verdict"].isin([Verdict.SHORTCUT, Verdict.SUSPECTED])]
    return run, {
        "outcome": gate.outcome,
        "shortcuts": run.verdicts.named(Verdict.SHORTCUT),
        "control_rows": int((run.tables.results["role"] != "segment").sum()),
        "evidence": [
            f"{row.label} {row.verdict} {row.evidence} {row.effect:.2f}/{row.control:.2f} scores {row.score_gain:.2f}"
            for row in concerns.itertuples()
        ],
        "reasons": "" if gate or len(concerns) else " ".join(check.reason for check in gate.checks),
    }


def summarise(rows: pd.DataFrame) -> None:
    """`rows` need the `scenario`, the `role` (biased or twin), the measured `reliance`, and `named`."""
    groups = {
        "Learned the shortcut": rows[rows["reliance"] >= LEARNED],
        "Twins that ignore the cue": rows[(rows["role"] == "twin") & (rows["reliance"] < IGNORED)],
        "All twins": rows[rows["role"] == "twin"],
    }
    for title, group in groups.items():
        table = pd.crosstab(group["scenario"], group["outcome"], margins=True)
        print(f"\n{title}: {len(group)} of {len(rows)} models; the cue is named a shortcut in {group['named'].sum()}")
        print(table.to_string())
    print(f"\nThe controls made a median of {rows['control_rows'].median():.0f} pictures.")
