"""The one rule. It answers each question from its trials, and knows no experiment by name.

A question is whether one cue sways one class, or all classes together, in one experiment. A copy is an image that has
the cue. `schema.QUESTIONS` and `schema.TRIALS` describe the two tables.
"""

import functools
from enum import IntEnum

import numpy as np
import pandas as pd

from cof_mlflow.evidence.interval import Floats, Samples, log_wealth, lower_bound, upper_bound

# With `STAKES` and the test's `tolerance`, these are the constants that answer a question.
ALPHA = 0.05  # The chance that a run has any false finding, and the chance that a bound is wrong.
MARGIN = 0.05  # Pasting anything tips a few predictions toward its source, so a finding needs a larger sway.
ALLOWANCE = 0.25  # It raises the margin and the tolerance for an experiment that a sound model responds to as well.
ENOUGH_COPIES = 40  # With fewer, one or two chance flips keep an interval above the default tolerance.
CHANCE_FLIPS = 2  # Some predictions tip at any change, so this many raise no suspicion in a small class.
MAX_FAILED = 0.1  # Edits may fail on the very images that matter, so a cue with more failures is not cleared.

_LARGER_DATA = (1.5, 2, 3, 5, 10, 20)  # The multiples of the data for which `more_data` is worked out.


class Answer(IntEnum):
    """The gravest comes first."""

    FINDING = 0
    SUSPECTED = 1
    NO_ROOM = 2
    UNTESTED = 3
    CLEARED = 4
    RARE = 5


def answer_questions(questions: pd.DataFrame, trials: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """The questions with their counts, their interval from `low` to `high`, and the `answer`.

    Besides the stored columns, `questions` needs its experiment's `can_convict`, `allowance`, `reuses_copies` and
    `is_guess`.
    """
    table = _with_counts(questions, trials)
    margin, limit = MARGIN + table["allowance"], tolerance + table["allowance"]
    samples, (low_error, high_error) = _by_copy(trials, len(table)), _errors(table)
    low, high = lower_bound(samples, low_error), upper_bound(samples, high_error)
    # A control can only lower a sway. So the flips of the change alone bound it before any control is made.
    high = np.minimum(high, upper_bound(_flips(table), high_error))
    table = table.assign(
        low=low,
        high=np.fmax(high, table["sway"]),
        p_value=np.exp(np.minimum(0, np.log(ALPHA / low_error) - log_wealth(samples, margin))),
        least_trials=_least_trials(table, tolerance),
    )

    copies_sway = _is_too_much(table, table["sway"], table["trials"], tolerance)
    edits_flip_few = table["edited"].gt(0) & ~_is_too_much(
        table, table["flipped"] / table["edited"], table["edited"], tolerance
    )
    # A small class may have few trials where the budget is short, but not if those point to a sway.
    is_unfinished = table["trials"] < table["images"].clip(upper=trials_to_clear(tolerance))
    is_unfinished &= table["sway"] - table["allowance"] > tolerance / 2
    is_tested = (table["trials"] >= table["least_trials"]) & ~is_unfinished
    is_below = table["high"] < limit
    cases = {
        Answer.FINDING: (low > margin) & table["can_convict"],
        Answer.NO_ROOM: is_below & (np.minimum(table["effect"], table["control"]) > 1 - tolerance),
        Answer.SUSPECTED: (low > margin) | (~is_below & ((is_tested & ~table["is_rare"]) | copies_sway)),
        Answer.CLEARED: is_below,
        Answer.RARE: table["is_rare"] & (is_tested | edits_flip_few),
    }
    answer = np.select(list(cases.values()), list(cases), Answer.UNTESTED)
    more_data = _more_data(samples, margin.to_numpy(), limit.to_numpy(), low_error, high_error)
    return table.assign(
        answer=answer,
        is_shown=low > margin,
        copies_sway=copies_sway,
        more_data=np.where(low > margin, np.nan, more_data),
    )


def _is_too_much(table: pd.DataFrame, sway: pd.Series, trials: pd.Series, tolerance: float) -> pd.Series:
    """Whether the copies at hand sway the model. It decides where they are too few for an interval to."""
    sway = sway - table["allowance"]
    is_rare_cue = table["is_rare"] & table["is_whole_cue"]
    return (sway - CHANCE_FLIPS / trials > tolerance / 2) | (is_rare_cue & (sway > tolerance))


def _with_counts(questions: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    grouped, numbers = trials.groupby("question"), questions.index
    table = questions.assign(
        trials=grouped.size().reindex(numbers, fill_value=0),
        recipients=grouped["image_id"].nunique().reindex(numbers, fill_value=0),
        copies=grouped["copy_id"].nunique().reindex(numbers, fill_value=0),
        effect=grouped["effect"].mean().reindex(numbers),
        control=grouped["control"].mean().reindex(numbers),
        **{name: questions[name].astype(float) for name in ("images", "cue_images", "edited", "flipped")},
    )
    return table.assign(
        sway=table["effect"] - table["control"],
        is_rare=(table["images"] < ENOUGH_COPIES) | table["is_guess"],
        is_whole_cue=table["images"] >= table["cue_images"],
    )


def _by_copy(trials: pd.DataFrame, size: int) -> Samples:
    """A copy counts once, with the mean of its trials. No question uses a trial's other image twice."""
    means = (trials["effect"] - trials["control"]).groupby([trials["question"], trials["copy_id"]]).mean()
    return Samples(means.index.get_level_values(0).to_numpy(np.int64), means.to_numpy(float), np.ones(len(means)), size)


def _flips(table: pd.DataFrame) -> Samples:
    flipped, edited = (table[column].fillna(0).to_numpy() for column in ("flipped", "edited"))
    size = len(table)
    return Samples(np.tile(np.arange(size), 2), np.repeat([1.0, 0.0], size), np.r_[flipped, edited - flipped], size)


def _errors(table: pd.DataFrame) -> tuple[Floats, Floats]:
    """The chance that each lower end, and each upper end, is wrong. A question's two add up to `ALPHA`.

    The lower ends share `ALPHA`, since any one of them can give a finding. The upper ends need not: a cue is cleared
    only if all of them are low, the one that is about its largest sway included.

    Where copies are reused, sampling may stop while copies are added, or later while each gets more trials. Ville's
    inequality covers the first phase and its form for reversed martingales the second, so each gets half.
    """
    phases = np.where(table["is_rare"] & table["reuses_copies"], 2, 1)
    could_convict = table["can_convict"] & (table["images"] * np.log(2) > -np.log(ALPHA))  # Wealth at most doubles.
    share = ALPHA / max(2, could_convict.sum())
    return share / phases, (ALPHA - share) / phases


@functools.cache
def trials_to_clear(tolerance: float) -> int:
    """How many trials without any effect bring an interval below the tolerance, and at most `ENOUGH_COPIES`."""
    counts = np.arange(ENOUGH_COPIES)
    without_effect = Samples(counts, np.zeros(ENOUGH_COPIES), counts.astype(float), ENOUGH_COPIES)
    return int(np.count_nonzero(upper_bound(without_effect, 0.9 * ALPHA) >= tolerance))


def _least_trials(table: pd.DataFrame, tolerance: float) -> pd.Series:
    """A question with fewer trials is untested. A rare cue's copies are reused to get that many, where they can be."""
    enough = trials_to_clear(tolerance)
    for_rare_cue = table["images"].clip(upper=enough).mask(table["reuses_copies"], enough)
    return for_rare_cue.where(table["is_whole_cue"], table["images"].clip(upper=1)).where(table["is_rare"], enough)


def _more_data(samples: Samples, margin: Floats, limit: Floats, low_error: Floats, high_error: Floats) -> Floats:
    """About how many times as much data like this would settle each question."""
    needed = np.full(samples.size, float(_LARGER_DATA[-1]))
    for times in reversed(_LARGER_DATA[:-1]):
        larger = samples.repeated(times)
        is_shown = log_wealth(larger, margin) >= -np.log(low_error)
        needed[is_shown | (log_wealth(larger.mirrored(), -limit) >= -np.log(high_error))] = times
    return needed
