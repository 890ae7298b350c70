"""The verdicts of a run, and how they join a CoF table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

import pandas as pd

from cof_mlflow.core.segment import UNRECOGNISED, CueKind
from cof_mlflow.cues.looks import cue_names
from cof_mlflow.cues.probes import probe_names

RULE_VERSION = 3  # It is stored with a run's verdicts. Raise it when the same trials could get another verdict.


class Verdict(StrEnum):
    """Whether the model relies on a cue. The gravest comes first."""

    SHORTCUT = "shortcut"
    RELIED_ON = "relied on"
    SUSPECTED = "suspected"
    MINOR = "minor"
    EXPECTED = "expected"
    NO_EVIDENCE = "no evidence"
    TOO_FEW = "too few"


FINDINGS = (Verdict.SHORTCUT, Verdict.RELIED_ON)
CONCERNS = (*FINDINGS, Verdict.SUSPECTED)


class Gap(StrEnum):
    """Why a cue has the verdict `too few`. The last three do not hold a model back."""

    COVERS_PICTURE = "its masks cover nearly the whole picture"
    EDITS_FAILED = "over a tenth of its edits failed"
    NO_ROOM = "its control changes nearly every prediction too"
    FEW_TRIALS = "it was tried on too few images"
    RARE = "it is in too few images to say anything about new ones"
    UNSETTLED_PROBE = "its trials show no clear pull, and a probe need not be cleared"
    UNSETTLED_PART = "it is a part of the surroundings, and shows no clear sway alone"


CLEARING = (Verdict.MINOR, Verdict.NO_EVIDENCE)
BLOCKING_GAPS = (Gap.COVERS_PICTURE, Gap.EDITS_FAILED, Gap.NO_ROOM, Gap.FEW_TRIALS)
_LEAST_CLASS = 10  # A stray copy of a mark in another class bounds nothing.


# The columns that a CoF table gets beside its verdict. Stored names call the sway `gain` and the experiment `evidence`.
EVIDENCE_COLUMNS = [
    *("evidence", "recipients", "effect", "control", "p_value", "evidence_class", "evidence_edit", "trials"),
    *("gain_low", "gain_high", "score_gain", "unseen", "more_images", "not_tested_because"),
    *("by_scores", "score_gain_low", "score_gain_high", "turns_class_off", "copies", "too_rare", "folded_into"),
]


@dataclass(frozen=True)
class Verdicts:
    """Both frames have the columns of `schema.VERDICTS`, which describe the one experiment that speaks for each row.

    Its `evidence_class` is null if it pools the classes. `turns_class_off` says that the cue makes the model
    withhold that class.
    """

    labels: pd.DataFrame  # A row for each cue, the gravest first.
    classes: pd.DataFrame  # A row for each cue in each class.
    kinds: Mapping[str, CueKind] = field(default_factory=dict)  # Of a scan's concepts and looks, by label.
    rule_version: int = RULE_VERSION
    names: Mapping[str, str] = field(default_factory=dict)  # What each cue looks like, by label, where that is clear.

    @classmethod
    def of(cls, rows: pd.DataFrame, kinds: Mapping[str, CueKind], rule_version: int = RULE_VERSION) -> "Verdicts":
        is_whole_cue = rows["class"].isna()
        cues, classes = (rows[chosen].reset_index(drop=True) for chosen in (is_whole_cue, ~is_whole_cue))
        return cls(cues, classes, kinds, rule_version)

    def with_names(self, of_concepts: Mapping[str, str]) -> "Verdicts":
        return replace(self, names=cue_names(self.kinds, of_concepts) | probe_names(self.kinds))

    @property
    def folded(self) -> dict[str, str]:
        """In a run of an earlier release, the cues that swayed the model only through findings, each with those."""
        return dict(self.labels[["label", "folded_into"]].dropna().to_numpy())

    @property
    def rows(self) -> pd.DataFrame:
        return pd.concat([self.labels, self.classes], ignore_index=True)

    @property
    def controlled(self) -> bool:
        """False for a run without controls, which has no verdicts."""
        return not self.labels.empty

    @property
    def tested(self) -> pd.DataFrame:
        return self.labels[self.labels["verdict"] != Verdict.TOO_FEW]

    @property
    def cleared(self) -> pd.DataFrame:
        """The cues that the test does not expect, and whose sway is known to be within the tolerance."""
        return self._unexpected(*CLEARING)

    @property
    def cleared_in_data(self) -> pd.DataFrame:
        """Those of them that the images have. Probes alone clear no model."""
        return self.cleared[self.cleared["label"].map(self.kinds) != CueKind.PROBE]

    @property
    def untested(self) -> pd.DataFrame:
        """The cues that the test does not expect, and that were not tested."""
        rows = self._unexpected(Verdict.TOO_FEW)
        return rows[rows["not_tested_because"].fillna(Gap.FEW_TRIALS.value).isin(BLOCKING_GAPS)]

    @property
    def rare(self) -> pd.DataFrame:
        """The cues that the test does not expect, that had too few trials to be cleared, and did not sway in those."""
        rows = self._unexpected(Verdict.TOO_FEW)
        return rows.drop(self.untested.index)

    @property
    def weakest_class(self) -> pd.Series | None:
        """The row of `classes` with the highest bound, among the cleared cues that the images have."""
        rows = self.classes[self.classes["label"].isin(self.cleared_in_data["label"]) & ~self.classes["expected"]]
        rows = rows[~rows["is_part"].fillna(False)].dropna(subset="gain_high")
        rows = large if len(large := rows[rows["copies"] >= _LEAST_CLASS]) else rows
        return rows.loc[rows["gain_high"].idxmax()] if len(rows) else None

    @property
    def parts(self) -> pd.DataFrame:
        """The large regions of the surroundings."""
        return self.labels[self.labels["is_part"].fillna(False)]

    @property
    def leading(self) -> list[str]:
        """The cues that head a scan's table. There the frequencies mislead, since a look is no edit of a region."""
        return self.named(*CONCERNS) if self.kinds else []

    def named(self, *verdicts: Verdict) -> list[str]:
        """The cues with one of these verdicts, the strongest first."""
        return list(self.labels.loc[self.labels["verdict"].isin(verdicts), "label"])

    def _unexpected(self, *verdicts: Verdict) -> pd.DataFrame:
        return self.labels[self.labels["verdict"].isin(verdicts) & ~self.labels["expected"]]


def with_verdicts(table: pd.DataFrame, verdicts: Verdicts, of_class: str | None = None) -> pd.DataFrame:
    """A CoF table with each row's verdict and evidence. Rows of one predicted class get that class's."""
    judged, keys = verdicts.labels, ["label"]
    if "class" in table:
        judged, keys = verdicts.classes, ["label", "class"]
    elif of_class is not None:
        judged = verdicts.classes[verdicts.classes["class"] == of_class]
    judged = judged[[*keys, "verdict", *EVIDENCE_COLUMNS]].astype(dict.fromkeys(keys, str))
    table = table.merge(judged, how="left", on=keys)
    untested = table["verdict"].isna() & verdicts.controlled & (table["label"] != UNRECOGNISED)
    names = table["label"].map(lambda label: verdicts.names.get(label, ""))
    return table.assign(verdict=table["verdict"].mask(untested, Verdict.TOO_FEW.value), name=names)


def cue_verdicts(rows: pd.DataFrame, verdicts: Verdicts) -> pd.Series:
    """The verdict of every cue in the rows, by label."""
    return with_verdicts(rows[["label"]].drop_duplicates(), verdicts).set_index("label")["verdict"]
