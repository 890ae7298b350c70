"""Decides which questions get more trials, so that model calls go where the answer is open.

Nothing here can make a bound wrong, because the intervals hold whenever sampling stops. Each `table` is what
`answer_questions` returns, with each question's `stage`, whether it `has_more` trials, and whether it is `expected`.
"""

from enum import IntEnum

import numpy as np
import pandas as pd

from cof_mlflow.evidence.rule import ENOUGH_COPIES, Answer, trials_to_clear

CALLS_PER_EDIT = 1.7  # The default budget, which keeps a run under three times the calls of its edits.
SMALL_BUDGET = 5_000  # Any run may spend this much, if that is enough to try every cue.
_LARGEST_BUDGET = 100_000
PROBE_SHARE = 0.15  # Of all of a scan's model calls.
_GROWTH, _LEAST_STEP = 1.35, 3  # Of a question's trials, from one round to the next.
_MOST_TRIALS_PER_COPY = 4


class Stage(IntEnum):
    """When an experiment's turn comes."""

    FIRST = 0  # These find most shortcuts. Where one succeeds, the others are not needed.
    SECOND = 1
    APART = 2  # These repeat the first ones on pictures from which the findings were taken out.
    LAST = 3  # These are set up from what the others found.
    PROBES = 4  # These get a share of all the calls that were made before them.


def default_budget(edit_calls: float, calls_to_screen: float) -> int:
    """The most model calls that the controls may make, unless the test sets `control_calls`."""
    budget = min(CALLS_PER_EDIT * edit_calls, _LARGEST_BUDGET)
    return int(max(budget, SMALL_BUDGET) if calls_to_screen <= SMALL_BUDGET else budget)


def wanted_trials(table: pd.DataFrame, tolerance: float) -> pd.Series:
    """The number of trials that each open question should have after the next round, the most urgent first."""
    seen = table["sway"].fillna(table["flipped"] / table["edited"]) - table["allowance"]
    is_promising, is_settled = seen > tolerance / 2, _is_settled(table)
    is_first, is_new = table["stage"] == Stage.FIRST, table["trials"] < table["least_trials"]
    is_open = _is_undecided(table, is_promising) & ~is_settled & table["has_more"]
    # A cue's second experiments wait while one of its first may still find it.
    may_find = is_open & is_first & (is_promising | (table["answer"] == Answer.UNTESTED))
    must_wait = (table["stage"] == Stage.SECOND) & may_find.groupby(table["label"]).transform("any")
    # A finding's first experiment goes on a little, so that its interval is worth printing.
    is_leading = is_settled & is_first & is_promising & (table["allowance"] == 0) & (table["trials"] < ENOUGH_COPIES)
    # A CoF table shows the moved mask beside each of the test's edits, whatever the verdict.
    is_tabled = is_new & table["edited"].notna() & table["can_convict"] & table["is_whole_cue"] & ~table["is_guess"]

    grown = np.maximum(np.ceil(_GROWTH * table["trials"]), table["trials"] + _LEAST_STEP)
    urgency = np.select([is_promising & ~is_settled, is_new], [0, 1], 2)
    wanted = table.assign(total=grown.mask(is_new, table["least_trials"]), urgency=urgency)
    wanted = wanted[((is_open & ~must_wait) | is_leading | is_tabled) & table["has_more"]]
    return wanted.sort_values("urgency", kind="stable")["total"].astype(int)


def spare_trials(table: pd.DataFrame, tolerance: float) -> pd.Series:
    """What is left of the budget goes to the small classes, which have had as little as one trial each."""
    total = table["images"].clip(upper=trials_to_clear(tolerance))
    is_thin = (table["answer"] == Answer.RARE) & table["trials"].between(1, total - 1)
    return total[is_thin & table["has_more"] & ~_is_settled(table)].astype(int)


def _is_undecided(table: pd.DataFrame, is_promising: pd.Series) -> pd.Series:
    """Whether more trials could change the answer."""
    answer, is_rare = table["answer"], table["is_rare"]
    is_spent = is_rare & (table["trials"] >= (_MOST_TRIALS_PER_COPY * table["images"]).clip(ENOUGH_COPIES))
    has_copies_to_clear = table["is_whole_cue"] & (table["images"] >= table["least_trials"])
    could_clear = ~is_rare | (has_copies_to_clear & (table["copies"] < table["images"]))
    could_change = (is_promising & ~is_spent) | (answer.isin([Answer.SUSPECTED, Answer.RARE]) & could_clear)
    return (answer == Answer.UNTESTED) | (could_change & ~table["is_shown"])


def _is_settled(table: pd.DataFrame) -> pd.Series:
    """Whether another question has made this one needless."""
    by_class, by_cue = [table["label"], table["class"].fillna(""), table["turns_class_off"]], table["label"]
    is_found, is_expected = table["answer"] == Answer.FINDING, table["expected"]
    in_its_class = table["is_shown"].groupby(by_class).transform("any")
    in_some_class = table["class"].isna() & is_found.groupby(by_cue).transform("any")
    as_expected = is_expected & (is_found & is_expected).groupby(by_cue).transform("any")
    return in_its_class | in_some_class | as_expected
