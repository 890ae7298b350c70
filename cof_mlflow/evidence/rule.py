"""The one rule. It answers each view of the trials, and docs/verdicts.md states it in words.

A view is one question's trials for one class, or for all classes together. A copy is an image that has the cue.
"""

from enum import IntEnum

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, Expect, expected_mask
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.evidence.interval import Floats, lower_bound, p_value, upper_bound
from cof_mlflow.evidence.questions import CueType, Experiment

# With the test's `tolerance`, these are the rule's constants.
ALPHA = 0.05  # The chance that a run has any false finding, and the chance that an interval is wrong.
MARGIN = 0.05  # Pasting anything tips a few predictions toward its source, so a finding needs a larger sway.
ENOUGH_COPIES = 40  # With fewer, one chance flip keeps an interval above the default tolerance.
MAX_FAILED = 0.1  # Edits may fail on the very images that matter, so a cue with more failures is not cleared.

_LEAST_TO_FIND = 5  # A view with fewer trials cannot be a finding, so the correction does not count it.
_UNSEEN = 2  # A sample may miss copies that turn every image, so the variance allows for this many more of them.
_LARGER_DATA = (1.5, 2, 3, 5, 10, 20)  # The multiples of the data for which `more_data` is worked out.
# Grain or blur can be given but not undone. The trials that try to undo it dilute its sway over all classes, so each
# class must be bounded too, though less tightly.
_ONE_WAY_LOOKS = [label for label, look in LOOKS.items() if look.one_way and look.returns_from == np.inf]
_ONE_WAY_SLACK = 0.1
_ROLES = ["copy_id", "unit_id", "control_unit_id"]
_VIEW = ["question", "class", "original_class", "turns_class_off", "expected"]


class Answer(IntEnum):
    """The gravest comes first."""

    FINDING = 0
    SUSPECTED = 1
    NO_ROOM = 2  # The control turns nearly every image too, so the change could not have done more.
    UNTESTED = 3
    MINOR = 4
    UNSETTLED = 5  # It shows no sway and rules none out, and need not.
    CLEARED = 6


def answer_views(questions: pd.DataFrame, trials: pd.DataFrame, expect: Expect, tolerance: float) -> pd.DataFrame:
    """Each view with its question's columns, its counts, its `sway` from `low` to `high`, and its `answer`.

    The interval is about new copies, so it rests on the effective sample size. A finding needs only the copies at hand
    to sway the model, and there every changed image counts. So it does where a rare mark's few copies are cleared.
    """
    views = _measure_views(questions, trials, expect, tolerance)
    sway, high, is_pooled = views["sway"], views["high"], views["class"].isna()
    margin = views["is_unfamiliar"].map({True: max(tolerance, MARGIN), False: MARGIN}).astype(float)
    asked = max(2, (views["trials"] >= _LEAST_TO_FIND).sum())
    chance = p_value(views["wins"], views["losses"], views["size"], margin) * views["chosen_among"]
    must_clear = is_pooled & ~views["is_unfamiliar"] & (views["cue_type"] != CueType.PART)
    is_one_way = views["label"].isin(_ONE_WAY_LOOKS) & ~views["is_unfamiliar"] & (views["copies"] >= ENOUGH_COPIES)
    must_clear |= is_one_way & (high >= tolerance + _ONE_WAY_SLACK)
    is_rare = (views["cue_type"] == CueType.REGION) & (views["copies"] + views["untried"] < ENOUGH_COPIES)
    is_below = high < tolerance
    is_reused = is_rare & (views["experiment"] == Experiment.GIVE)
    high_at_hand = upper_bound(views["wins"], views["losses"], views["size"], ALPHA / 2)
    reaches_tolerance = ~is_below & (high_at_hand >= tolerance)
    is_shown = (chance <= ALPHA) & ((sway > tolerance) | reaches_tolerance & (views["low"] > margin))
    is_open = ~is_below & ~(is_reused & (high_at_hand < tolerance))
    has_enough = views["copies"].mask(is_reused, views["trials"]) >= ENOUGH_COPIES
    is_excused = is_rare & ~is_reused & sway.notna()  # A rare mark can be taken only from its own few images.
    # If most of those keep their class, one may have lost it only because the edit also hid some of its subject.
    is_one_exception = ((views["wins"] * views["trials"]).round() == 1) & (views["trials"] > 2)
    is_large = (sway > tolerance) & ~(is_excused & is_one_exception)
    cases = {
        Answer.FINDING: (asked * chance <= ALPHA) & reaches_tolerance,
        Answer.SUSPECTED: is_shown | must_clear & is_open & (has_enough | is_large),
        Answer.NO_ROOM: is_below & (np.minimum(views["effect"], views["control"]) > 1 - tolerance),
        Answer.UNTESTED: is_open & is_pooled & (views["is_cut_short"] | must_clear & ~is_excused),
        Answer.MINOR: is_below & ~views["is_unfamiliar"] & (views["low"] > MARGIN),
        Answer.CLEARED: is_below,
    }
    more_data = pd.Series(np.nan, views.index)
    size = np.minimum(views["effective_size"].mask(is_reused, views["size"]), views["size"])
    for times in reversed(_LARGER_DATA):
        counts = views["wins"], views["losses"], times * size
        is_found = asked * views["chosen_among"] * p_value(*counts, margin) <= ALPHA
        more_data[is_found | (p_value(counts[1], counts[0], counts[2], -tolerance) <= ALPHA / 2)] = times
    return views.assign(
        answer=np.select(list(cases.values()), list(cases), Answer.UNSETTLED),
        p_value=np.minimum(1, asked * chance),
        is_shown=is_shown,
        must_clear=must_clear,
        is_rare=is_rare,
        more_data=more_data,
    )


def _measure_views(questions: pd.DataFrame, trials: pd.DataFrame, expect: Expect, tolerance: float) -> pd.DataFrame:
    """Each view's counts, sway and 95% interval. A question without trials has one view, which bounds nothing."""
    rows = _by_view(trials.join(questions[["label", "experiment", "cue_type"]], on="question"), expect, tolerance)
    rows = _with_wins(rows)
    shares = {name: (name, "mean") for name in ("effect", "control", "wins", "losses")}
    by_copy = rows.groupby([*_VIEW, "copy_id"], dropna=False).agg(**shares, trials=("wins", "size"))
    grouped = by_copy.assign(variance=1 / by_copy["trials"]).groupby(_VIEW, dropna=False)
    views = grouped.agg(**shares, trials=("trials", "sum"), copies=("trials", "size"), variance=("variance", "sum"))
    views["size"] = views["copies"] ** 2 / views.pop("variance")  # Of the mean over the copies' means.
    spread = (by_copy["wins"] - by_copy["losses"]).groupby(_VIEW, dropna=False).var(ddof=0).to_numpy(float)
    views["effective_size"] = _effective_size(rows, views, spread)
    views = views.assign(recipients=rows.groupby(_VIEW, dropna=False)["image_id"].nunique().to_numpy()).reset_index()
    bare = questions[~questions.index.isin(trials["question"])]
    if len(bare):
        is_expected = bare["label"].isin(expect.get(EVERY_CLASS, []))
        empty = pd.DataFrame({"question": bare.index, "expected": is_expected, "turns_class_off": False})
        views = pd.concat([views, empty], ignore_index=True)
    counted = ["wins", "losses", "trials", "copies", "recipients", "size", "effective_size"]
    views = views.fillna(dict.fromkeys(counted, 0))
    tried = trials.groupby("question")["copy_id"].nunique().reindex(questions.index, fill_value=0)
    facts = questions.drop(columns=["class", "original_class", "turns_class_off"], errors="ignore")
    views = views.join(facts.assign(untried=questions["images"] - tried), on="question")
    views = views.astype({"is_unfamiliar": bool, "is_cut_short": bool, "expected": bool, "turns_class_off": bool})
    views = views.astype(dict.fromkeys(["chosen_among", "untried", "copies", "effect", "control"], float))
    counts = views["wins"], views["losses"], views["effective_size"], ALPHA / 2 / views["chosen_among"]
    return views.assign(
        sway=(views["wins"] - views["losses"]).where(views["trials"] > 0),
        low=lower_bound(*counts),
        high=upper_bound(*counts),
        size=views[["size", "recipients"]].astype(float).min(axis=1),  # An image that is changed again adds nothing.
    )


def _with_wins(trials: pd.DataFrame) -> pd.DataFrame:
    """A trial is a win if only its change turned the model, and a loss if only its control did."""
    difference = trials["effect"] - trials["control"].fillna(0)
    return trials.assign(difference=difference, wins=difference.clip(0), losses=(-difference).clip(0))


def _effective_size(rows: pd.DataFrame, views: pd.DataFrame, spread: Floats) -> Floats:
    """How many independent trials would be as precise as each view's. `spread` is the variance of its copies' means.

    Two trials may agree because one unit has a part in both, as the donor, the changed image or the control's source.
    The variance counts the covariance of all such pairs (Aronow, Samii and Assenova, Political Analysis 23, 2015).
    """
    view = rows.groupby(_VIEW, dropna=False).ngroup()
    copies, sway = views["copies"].to_numpy(float), (views["wins"] - views["losses"]).to_numpy(float)
    uses = rows.groupby([view, "copy_id"])["difference"].transform("size")
    # A control's source is a classmate, so trials would seem to agree through it wherever the classes differ.
    of_class = rows.groupby([view, "about"], dropna=False)["difference"].transform("mean")
    errors = rows[_ROLES].assign(view=view, error=(rows["difference"] - of_class) / uses / copies[view]).reset_index()

    def covariance(*roles: str) -> Floats:
        parts = errors.melt(["index", "view", "error"], list(roles), value_name="unit")
        parts = parts.dropna(subset="unit").drop_duplicates(["index", "unit"])
        by_unit = parts.assign(square=parts["error"] ** 2).groupby(["view", "unit"])[["error", "square"]].sum()
        return np.asarray((by_unit["error"] ** 2 - by_unit["square"]).groupby(level="view").sum(), float)

    variance = spread / copies + np.maximum(covariance(*_ROLES) - covariance("copy_id"), 0)
    of_one_trial = (views["wins"] + views["losses"]).to_numpy(float) - sway**2
    least = np.divide(of_one_trial, variance, out=copies.copy(), where=copies * variance > of_one_trial + 1e-9)
    units = np.clip(rows.groupby(view)["unit_id"].nunique().to_numpy(float), 1, copies)
    return np.clip(of_one_trial / (variance + _UNSEEN / units**2), least, views["size"].to_numpy(float))


def _by_view(trials: pd.DataFrame, expect: Expect, tolerance: float) -> pd.DataFrame:
    """Each trial once for each class that it asks about, and once more, with no class, for whether it turned any.

    That last row keeps its first class in `about`. It leaves out the classes that expect the cue, unless all do.
    Clouds alone push a sound model toward some class, so they have only that row.
    """
    is_expected, is_about_class = expected_mask(trials, expect).fillna(False).astype(bool), trials["class"].notna()
    trials = trials.assign(expected=is_expected, about=trials["class"])
    is_excused = is_expected & ~trials["label"].isin(expect.get(EVERY_CLASS, []))
    is_excused |= ~is_about_class & is_excused.groupby([trials["question"], trials["trial"]]).transform("any")
    firsts = dict.fromkeys(["image_id", *_ROLES, "expected", "about"], "first")
    pooled = trials[~is_excused].groupby(["question", "trial"], as_index=False)
    pooled = pooled.agg(firsts | {"effect": "max", "control": "max"}).assign(turns_class_off=False)
    is_about_class &= (trials["experiment"] != Experiment.TAKE_TEXTURE) & ~_is_borderline(trials, tolerance)
    return pd.concat([trials[is_about_class], pooled], ignore_index=True)


def _is_borderline(trials: pd.DataFrame, tolerance: float) -> pd.Series:
    """Whether a region is taken from an image that the model got wrong, and is cleared in that image's true class.

    Any edit tips such images back. If their predicted class has few others with the region, it seems to need that.
    """
    taken = trials[(trials["experiment"] == Experiment.TAKE) & (trials["cue_type"] == CueType.REGION)]
    taken = _with_wins(taken.dropna(subset="true_class"))
    classes = taken.groupby(["question", "true_class"])
    counts = classes["wins"].transform("mean"), classes["losses"].transform("mean"), classes["wins"].transform("size")
    is_borderline = taken["correct"].eq(False) & (upper_bound(*counts, ALPHA / 2) < tolerance)
    return is_borderline.reindex(trials.index).fillna(False).astype(bool)
