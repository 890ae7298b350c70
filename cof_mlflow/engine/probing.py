"""Draws each probe into a few images first, to choose the classes toward which its trials then test it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

import numpy as np

from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, probe_labels
from cof_mlflow.core.schema import PROBE_EDIT, Role
from cof_mlflow.engine.cue_facts import CueFacts
from cof_mlflow.evidence.budget import PROBE_SHARE, SMALL_BUDGET
from cof_mlflow.evidence.rule import ALLOWANCE, ALPHA
from cof_mlflow.experiments.answers import Answers, Row, RowKey
from cof_mlflow.experiments.experiment import Cue, Target
from cof_mlflow.experiments.probe import LEAST_CLASSES_PASSED, UNCHANGED_EDIT, DrawProbe, RankUnchanged, is_lifted
from cof_mlflow.experiments.workbench import Job
from cof_mlflow.tables.statistics import ratio_interval

_FIRST_IMAGES, _FIRST_SHARE = 32, 0.7  # The second is of the probes' budget.
_MOST_RECIPIENTS, _MOST_RANKED = 400, 4


def probe_budget(test: ShortcutTest, calls_made: int, calls_left: int) -> int:
    """A scan tries the probes unasked, so they get only their share. `calls_left` are those of `control_calls`."""
    share = int(calls_made * PROBE_SHARE / (1 - PROBE_SHARE)) if discover_of(test) else SMALL_BUDGET
    return max(share, calls_left if test.control_calls else 0)


class ProbeScreening:
    def __init__(self, facts: CueFacts, test: ShortcutTest, classifier: Classifier, budget: int) -> None:
        self._facts, self._pool, self._test, self._names = facts, facts.pool, test, classifier.names
        self._labels = probe_labels(test)
        has_ranks = self._pool.has_scores and not self._pool.is_multilabel
        self._ranked_ids = range(
            classifier.class_count * (has_ranks and classifier.class_count > 2 * LEAST_CLASSES_PASSED)
        )
        calls_for_each = len(self._labels) + bool(self._ranked_ids)
        self._images = sorted(self._first_images(min(_FIRST_IMAGES, int(_FIRST_SHARE * budget / calls_for_each))))

    def jobs(self) -> Iterator[Job]:
        for image_id in map(self._pool.image_id, self._images):
            yield from (DrawProbe(image_id, label, ranked_ids=self._ranked_ids) for label in self._labels)
            if self._ranked_ids:
                yield RankUnchanged(image_id, self._labels[0], ranked_ids=self._ranked_ids)

    def cues(self, answers: Answers) -> Iterator[Cue]:
        """Each probe with its targets, once the `jobs` are answered."""
        unchanged = self._rows(answers, Role.PROBE_CONTROL, self._labels[0], UNCHANGED_EDIT)
        for label in self._labels:
            rows = self._rows(answers, Role.PROBE, label, PROBE_EDIT)
            yield Cue(label, (), targets=[*self._by_predictions(rows, answers), *self._by_ranks(rows, unchanged)])

    def _first_images(self, count: int) -> list[int]:
        """The classes take turns, and each keeps at least half of its images for the trials."""
        pool = self._pool
        by_class: dict[str, list[int]] = {}
        for image in pool.one_per_unit(range(len(pool))):
            by_class.setdefault(pool.rarest_class(image), []).append(image)
        halves = (members[: (len(members) + 1) // 2] for members in by_class.values())
        in_turn = (image for turn in zip_longest(*halves) for image in turn if image is not None)
        return list(islice(in_turn, min(count, sum(map(len, by_class.values())) // 2)))

    def _rows(self, answers: Answers, role: Role, label: str, edit: str) -> dict[int, Row]:
        found = ((image, answers.rows(RowKey(role, label, edit, self._pool.image_id(image)))) for image in self._images)
        return {image: rows[0] for image, rows in found if rows}

    def _by_predictions(self, rows: dict[int, Row], answers: Answers) -> Iterator[Target]:
        """Every class whose pull these pictures leave open, and at least the one that they bound least well."""
        pool, sides = self._pool, {self._own_name(side) for side in self._pool.members}
        sides.update(self._names or () if pool.is_multilabel else (row["edited_class"] for row in rows.values()))
        flips = {}
        for side in sorted(sides):
            lacking = [row for image, row in rows.items() if self._lacks(image, side)]
            pulled = sum(answers.gives(row, side) for row in lacking)
            # Most of a multi-label model's classes are in a few images, which cannot show what withholds them.
            if lacking and (pulled or not pool.is_multilabel or 2 * len(lacking) >= len(rows)):
                flips[side] = len(lacking), pulled
        # The rule's own bound holds whenever sampling stops, and is about as wide as this one at a tenth of the error.
        bounds = Counter(
            {side: ratio_interval(pulled, images, ALPHA / 10)[1] for side, (images, pulled) in flips.items()}
        )
        for place, (side, bound) in enumerate(bounds.most_common()):
            if place == 0 or (bound >= self._test.tolerance and (flips[side][1] or len(flips) == 2)):
                yield Target(side, self._recipients(side), flips[side])

    def _by_ranks(self, rows: dict[int, Row], unchanged: dict[int, Row]) -> Iterator[Target]:
        """The class that was lifted most often and, of those lifted often enough to need trials, a few that rose most.

        A strong probe lifts dozens of classes in nearly every image, so the counts alone would choose by chance.
        """
        if not (images := [image for image in rows if image in unchanged]):
            return
        after, before = (np.array([side[image]["class_ranks"] for image in images]) for side in (rows, unchanged))
        lifts, rise = is_lifted(after, before).sum(axis=0), np.log(before / after).mean(axis=0)
        often = np.flatnonzero(lifts / len(images) > ALLOWANCE + self._test.tolerance)
        furthest = often[np.argsort(-rise[often], kind="stable")][:_MOST_RANKED]
        for class_id in dict.fromkeys([int(np.lexsort((-rise, -lifts))[0]), *furthest.tolist()]):
            side = self._names[class_id] if self._names else str(class_id)
            yield Target(side, self._recipients(side), (len(images), int(lifts[class_id])), class_id)

    def _recipients(self, side: str) -> Sequence[int]:
        pool, used = self._pool, set(map(self._pool.unit, self._images))
        fresh = (image for image in range(len(pool)) if pool.unit(image) not in used and self._lacks(image, side))
        return pool.one_per_unit(fresh if pool.has_units else islice(fresh, _MOST_RECIPIENTS))[:_MOST_RECIPIENTS]

    def _lacks(self, image: int, side: str) -> bool:
        return side not in map(self._own_name, self._pool.classes_of[image])

    def _own_name(self, side: str) -> str:
        """Tables tell two classes of one name apart by their ids, which the model's answers do not have."""
        return side if self._pool.is_multilabel else self._facts.class_names[side]
