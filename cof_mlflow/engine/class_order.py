"""Checks that the class names are in the model's order. Training code often numbers them in an order of its own."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cof_mlflow._util.errors import CofError, ImageError, format_names
from cof_mlflow._util.hashing import digest
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.engine.batcher import Batcher, ImageVariants
from cof_mlflow.engine.preflight import true_class_ids
from cof_mlflow.tables.statistics import sign_test

_FIRST_IMAGES, _MORE_IMAGES = 3, 30  # Of each class, and then of each class that seems to be misplaced.
_MOST_CLASSES, _CHANCE, _TIMES_BETTER = 1_000, 1e-3, 3
_USUAL_CHANCE = 0.02  # For one of the usual orders.


def check_class_order(classifier: Classifier, dataset: Dataset) -> None:
    """Raises `CofError` with the other order, if the predictions fit that far better."""
    names, class_ids = classifier.names or [], true_class_ids(classifier, dataset)
    # scikit-learn keeps the very labels that it was trained on, and so does a model that answers with names.
    is_certain = classifier.gives_names or (classifier.model.flavour == "sklearn" and names == classifier.model.classes)
    if (
        is_certain
        or classifier.settings.check_class_order is False
        or classifier.threshold
        or not 1 < len(class_ids) <= _MOST_CLASSES
    ):
        return
    members: dict[int, list[DatasetImage]] = defaultdict(list)
    for item in sorted(dataset.items, key=lambda item: digest(item.image_id)):
        if item.true_class in class_ids:
            members[class_ids[item.true_class]].append(item)
    # A model with many classes that the data lacks gives their names to its look-alikes, and that is no fault.
    ids = list(range(len(names))) if 2 * len(members) >= len(names) else sorted(members)
    counts = _confusion(classifier, ids, ((one, members[one][:_FIRST_IMAGES]) for one in ids))
    doubtful = (one for one, row in zip(ids, counts, strict=True) if row.max() > row[ids.index(one)])
    counts += _confusion(classifier, ids, ((one, members[one][_FIRST_IMAGES:_MORE_IMAGES]) for one in doubtful))
    places = _better_places(counts) or (_places_of_a_loader(counts, names) if len(ids) == len(names) else {})
    if moves := {ids[old]: ids[new] for old, new in places.items()}:
        order = [names[old] for old in sorted(range(len(names)), key=lambda old: moves.get(old, old))]
        seen = format_names((f"'{names[old]}' as '{names[new]}'" for old, new in moves.items() if members[old]), 4)
        remedy = f"This order fits far better: {json.dumps(order, ensure_ascii=False)}. Give it as --classes."
        if all(name.isdecimal() and name not in names for name in class_ids):
            remedy = "The data gives its classes as ids, so number them as the model does, or give their names."
        raise CofError(
            f"The class names seem to be in the wrong order: the model takes most images of {seen}. {remedy} But a "
            "model with a shortcut answers so too, on images whose cue belongs to another class. If the order is "
            "right, set `classifier: {check_class_order: false}` in the test file."
        )


def usual_orders(names: list[str]) -> list[list[str]]:
    """As torchvision and Keras number folders, without regard to case, and as timm does, with 2 before 10."""

    def natural(name: str) -> list[int | str]:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name.lower()))]

    return [sorted(names), sorted(names, key=str.lower), sorted(names, key=natural)]


def _places_of_a_loader(counts: NDArray[np.int64], names: list[str]) -> dict[int, int]:
    """As `_better_places`, among the usual orders. They are so few that a few images can show one."""
    own = np.arange(len(names))
    orders = [np.array([order.index(name) for name in names]) for order in usual_orders(names)]
    best = max(orders, key=lambda places: counts[own, places].sum())
    moved = own[best != own]
    gained, lost, sizes = counts[moved, best[moved]], counts[moved, moved].sum(), counts[moved].sum(axis=1)
    is_clear = (2 * gained >= sizes).all() and sizes.all() and gained.sum() >= _TIMES_BETTER * lost
    is_clear = is_clear and sign_test(gained.sum(), lost) <= _USUAL_CHANCE
    return {int(one): int(best[one]) for one in moved} if is_clear and len(set(names)) == len(names) else {}


def _confusion(
    classifier: Classifier, ids: list[int], samples: Iterable[tuple[int, list[DatasetImage]]]
) -> NDArray[np.int64]:
    """How many images of each class get each class. Both go by their places in `ids`."""
    places, counts, pending = {one: place for place, one in enumerate(ids)}, np.zeros((len(ids),) * 2, np.int64), []
    with closing(Batcher(classifier)) as batcher:
        for class_id, items in samples:
            for item in items:
                with suppress(ImageError):  # The run reports such images.
                    pending.append((class_id, ImageVariants(item.load(), item.image_id, batcher).original))
        for class_id, answer in pending:
            if (given := answer.result().class_id) in places:
                counts[places[class_id], places[given]] += 1
    return counts


def _better_places(counts: NDArray[np.int64]) -> dict[int, int]:
    """The classes that clearly belong elsewhere, each with its place. A cycle of them moves as one."""
    own, best = linear_sum_assignment(counts + np.eye(len(counts)) / 2, maximize=True)
    cycles = connected_components(coo_array((np.ones(len(own)), (own, best))), directed=False)[1]
    moves: dict[int, int] = {}
    for members in (own[cycles == cycle] for cycle in set(cycles[own != best])):
        gained, lost, sizes = counts[members, best[members]], counts[members, members], counts[members].sum(axis=1)
        # A model that gives one class to all images gains on one class only, and loses on another.
        if (gained >= _TIMES_BETTER * lost).all() and (2 * gained >= sizes).all():
            # Classes that are only mistaken for absent ones, which may be their look-alikes, show no order.
            trade_places = ((sizes > 0) & (counts[best[members]].sum(axis=1) > 0)).any()
            if trade_places and sign_test(gained.sum(), lost.sum()) <= _CHANCE:
                moves |= dict(zip(members.tolist(), best[members].tolist(), strict=True))
    return moves
