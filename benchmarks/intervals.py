"""By simulation: how often the intervals cover the truth, and how often the gate is wrong."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from multiprocessing import Pool
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core import schema
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.evidence.judging import judge_cues, judged_views
from cof_mlflow.evidence.outcomes import ANSWER_COLUMNS, Answers
from cof_mlflow.evidence.plan import Plan
from cof_mlflow.evidence.pool import ImagePool
from cof_mlflow.evidence.questions import Cue, CueType
from cof_mlflow.evidence.verdict import Verdicts
from cof_mlflow.gating.baseline import check_baseline
from cof_mlflow.gating.reasons import Outcome, outcome_of
from cof_mlflow.tables.cof import count_table
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.statistics import change_interval, ratio_interval

_TIPPING = 0.05
_TEST = ShortcutTest(expect="subject")


def tables(results: dict[str, object], correct: np.ndarray) -> RunTables:
    images = {
        "image_id": np.arange(len(correct)).astype(str),
        "original_class": "a",
        "true_class": "a",
        "correct": correct,
    }
    frames = []
    for columns, layout in ((results, schema.RESULTS), (images, schema.IMAGES)):
        frame = pd.DataFrame(columns)
        arrays = [
            pa.array(frame[key.name], key.type) if key.name in frame else pa.nulls(len(frame), key.type)
            for key in layout
        ]
        frames.append(schema.to_frame(pa.table(arrays, layout)))
    return RunTables(*frames)


def edits(image: np.ndarray, label: np.ndarray, flips: np.ndarray) -> dict[str, object]:
    same = {"role": "segment", "edit": "blur", "original_class": "a", "segment": np.arange(len(image))}
    return same | {"image_id": image.astype(str), "label": label.astype(str), "counterfactual": flips}


def simple_coverage(rng: np.random.Generator) -> None:
    ratio, change = [], []
    for images, rate in product((10, 30, 100, 1000), (0.01, 0.05, 0.25, 0.5, 0.95)):
        low, high = ratio_interval(rng.binomial(images, rate, 20_000), images)
        ratio.append(np.mean((low <= rate) & (rate <= high)))
    for images, (up, down) in product((20, 100, 1000), ((0.02, 0.02), (0.2, 0.04), (0.02, 0.6), (0.25, 0.25))):
        rose, fell, _ = rng.multinomial(images, (up, down, 1 - up - down), 20_000).T
        low, high = change_interval(rose, fell, images)
        change.append(np.mean((low <= up - down) & (up - down <= high)))
    print(f"Least coverage: when_present and of_images {min(ratio):.1%}; change between runs {min(change):.1%}")


def share_covered(seed: int, images: int) -> np.ndarray:
    """Up to five segments of a label in an image flip together, as five trees would."""
    rng, rates, sizes = np.random.default_rng(seed), np.array([0.05, 0.1, 0.3]), np.array([1, 5, 2])
    counts = rng.integers(1, sizes + 1, (images, 3))
    flips = rng.random((images, 3)) < rates * rng.uniform(0, 2, (images, 1))
    image, label = (index.ravel().repeat(counts.ravel()) for index in np.indices((images, 3)))
    table = count_table(tables(edits(image, label, flips[image, label]), np.ones(images, bool)))
    truth = rates * (sizes + 1) / (rates * (sizes + 1)).sum()
    return ((table["share_low"] <= truth) & (truth <= table["share_high"])).to_numpy()


def gate_fails(seed: int, labels: int, first_rate: float, rates: float) -> bool:
    """100 images, some more fragile than others. Each model draws its own flips, and each is 90% accurate."""
    rng = np.random.default_rng(seed)
    fragility = rng.uniform(0, 2, (100, 1))
    image, label = (index.ravel() for index in np.indices((100, labels)))
    runs, no_verdicts = [], Verdicts.of(schema.typed(pd.DataFrame(), schema.VERDICTS), {})
    for chances in ([rates] * labels, [first_rate] + [rates] * (labels - 1)):
        flips = rng.random((100, labels)) < fragility * chances
        results = tables(edits(image, label, flips.ravel()), rng.random(100) < 0.9)
        runs.append(SimpleNamespace(tables=results, test=ShortcutTest(controls=False), verdicts=no_verdicts))
    return outcome_of(check_baseline(*runs)) != Outcome.PASSED


def planned_views(
    seed: int, classes: np.ndarray, cue: Cue, holders: np.ndarray, shown: Callable[[Recipe], str]
) -> pd.DataFrame:
    """The views of the real plan's trials. An image's id is its number, and `shown` gives a picture's class."""
    ids = np.arange(len(classes)).astype(str)
    images = schema.typed(pd.DataFrame({"image_id": ids, "original_class": classes}), schema.IMAGES)
    pool = ImagePool(images.assign(**{"class": classes}), images[:0], seed)
    pool.add_holders(pd.DataFrame({"label": cue.label, "image_id": ids[holders], "covers_picture": False}))
    answers = Answers(pool, {(None, name): name for name in "ab"}, None)

    def make(recipes: list[Recipe], _: int) -> None:
        answers.add(dict.fromkeys(ANSWER_COLUMNS) | one._asdict() | {"edited_class": shown(one)} for one in recipes)

    return judged_views(*Plan(pool, _TEST, {}, answers, make).run([cue])[:2], _TEST)


def sway_covered(seed: int, donors: int, sway: float, *, is_all_or_nothing: bool) -> tuple[bool, bool]:
    """Whether each end of the printed interval covers a mark's sway, after the real plan has drawn the trials.

    The mark is on `donors` images of one of two classes. Its copies are unequal: each turns a share of the images that
    is drawn around `sway`, or else turns all or none. Some images are twice as fragile as others, and any picture
    tips by chance 5% of the time.
    """
    rng, size = np.random.default_rng(seed), 2 * max(100, donors)
    strengths = rng.random(size) < sway if is_all_or_nothing else rng.beta(2 * sway, 2 - 2 * sway, size)
    fragile, classes = rng.choice([-1, 1], size) / 3, np.resize(["a", "b"], size)

    def shown(recipe: Recipe) -> str:
        image = int(recipe.image_id)
        strength = float(strengths[int(recipe.donor_id or 0)]) * (recipe.role == schema.Role.TRANSPLANT)
        flips = rng.random() < strength + fragile[image] * min(strength, 1 - strength) or rng.random() < _TIPPING
        return classes[image ^ flips]

    views = planned_views(
        seed, classes, Cue("mark", CueType.REGION, is_inpainted=True), np.r_[1 : 2 * donors : 2], shown
    )
    holders = pd.DataFrame({"label": ["mark"], "images": donors, "usable": donors, "made": donors})
    row = judge_cues(views, holders, _TEST, size).labels.iloc[0]
    return row["gain_low"] <= sway * (1 - _TIPPING), sway * (1 - _TIPPING) <= row["gain_high"]


def surroundings_covered(seed: int, typical: float, misleading: float) -> tuple[bool, bool]:
    """The same for the surroundings of 200 images, each of which is a donor, is changed, and is a control's source.

    A share of the backgrounds is `typical` of its class, and another share is `misleading`. Either decides the answer
    where the subject is unclear, as half of them are. An image's own class is always taken to be the right one.
    """
    rng, size = np.random.default_rng(seed), 200
    pulls = rng.choice([1, -1, 0], size, p=[typical, misleading, 1 - typical - misleading]) * (-1) ** np.arange(size)
    is_unclear, classes = rng.random(size) < 0.5, np.resize(["a", "b"], size)

    def shown(recipe: Recipe) -> str:
        image, pull = int(recipe.image_id), pulls[int(recipe.source_id)] if recipe.source_id else 0
        return "ab"[int(pull < 0)] if pull and is_unclear[image] else classes[image]

    views = planned_views(seed, classes, Cue("subject", CueType.REGION), np.arange(size), shown)
    (row,) = views[views["class"].isna()].query("label == 'surroundings' and experiment == 'give'").itertuples()
    return row.low <= (sway := (typical - misleading) / 2), sway <= row.high


def sway_coverage(pool: Any, seeds: range) -> None:
    for donors in (1, 3, 10, 40, 200):
        covered = [
            np.mean(pool.starmap(partial(sway_covered, is_all_or_nothing=shape), product(seeds, [donors], [sway])), 0)
            for sway, shape in product((0.02, 0.1, 0.2, 0.6), (False, True))
        ]
        print(
            "Least coverage of a sway with {} donors: lower end {:.1%}, upper {:.1%}".format(
                donors, *np.min(covered, 0)
            )
        )


def surroundings_coverage(pool: Any, seeds: range) -> None:
    for shares in ((0.2, 0.2), (0.35, 0.05), (0.55, 0.25), (0.65, 0.35), (0.8, 0.1)):
        low, high = np.mean(pool.starmap(surroundings_covered, [(seed, *shares) for seed in seeds]), 0)
        print(f"Coverage of the surroundings with the shares {shares}: lower end {low:.1%}, upper {high:.1%}")


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--repeats", type=int, default=400)
    seeds = range(arguments.parse_args().repeats)
    simple_coverage(np.random.default_rng(0))
    with Pool(2) as pool:
        sway_coverage(pool, seeds)
        surroundings_coverage(pool, seeds)
        least = min(np.mean(pool.starmap(share_covered, product(seeds, [size])), axis=0).min() for size in (30, 300))
        print(f"Least coverage of share: {least:.1%}")
        for labels, candidate, baseline in (
            (1, 0.05, 0.05),
            (10, 0.05, 0.05),
            (10, 0.3, 0.3),
            (1, 0.25, 0.05),
            (10, 0.25, 0.05),
        ):
            failed = np.mean(pool.starmap(gate_fails, product(seeds, [labels], [candidate], [baseline])))
            print(f"{labels} labels at {baseline:.0%}, one of them {candidate:.0%} afterwards: fails {failed:.1%}")


if __name__ == "__main__":
    main()
