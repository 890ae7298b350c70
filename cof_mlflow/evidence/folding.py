"""One cause gives one finding. This weighs the questions that were asked apart from the stronger findings."""

from collections.abc import Mapping

import pandas as pd

from cof_mlflow.config.shortcut_test import Expect, expected_labels
from cof_mlflow.core.segment import SMALL_KINDS, CueKind
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.evidence.rule import Answer


def uncovers(answers: pd.DataFrame) -> pd.Series:
    """Whether each question shows a sway, and has not merely failed to rule one out."""
    return answers["is_shown"] | ((answers["answer"] == Answer.SUSPECTED) & answers["copies_sway"])


def fold(answers: pd.DataFrame, expect: Expect, kinds: Mapping[str, CueKind]) -> pd.DataFrame:
    """The questions that count. A cue of which nothing is left apart from some findings gets those as `folded_into`.

    A cue is folded only into findings that stand, so it comes back when a review accepts one. What the trials apart
    from them have shown always counts.
    """
    is_apart, labels = answers["stage"] == Stage.APART, dict(zip(answers["cue"], answers["label"], strict=True))
    found = set(answers.loc[~is_apart & (answers["answer"] == Answer.FINDING), "label"])
    is_concern, counts, folded = answers["answer"] <= Answer.SUSPECTED, ~is_apart | uncovers(answers), {}
    # Where the control turns every picture, taking the findings out has left the cue nothing to explain.
    answers = answers.assign(
        answer=answers["answer"].mask(is_apart & (answers["answer"] == Answer.NO_ROOM), Answer.CLEARED)
    )
    for cue, rows in answers[is_apart].groupby("cue", sort=False):
        stronger = list(dict.fromkeys(labels[name] for name in rows["neutralised"].iloc[0]))
        stands = stronger[0] in found and labels[cue] not in stronger and expected_labels(expect).isdisjoint(stronger)
        is_gone = rows["answer"].min() == Answer.CLEARED
        is_plain = ~is_apart & (answers["cue"] == cue) & ~answers["brings_cue"]
        # The trials repeat what was pasted, and say nothing of an edit. Only a mark's parts go with the whole mark.
        is_repeated = answers["evidence"].isin(["transplant", "replacement"]) | (kinds.get(labels[cue]) in SMALL_KINDS)
        if stands and is_gone and (is_plain & is_concern & is_repeated).any():
            counts[is_plain & (is_repeated | ~is_concern)], counts[rows.index] = False, True
            folded[cue] = " and ".join(stronger)
    return answers[counts].assign(folded_into=lambda rows: rows["cue"].map(folded))
