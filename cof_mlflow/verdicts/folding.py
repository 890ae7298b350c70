"""One cause gives one finding. This weighs the questions that were asked apart from the stronger findings."""

import pandas as pd

from cof_mlflow.config.shortcut_test import Expect, expected_labels
from cof_mlflow.verdicts.budget import Stage
from cof_mlflow.verdicts.rule import Answer


def uncovers(answers: pd.DataFrame) -> pd.Series:
    """Whether each question shows a sway, and has not merely failed to rule one out."""
    return answers["is_shown"] | ((answers["answer"] == Answer.SUSPECTED) & answers["copies_sway"])


def fold(answers: pd.DataFrame, expect: Expect) -> pd.DataFrame:
    """The questions that count. A cue of which nothing is left apart from a finding gets that as `folded_into`.

    A cue is folded only into findings that stand. Once a review accepts one, each cue is judged as it is in the images.
    """
    is_apart, labels = answers["stage"] == Stage.APART, dict(zip(answers["cue"], answers["label"], strict=True))
    plain, apart = answers[~is_apart], answers[is_apart]
    found = set(plain.loc[plain["answer"] == Answer.FINDING, "label"])
    counted, folded = [plain], dict[str, str]()
    for cue, rows in apart.groupby("cue", sort=False):
        stronger = [labels[name] for name in rows["neutralised"].iloc[0]]
        is_found_still = stronger[0] in found and stronger[0] != labels[cue]
        if not (is_found_still and expected_labels(expect).isdisjoint(stronger)):
            continue
        # Where the control turns every picture, taking the findings out has left the cue nothing to explain.
        rows = rows.assign(answer=rows["answer"].replace(Answer.NO_ROOM, Answer.CLEARED))
        is_gone = (rows["answer"] >= Answer.CLEARED).all() and (rows["answer"] == Answer.CLEARED).any()
        if is_gone and (plain.loc[plain["cue"] == cue, "answer"] <= Answer.SUSPECTED).any():
            folded[cue] = stronger[0]
        counted.append(rows if cue in folded else rows[uncovers(rows)])
    kept = pd.concat(counted).sort_index()
    kept = kept[(kept["stage"] == Stage.APART) | ~kept["cue"].isin(folded)]
    return kept.assign(folded_into=kept["cue"].map(folded))
