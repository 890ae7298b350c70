"""Tells the user early how many model calls a run needs, and how long it will take."""

import math
from collections import Counter
from collections.abc import Iterable

from cof_mlflow.config.shortcut_test import concepts_by_label, cue_kinds
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.shard import Shard
from cof_mlflow.evidence.budget import default_budget
from cof_mlflow.evidence.rule import trials_to_clear

_USUAL_CALLS_PER_CLASS = 110  # For one cue: the first trials of each experiment, and some follow-up.


def estimate(first: Shard, dataset: Dataset, explainer: Explainer) -> str:
    """Extrapolates from the first shard. The controls announce their exact numbers when they begin."""
    images = len(dataset.items)
    scale = images / len(first.images)
    calls = len(first.images) + len(first.results)
    controls = 0.0
    if explainer.test.controls:
        held = first.results.group_by(["label", "image_id"]).aggregate([])["label"].to_pylist()
        labels, looks = _distinct_in_all(held, scale), len(explainer.test.looks)
        labels = len(cue_kinds(explainer.test)) if concepts_by_label(explainer.test) else labels + looks
        classes = _distinct_in_all(first.images["original_class"].drop_null().to_pylist(), scale)
        classes = max(classes, len(dataset.classes))  # The first images of a folder are all of one class.
        classes = min(classes, explainer.classifier.class_count or classes)
        budget = explainer.test.control_calls or default_budget(
            len(first.results) * scale + looks * images, 2 * trials_to_clear(explainer.test.tolerance) * labels
        )
        controls = min(budget, labels * classes * min(_USUAL_CALLS_PER_CLASS, 3 * images))
    whole = sum(first.seconds.values())
    seconds = whole * (scale - 1) + controls * (whole - first.seconds.get("segment", 0)) / calls
    extra = f" and {controls:,.0f} for the controls" if controls else ""
    return f"About {calls * scale:,.0f} model calls{extra}; roughly {duration(seconds)} to go."


def _distinct_in_all(sample: Iterable[str], scale: float) -> float:
    """How many different values the whole data holds. Many that were seen only once mean many unseen.

    Chao's estimate is a lower bound, and Heaps' law assumes that new values never run out. This lies between them.
    """
    counts = Counter(sample)
    once, twice = (list(counts.values()).count(times) for times in (1, 2))
    by_heaps = len(counts) * scale ** (once / max(1, len(counts)))
    by_chao = min(len(counts) + once * (once - 1) / (2 * (twice + 1)), by_heaps)
    return math.sqrt(by_chao * by_heaps)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
