"""Edits of several segments at once: all of one label, or a small set that flips the class."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from cachetools import LRUCache, cachedmethod

from cof_mlflow.core.errors import EditError
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.core.region import Patch, combined
from cof_mlflow.core.segment import Segment
from cof_mlflow.edits.editor import Editor
from cof_mlflow.scap.attempt import Attempt, placed
from cof_mlflow.scap.batcher import Canvas
from cof_mlflow.scap.best_first import Members, Outcome, smallest_set

_MOST_KEPT_BYTES = 256 << 20


def set_name(parts: Sequence[str]) -> str:
    """Distinct names as one text. Different sets never share one."""
    return " + ".join(repr(part) if "+" in part or part[0] in "'\"" else part for part in sorted(set(parts)))


class SetSearch:
    """One image's further searches. A set lays its members' single edits over each other, in the segments' order.

    Members are places in `singles`, so each is one segment under one edit.
    """

    def __init__(
        self, canvas: Canvas, editor: Editor, segments: Mapping[int, Segment], singles: Sequence[Attempt], budget: int
    ) -> None:
        self._canvas, self._editor, self._segments, self._budget = canvas, editor, segments, budget
        self._singles = [attempt for attempt in singles if attempt.ticket]
        self._tried: dict[Members, Attempt] = {}
        self._patches: LRUCache[int, Patch] = LRUCache(_MOST_KEPT_BYTES, lambda patch: patch.pixels.nbytes)

    @property
    def calls(self) -> int:
        return len(self._tried)

    def labels(self) -> list[Attempt]:
        """Each edit on all of a label's segments, for the labels that have several."""
        groups = defaultdict(list)
        for member, single in enumerate(self._singles):
            groups[single.columns["label"], single.columns["edit"]].append(member)
        several = [frozenset(members) for members in groups.values() if len(members) > 1]
        return [self._as(self._attempt(members), "set", "labels") for members in several[: self._budget]]

    def sets(self, target: Prediction | None) -> list[Attempt]:
        """Every step, and the set that was found."""
        original = self._canvas.original.result()
        if target and original.is_class(target.class_id, target.name):
            return []

        def outcome(attempt: Attempt) -> Outcome:
            return _outcome(attempt.ticket.result(), original, target) if attempt.ticket else Outcome(False, np.inf)

        def evaluate(sets: Sequence[Members]) -> list[Outcome]:
            return list(map(outcome, [self._attempt(members) for members in sets]))  # All submitted, then awaited.

        alone = [outcome(single) for single in self._singles]
        # An edit that shares the original's ticket is one that the model cannot see.
        visible = [member for member, single in enumerate(self._singles) if single.ticket is not self._canvas.original]
        ranked = sorted(visible, key=lambda member: (not alone[member].reached, alone[member].distance))
        earlier, found = set(self._tried), None
        for plan in self._plans(ranked):
            known = {frozenset([member]): alone[member] for member in sorted(plan)}
            tried = {members: outcome(attempt) for members, attempt in self._tried.items()}
            known |= {members: result for members, result in tried.items() if result.reached or members <= plan}
            if found := smallest_set(known, evaluate, self._budget - self.calls):
                break
        steps = [attempt for members, attempt in self._tried.items() if members not in earlier and members != found]
        rows = [self._as(attempt, "set_step", "sets") for attempt in steps]
        return [*rows, self._as(self._attempt(found), "set", "sets")] if found else rows

    def _plans(self, ranked: list[int]) -> list[Members]:
        """An edit for each segment: first the one that did the most on its own, and then each edit in turn."""
        plans = []
        for name in [None, *dict.fromkeys(single.columns["edit"] for single in self._singles)]:
            chosen: dict[int, int] = {}
            for member in sorted(ranked, key=lambda member: self._singles[member].columns["edit"] != name):
                chosen.setdefault(self._singles[member].columns["segment"], member)
            plans.append(frozenset(chosen.values()))
        return list(dict.fromkeys(plans))

    def _attempt(self, members: Members) -> Attempt:
        if members in self._tried:
            return self._tried[members]
        singles = [self._singles[member] for member in sorted(members)]
        columns = {f"{key}s": [single.columns[key] for single in singles] for key in ("segment", "label", "edit")}
        named = columns | {"segment": None, "label": set_name(columns["labels"]), "edit": set_name(columns["edits"])}
        if len(singles) == 1:
            return Attempt(singles[0].columns | named, singles[0].ticket)
        try:
            with self._canvas.clock("edit"):
                regions = (self._segments[number]._region for number in columns["segments"])
                parts = list(zip(regions, map(self._patch, sorted(members)), strict=True))
                region, patch = combined(self._canvas.image, parts)
        except EditError as error:
            self._tried[members] = Attempt(named | {"error": str(error)}, None)
        else:
            change = {"pixel_change": region.change(self._canvas.image, patch)}
            self._tried[members] = Attempt(named | placed(region) | change, self._canvas.submit(patch))
        return self._tried[members]

    @cachedmethod(lambda self: self._patches)
    def _patch(self, member: int) -> Patch:
        name, number = (self._singles[member].columns[key] for key in ("edit", "segment"))
        return self._editor.patch(name, self._canvas.image, self._segments[number], self._canvas.image_id, number)

    @staticmethod
    def _as(attempt: Attempt, role: str, search: str) -> Attempt:
        return Attempt(attempt.columns | {"role": role, "search": search}, attempt.ticket)


def _outcome(edited: Prediction, original: Prediction, target: Prediction | None) -> Outcome:
    """The distance is a log ratio of probabilities, which still moves where they have saturated."""
    goal = target or original
    reached = edited.is_class(goal.class_id, goal.name) == (target is not None)
    if edited.scores is None or goal.class_id is None:
        return Outcome(reached, 0)
    logs = np.log(edited.scores.clip(1e-300))
    lead = float(logs[goal.class_id] - np.delete(logs, goal.class_id).max())
    return Outcome(reached, round(-lead if target else lead, 3))  # Rounded, so that a batch's noise seldom reorders.
