"""Gives each cue, and each cue in each class, the verdict of its gravest answer."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, Expect, expected_labels, expected_mask
from cof_mlflow.core import schema
from cof_mlflow.core.segment import CONTEXT, CueKind
from cof_mlflow.evidence.folding import fold
from cof_mlflow.evidence.rule import ENOUGH_COPIES, MAX_FAILED, Answer
from cof_mlflow.evidence.verdict import Gap, Verdict, Verdicts

# A transplant of scenery also carries any mark or look in it. So of two findings of about one strength, the narrower
# cue is the likelier cause. These weights only order the findings.
_LEAD_WEIGHTS = dict.fromkeys([CueKind.ARTEFACT, CueKind.DETAIL, CueKind.LOOK], 1.5)
_SCORE_COLUMNS = ["score_gain", "score_gain_low", "score_gain_high"]
_GAPS = {Answer.NO_ROOM: Gap.NO_ROOM.value, Answer.UNTESTED: Gap.FEW_TRIALS.value, Answer.RARE: Gap.RARE.value}


class _Rank(IntEnum):
    """Which of a cue's questions speaks for it. The lowest does."""

    BLOCKING = 0
    EXPECTED = 1  # It would block, if the cue were not expected.
    RARE_CUE = 2
    CLEARED = 3
    SMALL_CLASS = 4


def judge_cues(
    answers: pd.DataFrame, holders: pd.DataFrame, expect: Expect, kinds: Mapping[str, CueKind], run_images: int
) -> Verdicts:
    """The verdicts of a run over `run_images` images.

    Args:
        answers: What `answer_questions` returns, with each experiment's `evidence`, `in_scores` and `stage`.
        holders: For each `label` and `class`, which is null for all classes together: the `images` with the cue,
            those whose mask is `usable`, and those in which an edit was `made`.
        expect: The cues that the model may rely on.
        kinds: What sort of thing each of a scan's cues is.
        run_images: The number of different images in the run.
    """
    answers = fold(_with_both_measures(answers.assign(expected=expected_mask(answers, expect))), expect, kinds)
    answers = answers.assign(more_images=np.ceil(run_images * (answers["more_data"] - 1) / 10) * 10)
    context = answers[answers["label"] == CONTEXT].groupby(["label", "class"], dropna=False, as_index=False)["images"]
    holders = _with_copies_from_elsewhere(holders, answers)
    holders = pd.concat([holders, context.max().assign(usable=lambda rows: rows["images"], made=np.inf)])
    if _lacks_context(answers, kinds):
        holders.loc[-1, ["label", "images", "usable", "made"]] = CONTEXT, run_images, run_images, run_images

    # A question that `without_expected_classes` has thinned out can accuse a cue, and its classes must clear it.
    is_pooled = answers["class"].isna()
    has_untried_flips = (answers["answer"] == Answer.UNTESTED) & (answers["flipped"] > 0)
    accuses = answers["is_shown"] | answers["copies_sway"] | has_untried_flips
    of_cues = answers[~_is_partly_expected(answers, expect) | accuses]
    finding = Verdict.SHORTCUT if expect else Verdict.RELIED_ON
    cues = _judged(of_cues, holders[holders["class"].isna()], ["label"], finding, expect)
    classes = _judged(answers[~is_pooled], holders.dropna(subset="class"), ["label", "class"], finding, expect)
    rows = pd.concat([_gravest_first(cues, kinds).assign(**{"class": None}), classes], ignore_index=True)
    # The context is no cue of the table, so it is listed only while it stands in the way.
    is_listed = (rows["label"] != CONTEXT) | ~(
        (rows["verdict"] == Verdict.NO_EVIDENCE) | (rows["not_tested_because"] == Gap.RARE)
    )
    return Verdicts.of(schema.typed(rows[is_listed & (answers["trials"].sum() > 0)], schema.VERDICTS), kinds)


def without_expected_classes(
    questions: pd.DataFrame, trials: pd.DataFrame, expect: Expect
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Where only some classes expect a cue, its questions about all classes become questions about the others."""
    if not (is_thinned := _is_partly_expected(questions, expect)).any():
        return questions, trials
    counts, keys = ["images", "edited", "flipped"], [questions[key] for key in ("cue", "experiment", "edit")]
    excused = questions[counts].where(expected_mask(questions, expect), 0, axis=0).groupby(keys).transform("sum")
    left = (questions[counts] - excused).clip(lower=0)
    # A multi-label model's pooled trials have no one class. Each class is tested on all images, so none are needed.
    if trials["copy_class"].isna().any():
        left = left.assign(edited=pd.NA, flipped=pd.NA)
    about = trials.join(questions["label"], on="question").assign(original_class=trials["copy_class"])
    is_excused = expected_mask(about, expect) | trials["copy_class"].isna()
    is_dropped = is_excused & trials["question"].isin(questions.index[is_thinned])
    return questions.assign(**questions[counts].mask(is_thinned, left, axis=0)), trials[~is_dropped]


def _is_partly_expected(questions: pd.DataFrame, expect: Expect) -> pd.Series:
    """Whether each question pools classes of which only some expect its cue."""
    partly = expected_labels(expect).difference(expect.get(EVERY_CLASS, []))
    return questions["class"].isna() & questions["label"].isin(partly)


def _with_copies_from_elsewhere(holders: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Adds the copies that were `brought`: those that the training images gave, and those that were drawn."""
    by_class = answers[answers["brings_cue"]].groupby(["label", "class"], as_index=False).agg(brought=("images", "max"))
    if by_class.empty:
        return holders.assign(brought=0)
    both = pd.concat([holders, by_class, by_class.groupby("label", as_index=False)["brought"].sum()])
    both = both.astype(dict.fromkeys(["images", "usable", "made", "brought"], float))
    return both.groupby(["label", "class"], dropna=False, as_index=False).sum()


def _lacks_context(answers: pd.DataFrame, kinds: Mapping[str, CueKind]) -> bool:
    """Whether regions are expected, and the run did not try what lies around them, since it knew of none to keep."""
    has_subject = (answers["expected"] & ~answers["label"].map(kinds).isin([CueKind.LOOK, CueKind.PROBE])).any()
    return bool(has_subject and not (answers["label"] == CONTEXT).any())


def _with_both_measures(answers: pd.DataFrame) -> pd.DataFrame:
    """A stored row shows an experiment in predictions and in scores, which are two questions on the same pictures."""
    keys = ["cue", "class", "turns_class_off", "evidence", "edit"]
    in_predictions = answers.loc[~answers["in_scores"], [*keys, "effect", "control", "trials", "low", "high"]]
    in_scores = answers.loc[answers["in_scores"], [*keys, "sway", "low", "high"]]
    in_predictions = answers[keys].merge(in_predictions.drop_duplicates(keys), how="left").set_axis(answers.index)
    in_scores = answers[keys].merge(in_scores, how="left").set_axis(answers.index)
    own = answers[in_predictions.columns].mask(answers["in_scores"], in_predictions, axis=0)
    return answers.assign(
        **own[["effect", "control", "trials"]],
        gain_low=own["low"].where(own["trials"] > 0),
        gain_high=own["high"],
        score_gain=in_scores["sway"],
        score_gain_low=in_scores["low"].where(in_scores["sway"].notna()),
        score_gain_high=in_scores["high"].where(in_scores["sway"].notna()),
        by_scores=answers["in_scores"],
        evidence_class=answers["class"],
        evidence_edit=answers["edit"],
    )


def _judged(
    answers: pd.DataFrame, holders: pd.DataFrame, keys: list[str], finding: Verdict, expect: Expect
) -> pd.DataFrame:
    """A row for each row of `holders`, with the question that speaks for it."""
    answers = answers.merge(holders[[*keys, "usable", "brought"]])
    units = answers["cue_images"].mask(answers["brings_cue"], 0).groupby(answers["label"]).transform("max")
    copies = np.fmax(np.minimum(answers["usable"].astype(float), units), answers["brought"].astype(float))
    # A common cue is not called rare because a small class has few copies of it, nor is a rare one cleared by half.
    is_too_rare = (answers["answer"] == Answer.RARE) & (copies < ENOUGH_COPIES)
    is_too_rare &= answers["images"] >= copies
    is_too_rare |= (answers["answer"] == Answer.RARE) & answers["is_guess"]
    is_obstacle = answers["answer"] < Answer.CLEARED
    ranks = {
        _Rank.BLOCKING: is_obstacle & ~answers["expected"],
        _Rank.EXPECTED: is_obstacle,
        _Rank.RARE_CUE: is_too_rare,
        _Rank.CLEARED: answers["answer"] == Answer.CLEARED,
    }
    is_concern = answers["answer"] <= Answer.SUSPECTED
    answers = answers.assign(
        rank=np.select(list(ranks.values()), list(ranks), _Rank.SMALL_CLASS),
        images_tried=answers["images"].mask(answers["is_whole_cue"], np.inf),
        is_open=~answers["is_shown"],
        turn=answers["stage"].where(answers["answer"] == Answer.FINDING, 0),
        is_rough=(answers["allowance"] > 0) & (answers["answer"] != Answer.SUSPECTED),
        strength=(answers["low"] - answers["allowance"]).where(is_concern, answers["high"]),
        too_rare=answers["is_rare"]
        & ~(answers["is_shown"] | answers["is_guess"] | (answers["answer"] == Answer.CLEARED)),
    )
    order = ["rank", "answer", "is_open", "turn", "is_rough", "strength", "trials"]
    leading = answers.sort_values(order, ascending=[True] * 5 + [False] * 2, kind="stable").drop_duplicates(keys)
    rows = holders[[*keys, "images", "usable", "made"]].merge(leading.drop(columns=["images", "usable"]), how="left")
    rows["expected"] = rows["expected"].fillna(rows["label"].isin(expect.get(EVERY_CLASS, []))).astype(bool)

    gap = rows["answer"].fillna(Answer.UNTESTED).map(_GAPS).astype(object)
    gap = gap.mask((gap == Gap.RARE) & rows["is_guess"].eq(True), Gap.UNSETTLED_PROBE.value)
    gap = gap.mask(rows["made"] < (1 - MAX_FAILED) * rows["images"], Gap.EDITS_FAILED.value)
    gap = gap.mask((2 * rows["usable"] < rows["images"]) & (rows["usable"] < ENOUGH_COPIES), Gap.COVERS_PICTURE.value)
    is_found, is_suspected = rows["answer"] == Answer.FINDING, rows["answer"] == Answer.SUSPECTED
    cases = {
        Verdict.EXPECTED: (is_found | (is_suspected & rows["is_shown"].eq(True))) & rows["expected"],
        finding: is_found,
        Verdict.SUSPECTED: is_suspected & ~rows["expected"],
        Verdict.TOO_FEW: is_suspected | gap.notna(),
    }
    verdict = np.select(list(cases.values()), [name.value for name in cases], Verdict.NO_EVIDENCE.value)
    # A cleared cue shows its largest sway in scores too, whichever experiment gave it.
    scores = answers.sort_values("score_gain", ascending=False, kind="stable").drop_duplicates(keys)
    scores = rows[keys].merge(scores, how="left")[_SCORE_COLUMNS]
    rows[_SCORE_COLUMNS] = scores.where(pd.Series(verdict == Verdict.NO_EVIDENCE), rows[_SCORE_COLUMNS], axis=0)
    return rows.assign(
        verdict=verdict,
        folded_into=rows["folded_into"].where(np.isin(verdict, [Verdict.NO_EVIDENCE, Verdict.TOO_FEW])),
        unseen=rows["high"].where(verdict == Verdict.NO_EVIDENCE),
        more_images=rows["more_images"].where((verdict == Verdict.SUSPECTED) & (rows["images_tried"] > 1)),
        not_tested_because=gap.fillna(Gap.FEW_TRIALS.value).where(verdict == Verdict.TOO_FEW),
    )


def _gravest_first(rows: pd.DataFrame, kinds: Mapping[str, CueKind]) -> pd.DataFrame:
    """Within one verdict the strongest comes first, and a likely subject last."""
    kind = rows["label"].map(kinds)
    weight = kind.map(_LEAD_WEIGHTS).astype(float).fillna(1)
    rows = rows.assign(
        order=rows["verdict"].map(list(Verdict).index),
        is_last=(kind == CueKind.SUBJECT) | (rows["label"] == CONTEXT),
        strength=(rows["sway"] - rows["allowance"]) * weight,
    )
    return rows.sort_values(["order", "is_last", "strength", "label"], ascending=[True, True, False, True])
