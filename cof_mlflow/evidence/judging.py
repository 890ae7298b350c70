"""Gives each cue, and each cue in each class, the verdict of the view that speaks for it."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, Expect, ShortcutTest, cue_kinds, has_whole_subject
from cof_mlflow.core import schema
from cof_mlflow.core.segment import CONTEXT, SUBJECT, SURROUNDINGS, CueKind
from cof_mlflow.evidence.questions import CueType, Experiment
from cof_mlflow.evidence.rule import ENOUGH_COPIES, MAX_FAILED, Answer, answer_views
from cof_mlflow.evidence.verdict import Gap, Verdict, Verdicts

# Giving the surroundings also gives any mark or look in them, and a look's change may fade a mark. So of two findings
# of about one strength, the narrower cue is the likelier cause. These weights only order the findings.
_LEAD_WEIGHTS = {CueType.REGION.value: 1.5, CueType.LOOK.value: 1.25}
_GAPS = {Answer.NO_ROOM: Gap.NO_ROOM.value, Answer.UNSETTLED: Gap.RARE.value}
_GAPS_BY_TYPE = {CueType.PROBE.value: Gap.UNSETTLED_PROBE.value, CueType.PART.value: Gap.UNSETTLED_PART.value}


class _Rank(IntEnum):
    """Which of a cue's views speaks for it. The lowest does."""

    BLOCKING = 0
    EXPECTED = 1  # It would block, if the cue were not expected.
    BOUNDING = 2  # It says how large a sway could have gone unseen.
    OTHER = 3


def accepted_cues(test: ShortcutTest) -> Expect:
    """What the test expects, and a subject that is only a guess. That is no finding, though the run cannot pass."""
    accepted = {name: [*labels, *[SURROUNDINGS] * (CONTEXT in labels)] for name, labels in test.expect.items()}
    return accepted | {EVERY_CLASS: [*accepted.get(EVERY_CLASS, []), SUBJECT]} if test.subject else accepted


def judged_views(questions: pd.DataFrame, trials: pd.DataFrame, test: ShortcutTest) -> pd.DataFrame:
    """The views with their answers. A class that expects the surroundings expects their parts."""
    parts = list(questions.loc[questions["cue_type"] == CueType.PART, "label"])
    expect = {
        name: [*labels, *parts * (SURROUNDINGS in test.expect.get(name, []))]
        for name, labels in accepted_cues(test).items()
    }
    return answer_views(questions, trials, expect, test.tolerance)


def judge_cues(views: pd.DataFrame, holders: pd.DataFrame, test: ShortcutTest, run_images: int) -> Verdicts:
    """The verdicts of a run over `run_images` different images.

    Args:
        views: What `judged_views` returns.
        holders: For each region's `label`: the `images` with it, those whose mask is `usable`, and those in which an
            edit was `made`.
        test: The run's test.
        run_images: The number of different images in the run.
    """
    kinds, finding = cue_kinds(test), Verdict.SHORTCUT if test.expect else Verdict.RELIED_ON
    views = _with_parts_cleared(views).assign(more_images=lambda rows: _more_images(rows, run_images))
    cues = _with_holders(_speaking(views, ["label"]), holders, views, test, run_images)
    classes = _speaking(views[views["class"].notna()], ["label", "class"]).assign(images=lambda rows: rows["copies"])
    cues = _gravest_first(_with_verdict(cues, finding), kinds).assign(**{"class": None})
    rows = pd.concat([cues, _with_verdict(classes, finding)], ignore_index=True)
    return Verdicts.of(schema.typed(rows if views["trials"].sum() else rows[:0], schema.VERDICTS), kinds)


def _more_images(views: pd.DataFrame, run_images: int) -> pd.Series:
    return np.ceil(run_images * (views["more_data"] - 1) / 10) * 10


def _with_parts_cleared(views: pd.DataFrame) -> pd.DataFrame:
    """If the surroundings do not sway the model, each part takes over their bounds."""
    whole, is_part = views[views["cue_type"] == CueType.SURROUNDINGS], views["cue_type"] == CueType.PART
    if whole.empty or not is_part.any() or (whole["answer"] <= Answer.UNTESTED).any():
        return views
    bounds = whole[~whole["is_unfamiliar"]].drop(columns=["label", "effect", "control", "sway", "low", "p_value"])
    bounds = bounds.assign(cue_type=CueType.PART.value, answer=bounds["answer"].replace(Answer.MINOR, Answer.CLEARED))
    taken_over = bounds.merge(views.loc[is_part, ["label"]].drop_duplicates(), how="cross")
    return pd.concat([views[~is_part | (views["answer"] <= Answer.UNTESTED)], taken_over], ignore_index=True)


def _speaking(views: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """One view for each value of the `keys`."""
    answer, is_concern = views["answer"], views["answer"] <= Answer.SUSPECTED
    is_probe = (views["cue_type"] == CueType.PROBE) & (views["experiment"] == Experiment.GIVE)
    bounds = (~views["is_unfamiliar"] | is_probe) & (views["class"].isna() | ("class" in keys))
    bounds &= (views["cue_type"] != CueType.PART) | (views["experiment"] == Experiment.GIVE)
    # The few held-out copies of a mark do not make it rare, if the training images gave enough.
    has_enough = (bounds & (views["copies"] >= ENOUGH_COPIES)).groupby([views[key] for key in keys]).transform("any")
    ranks = {
        _Rank.BLOCKING: (answer <= Answer.UNTESTED) & ~views["expected"],
        _Rank.EXPECTED: (answer == Answer.FINDING) | views["is_shown"],
        _Rank.BOUNDING: bounds & ~(views["is_rare"] & has_enough),
    }
    views = views.assign(
        rank=np.select(list(ranks.values()), list(ranks), _Rank.OTHER),
        gravity=answer.mask(answer == Answer.MINOR, Answer.CLEARED - 0.5),
        strength=views["low"].where(is_concern, views["high"]),
    )
    order = ["rank", "gravity", "is_unfamiliar", "strength"]
    return views.sort_values(order, ascending=[True, True, True, False], kind="stable").drop_duplicates(keys)


def _with_holders(
    cues: pd.DataFrame, holders: pd.DataFrame, views: pd.DataFrame, test: ShortcutTest, run_images: int
) -> pd.DataFrame:
    """Adds the cues that had no trials, the images that have each cue, and any `gap` in its masks or edits."""
    regions = views[views["cue_type"] == CueType.REGION]
    is_due = (regions["expected"].any() or test.subject) and not has_whole_subject(test)
    everywhere = pd.DataFrame({"label": [*test.looks, *[SURROUNDINGS] * bool(is_due)]})
    everywhere = everywhere.assign(images=run_images, usable=run_images, made=run_images)
    holders = pd.concat([holders, everywhere]).drop_duplicates("label")
    rows = cues.drop(columns="images").merge(holders, how="outer", on="label")
    images, usable, made = (rows[name].astype(float) for name in ("images", "usable", "made"))
    gap = pd.Series(None, rows.index, object).mask(made < (1 - MAX_FAILED) * images, Gap.EDITS_FAILED.value)
    is_expected = rows["label"].isin(accepted_cues(test).get(EVERY_CLASS, []))
    return rows.assign(
        images=images.fillna((rows["label"] == SURROUNDINGS) * run_images),
        gap=gap.mask((2 * usable < images) & (usable < ENOUGH_COPIES), Gap.COVERS_PICTURE.value),
        answer=rows["answer"].fillna(Answer.UNTESTED),
        expected=rows["expected"].where(rows["expected"].notna(), is_expected).astype(bool),
    )


def _with_verdict(rows: pd.DataFrame, finding: Verdict) -> pd.DataFrame:
    answer, is_expected, is_shown = rows["answer"], rows["expected"], rows["is_shown"].eq(True)
    has_bound = answer.isin([Answer.MINOR, Answer.CLEARED]) & (rows["rank"] == _Rank.BOUNDING)
    gap = answer.map(_GAPS).astype(object)
    gap = gap.mask(~has_bound & (answer > Answer.UNTESTED), rows["cue_type"].map(_GAPS_BY_TYPE).fillna(Gap.RARE.value))
    gap = rows["gap"].where(rows["gap"].notna(), gap) if "gap" in rows else gap
    cases = {
        Verdict.EXPECTED: ((answer == Answer.FINDING) | is_shown) & is_expected,
        finding: answer == Answer.FINDING,
        Verdict.SUSPECTED: (answer == Answer.SUSPECTED) & ~is_expected,
        Verdict.TOO_FEW: ~has_bound | gap.notna(),
        Verdict.MINOR: answer == Answer.MINOR,
    }
    verdict = np.select(list(cases.values()), [name.value for name in cases], Verdict.NO_EVIDENCE.value)
    is_taken = rows["experiment"] == Experiment.TAKE
    return rows.assign(
        verdict=verdict,
        evidence=rows["experiment"],
        evidence_class=rows["class"],
        # A cue withholds a class if giving it turns that off, or if taking it away turns that on.
        turns_class_off=rows["class"].notna() & (rows["turns_class_off"] != is_taken),
        evidence_edit=rows["edit"],
        gain_low=rows["low"].where(rows["trials"] > 0),
        gain_high=rows["high"],
        too_rare=(rows["copies"] < np.minimum(rows["trials"], ENOUGH_COPIES)) & ~has_bound,
        is_part=rows["cue_type"] == CueType.PART,
        unseen=rows["high"].where(np.isin(verdict, [Verdict.NO_EVIDENCE, Verdict.MINOR])),
        more_images=rows["more_images"].where(verdict == Verdict.SUSPECTED),
        not_tested_because=gap.fillna(Gap.FEW_TRIALS.value).where(verdict == Verdict.TOO_FEW),
    )


def _gravest_first(rows: pd.DataFrame, kinds: Mapping[str, CueKind]) -> pd.DataFrame:
    """Within one verdict the strongest comes first, and what the data has comes before a probe or a backdrop.

    In a scan the surroundings lead their parts. A part that the user has named says more, and leads them.
    """
    kind = rows["label"].map(kinds)
    follows = (rows["is_part"] & kind.notna()) | ((rows["label"] == SURROUNDINGS) & kind.isna())
    rows = rows.assign(
        order=rows["verdict"].map(list(Verdict).index),
        place=4 * (kind == CueKind.PROBE) + 2 * rows["is_unfamiliar"].eq(True) + follows,
        strength=rows["sway"] * rows["cue_type"].map(_LEAD_WEIGHTS).astype(float).fillna(1),
    )
    return rows.sort_values(["order", "place", "strength", "label"], ascending=[True, True, False, True])
