"""A best-first search for a small set that reaches a goal, as in SEDC-T (Vermeire and others).

It works on sets of integers, and knows nothing about images.
"""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

Members: TypeAlias = frozenset[int]
# A set's children are the sets with one more member. Trying all at once would spend a small budget on the first level.
_CHILDREN_PER_STEP = 4


class SetOutcome(NamedTuple):
    reached: bool
    distance: float  # The distance from the goal. It is always 0 for a model that gives no scores.


class _BudgetSpent(Exception):
    pass


def smallest_set(
    known: dict[Members, SetOutcome], evaluate: Callable[[Sequence[Members]], Sequence[SetOutcome]], budget: int
) -> Members | None:
    """A set that reaches the goal and needs all its members, or None if `budget` evaluations do not find one.

    `known` holds the outcome of every candidate member on its own, and of any sets that were tried already.
    """
    known, limit = dict(known), len(known) + budget

    def try_sets(sets: list[Members]) -> None:
        new = [members for members in sets if members not in known]
        affordable = new[: limit - len(known)]
        known.update(zip(affordable, evaluate(affordable), strict=True))
        if len(affordable) < len(new):
            raise _BudgetSpent

    singles = sorted((outcome.distance, min(members)) for members, outcome in known.items() if len(members) == 1)
    ranked_members = [member for _, member in singles]
    try:
        found = _grow(known, ranked_members, try_sets)
        return found and _prune(found, known, ranked_members, try_sets)
    except _BudgetSpent:
        return None


def _grow(
    known: dict[Members, SetOutcome], ranked_members: list[int], try_sets: Callable[[list[Members]], None]
) -> Members | None:
    """Add members to the most promising set until some set reaches the goal. Returns None if none does."""

    def priority(members: Members) -> tuple[float, int, list[int]]:
        # Of two sets at the same distance, the larger goes first: that reaches a flip soonest, and pruning shrinks it
        # again.
        return known[members].distance, -len(members), sorted(members)

    children_per_step = _CHILDREN_PER_STEP if any(outcome.distance for outcome in known.values()) else 1
    frontier: list[tuple[float, int, list[int]]] = []
    latest = list(known)
    while not (reached := [members for members in latest if known[members].reached]):
        for members in latest:
            heapq.heappush(frontier, priority(members))
        latest = []
        while not latest:  # A set stays in the frontier until all its children are tried.
            if not frontier:
                return None
            parent = frozenset(frontier[0][2])
            latest = [child for member in ranked_members if (child := parent | {member}) not in known][
                :children_per_step
            ]
            if not latest:
                heapq.heappop(frontier)
        try_sets(latest)
    return min(reached, key=lambda members: (len(members), priority(members)))


def _prune(
    found: Members,
    known: dict[Members, SetOutcome],
    ranked_members: list[int],
    try_sets: Callable[[list[Members]], None],
) -> Members:
    """Remove the members that the set does not need to reach the goal.

    Passes repeat until one removes nothing, because a removal can make an earlier member unnecessary.
    """
    size, rank = None, {member: index for index, member in enumerate(ranked_members)}
    while size != len(found):
        size = len(found)
        for member in sorted(found, key=lambda member: -rank.get(member, 0)):
            if smaller := found - {member}:
                try_sets([smaller])
                if known[smaller].reached:
                    found = smaller
    return found
