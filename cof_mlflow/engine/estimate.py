"""Tells the user early how many model calls a run needs, and how long it will take."""

import math
from collections import Counter
from collections.abc import Iterable

from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.rounds import trial_budget
from cof_mlflow.engine.shard import Shard
from cof_mlflow.evidence.plan import first_sample_size
from cof_mlflow.evidence.pool import MOST_IMAGES

# Usually, the pictures for each region in the first sample, and for the surroundings of each image.
_PICTURES_PER_TRIAL, _PICTURES_PER_IMAGE = 4, 4


def estimate(first: Shard, dataset: Dataset, explainer: Explainer) -> str:
    """Extrapolates from the first shard. The controls announce their exact numbers when they begin."""
    images = len(dataset.items)
    scale = images / len(first.images)
    calls = len(first.images) + len(first.results)
    controls = 0.0
    if explainer.test.controls:
        held = first.results.group_by(["label", "image_id"]).aggregate([])["label"].to_pylist()
        labels, test = _distinct_in_all(held, scale), explainer.test
        first_trials = min(first_sample_size(len(dataset.classes)), images)
        controls = _PICTURES_PER_TRIAL * (labels + len(test.looks) + len(test.probes) / 2) * first_trials
        controls += _PICTURES_PER_IMAGE * min(images, MOST_IMAGES)
        controls = min(controls, trial_budget(test, labels, calls * scale))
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
