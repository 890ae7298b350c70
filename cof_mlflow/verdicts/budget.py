"""Decides which questions get more trials, so that model calls go where the answer is open.

Nothing here can make a bound wrong, because the intervals hold whenever sampling stops.
"""

from enum import IntEnum

import numpy as np
import pandas as pd

from cof_mlflow.verdicts.rule import ENOUGH_COPIES, Answer

CALLS_PER_EDIT = 1.7  # The default budget, which keeps a run under three times the calls of its edits.
SMALL_BUDGET = 5_000  # Any run may spend this much, if that is enough to try every cue.
_LARGEST_BUDGET = 100_000
_GROWTH, _LEAST_STEP = 1.35, 3  # Of a question's trials, from one round to the next.
_MOST_TRIALS_PER_COPY = 4


class Stage(IntEnum):
    """When an experiment's turn comes."""

    FIRST = 0  # These find most shortcuts. Where one succeeds, the others are not needed.
    SECOND = 1
    LAST = 2  # These are set up from what the others found.


def default_budget(edit_calls: float, calls_to_screen: float) -> int:
    """The most model calls that the controls may make, unless the test sets `control_calls`."""
    budget = min(CALLS_PER_EDIT * edit_calls, _LARGEST_BUDGET)
    return int(max(budget, SMALL_BUDGET) if calls_to_screen <= SMALL_BUDGET else budget)


def wanted_trials(answers: pd.DataFrame, tolerance: float) -> pd.Series:
    """The number of trials that each open question should have after the next round, the most urgent first.

    `answers` is what `answer_questions` returns, with each question's `stage`, whether it `has_more` trials, and
    whether its cue is `expected`.
    """
    table, answer = answers, answers["answer"]
    is_found, is_first = answer == Answer.FINDING, table["stage"] == Stage.FIRST
    seen = table["sway"].fillna(table["flipped"] / table["edited"]) - table["allowance"]
    is_promising = seen > tolerance / 2
    is_spent = table["is_rare"] & (table["trials"] >= (_MOST_TRIALS_PER_COPY * table["images"]).clip(ENOUGH_COPIES))
    could_clear = table["is_whole_cue"] & table["images"].between(table["least_trials"], np.inf)
    could_clear &= table["copies"] < table["images"]
    is_open = (answer == Answer.UNTESTED) | (~table["is_shown"] & ~is_spent & is_promising)
    is_open |= answer.isin([Answer.SUSPECTED, Answer.RARE]) & ~table["is_shown"] & (~table["is_rare"] | could_clear)
    is_open &= table["has_more"]

    # A finding settles its class, and so does a suspicion that more trials cannot lift. The first experiments go on
    # a little, so that the finding's interval is worth printing.
    by_class, by_cue = [table["label"], table["class"].fillna(""), table["turns_class_off"]], table["label"]
    is_settled = table["is_shown"].groupby(by_class).transform("any")
    is_settled |= table["class"].isna() & is_found.groupby(by_cue).transform("any")
    is_settled |= table["expected"] & (is_found & table["expected"]).groupby(by_cue).transform("any")
    is_leading = is_first & (table["allowance"] == 0) & (table["trials"] < ENOUGH_COPIES) & is_promising
    is_open = (is_open & ~is_settled) | (is_settled & is_leading & table["has_more"])
    is_waiting = is_open & is_first & (is_promising | (answer == Answer.UNTESTED)) & ~is_settled
    is_open &= is_first | (table["stage"] == Stage.LAST) | ~is_waiting.groupby(by_cue).transform("any")
    # A CoF table shows the moved mask beside each of the test's edits, whatever the verdict.
    is_tabled = table["edited"].notna() & table["can_convict"] & table["is_whole_cue"]
    is_open |= is_tabled & (table["trials"] < table["least_trials"]) & table["has_more"]

    grown = np.maximum(np.ceil(_GROWTH * table["trials"]), table["trials"] + _LEAST_STEP)
    is_new = table["trials"] < table["least_trials"]
    urgency = np.select([is_promising & ~is_settled, is_new], [0, 1], 2)
    wanted = table.assign(total=grown.mask(is_new, table["least_trials"]), urgency=urgency)[is_open]
    return wanted.sort_values("urgency", kind="stable")["total"].astype(int)
