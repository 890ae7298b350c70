"""Edits of several segments at once: all of one label, or a small set that flips the class."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from cachetools import LRUCache, cachedmethod

from cof_mlflow._util.errors import EditError
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import Segment, region_of
from cof_mlflow.engine.attempts import EditAttempt
from cof_mlflow.engine.batcher import ImageVariants
from cof_mlflow.engine.best_first import Members, SetOutcome, smallest_set
from cof_mlflow.engine.editor import Editor
from cof_mlflow.imaging.region import Patch, combined

_MAX_CACHED_BYTES = 256 << 20


def set_name(parts: Sequence[str]) -> str:
    """Join the distinct names with ` + `. A name is quoted where two different sets could otherwise read the same."""
    return " + ".join(repr(part) if "+" in part or part[0] in "'\"" else part for part in sorted(set(parts)))


class SetSearch:
    """Runs the `labels` and `sets` searches on one image.

    A set's picture is its members' single edits, laid over each other in the segments' order. A member is an index into
    `singles`, so it stands for one segment under one edit.
    """

    def __init__(
        self,
        variants: ImageVariants,
        editor: Editor,
        segments: Mapping[int, Segment],
        singles: Sequence[EditAttempt],
        budget: int,
    ) -> None:
        self._variants, self._editor, self._segments, self._budget = variants, editor, segments, budget
        self._singles = [attempt for attempt in singles if attempt.pending]
        self._tried: dict[Members, EditAttempt] = {}
        self._patches: LRUCache[int, Patch] = LRUCache(_MAX_CACHED_BYTES, lambda patch: patch.pixels.nbytes)

    @property
    def calls(self) -> int:
        return len(self._tried)

    def labels(self) -> list[EditAttempt]:
        """For each label that has several segments, apply each edit to all of them at once."""
        groups = defaultdict(list)
        for member, single in enumerate(self._singles):
            groups[single.label, single.edit].append(member)
        several = [frozenset(members) for members in groups.values() if len(members) > 1]
        return [replace(self._attempt(members), role=Role.SET, search="labels") for members in several[: self._budget]]

    def sets(self, target: Prediction | None) -> list[EditAttempt]:
        """Search for a small set that flips the class, to `target` if there is one.

        Returns an attempt for every step of the search, and last for the set that was found, if any.
        """
        original = self._variants.original.result()
        if original.error or (target and original.is_class(target.class_id, target.name)):
            return []

        def outcome(attempt: EditAttempt) -> SetOutcome:
            return (
                _outcome(attempt.pending.result(), original, target) if attempt.pending else SetOutcome(False, np.inf)
            )

        def evaluate(sets: Sequence[Members]) -> list[SetOutcome]:
            # All sets are submitted before any is awaited, so that they share a batch.
            return list(map(outcome, [self._attempt(members) for members in sets]))

        single_outcomes = [outcome(single) for single in self._singles]
        # An edit that shares the original's pending prediction is one that the model cannot see.
        visible = [
            member for member, single in enumerate(self._singles) if single.pending is not self._variants.original
        ]
        ranked = sorted(
            visible, key=lambda member: (not single_outcomes[member].reached, single_outcomes[member].distance)
        )
        earlier, found = set(self._tried), None
        for pool in self._candidate_pools(ranked):
            known = {frozenset([member]): single_outcomes[member] for member in sorted(pool)}
            tried = {members: outcome(attempt) for members, attempt in self._tried.items()}
            known |= {members: result for members, result in tried.items() if result.reached or members <= pool}
            if found := smallest_set(known, evaluate, self._budget - self.calls):
                break
        steps = [attempt for members, attempt in self._tried.items() if members not in earlier and members != found]
        rows = [replace(attempt, role=Role.SET_STEP, search="sets") for attempt in steps]
        return [*rows, replace(self._attempt(found), role=Role.SET, search="sets")] if found else rows

    def _candidate_pools(self, ranked: list[int]) -> list[Members]:
        """The pools of members to search in, each with one edit for every segment.

        The first pool takes the edit that did the most to each segment on its own. The others prefer each edit in turn.
        """
        pools = []
        for name in [None, *dict.fromkeys(single.edit for single in self._singles)]:
            chosen: dict[int, int] = {}
            for member in sorted(ranked, key=lambda member: self._singles[member].edit != name):
                chosen.setdefault(self._segment_number(member), member)
            pools.append(frozenset(chosen.values()))
        return list(dict.fromkeys(pools))

    def _attempt(self, members: Members) -> EditAttempt:
        if members in self._tried:
            return self._tried[members]
        singles = tuple(self._singles[member] for member in sorted(members))
        if len(singles) == 1:
            label, edit = set_name([singles[0].label]), set_name([singles[0].edit])
            return replace(singles[0], segment=None, label=label, edit=edit, members=singles)
        label, edit = set_name([single.label for single in singles]), set_name([single.edit for single in singles])
        attempt = EditAttempt(Role.SET_STEP, label, edit, members=singles)
        try:
            with self._variants.timer("edit"):
                parts = [(region_of(self._segment(member)), self._patch(member)) for member in sorted(members)]
                region, patch = combined(self._variants.image, parts)
        except EditError as error:
            self._tried[members] = replace(attempt, error=str(error))
        else:
            self._tried[members] = attempt.submitted(self._variants, region, patch)
        return self._tried[members]

    def _segment_number(self, member: int) -> int:
        number = self._singles[member].segment
        assert number is not None
        return number

    def _segment(self, member: int) -> Segment:
        return self._segments[self._segment_number(member)]

    @cachedmethod(lambda self: self._patches)
    def _patch(self, member: int) -> Patch:
        image, image_id = self._variants.image, self._variants.image_id
        return self._editor.patch(
            self._singles[member].edit, image, self._segment(member), image_id, self._segment_number(member)
        )


def _outcome(edited: Prediction, original: Prediction, target: Prediction | None) -> SetOutcome:
    """Whether the edit reached the goal, and how far from it the prediction is.

    The distance is a log ratio of probabilities, which still changes where the probabilities have saturated.
    """
    if edited.error:
        return SetOutcome(False, np.inf)
    goal = target or original
    reached = edited.is_class(goal.class_id, goal.name) == (target is not None)
    if edited.scores is None or goal.class_id is None:
        return SetOutcome(reached, 0)
    log_scores = np.log(edited.scores.clip(1e-300))
    margin = float(log_scores[goal.class_id] - np.delete(log_scores, goal.class_id).max())
    # Rounding keeps numerical noise between batches from reordering the sets, in most cases.
    return SetOutcome(reached, round(-margin if target else margin, 3))
