"""A review of a run that an earlier rule judged. It applies new names and expectations, and judges nothing again."""

from collections.abc import Mapping

import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, ShortcutTest, cue_kinds, expected_labels, expected_mask
from cof_mlflow.evidence.verdict import CONCERNS, Verdict, Verdicts


def relabelled(verdicts: Verdicts, names: Mapping[str, str], test: ShortcutTest) -> Verdicts:
    """`test` is the reviewed one. Cues that get one name get the gravest of their verdicts."""
    rows, accepted = verdicts.rows, expected_labels(test.expect)
    rows = rows.assign(label=rows["label"].replace(dict(names)), original_class=rows["class"])
    # A cue that swayed the model only through a finding is no longer explained by it once that is accepted.
    is_uncovered = pd.Series(
        [
            pd.notna(through) and any(names.get(one, one) in accepted for one in through.split(" and "))
            for through in rows["folded_into"]
        ],
        dtype=bool,
    )
    verdict = rows["verdict"].mask(is_uncovered, Verdict.SUSPECTED.value)
    is_concern, is_expected = verdict.isin(CONCERNS), expected_mask(rows, test.expect).fillna(False).astype(bool)
    # The row of a whole cue is accepted with the classes in which it was seen, unless it pools them.
    in_classes = rows["class"].notna() & is_concern
    all_accepted = rows["label"].map(is_expected[in_classes].groupby(rows["label"]).all()).eq(True)
    is_expected |= rows["class"].isna() & is_concern & all_accepted & rows["evidence_class"].notna()
    is_expected |= rows["label"].isin(test.expect.get(EVERY_CLASS, []))
    is_withdrawn = rows["expected"].fillna(False) & ~rows["label"].isin(accepted)
    verdict = verdict.mask(is_withdrawn & (verdict == Verdict.EXPECTED), Verdict.RELIED_ON.value)
    verdict = verdict.replace(Verdict.RELIED_ON.value, Verdict.SHORTCUT.value) if test.expect else verdict
    rows = rows.assign(
        verdict=verdict.mask(is_concern & is_expected, Verdict.EXPECTED.value),
        expected=is_expected | (rows["expected"].fillna(False) & ~is_concern & ~is_withdrawn),
        folded_into=rows["folded_into"].mask(is_uncovered),
    )
    rows = rows.sort_values("verdict", key=lambda column: column.map(list(Verdict).index), kind="stable")
    return Verdicts.of(rows.drop_duplicates(["label", "class"]), cue_kinds(test), verdicts.rule_version)
