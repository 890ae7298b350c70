"""Each cue's sway, as the metrics, `compare`, the gate and `repair` all read it from a run's verdicts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.evidence.interval import lower_bound, upper_bound
from cof_mlflow.evidence.rule import ALPHA, MARGIN
from cof_mlflow.evidence.verdict import CONCERNS, Verdicts

_FIGURES = ["evidence_class", "effect", "control", "trials", "recipients", "copies", "effective_size", "too_rare"]
_CHANGE_COLUMNS = ["label", "class", "is_expected", "baseline", "candidate", "change", "low", "high"]


def with_sways(verdicts: Verdicts) -> pd.DataFrame:
    """The verdicts' rows that have trials, with their `sway`, and the `bound` that a limit must not be under.

    A part that was cleared with the surroundings has their figures. A rare cue that shows no sway says little about
    new copies, so its bound is that of its own.
    """
    rows = verdicts.rows.assign(key=lambda rows: rows["class"].fillna(""))
    whole = rows[rows["label"] == SURROUNDINGS].set_index("key")[_FIGURES]
    takes_over = rows["is_part"].fillna(False) & rows["effect"].isna() & rows["unseen"].notna()
    if takes_over.any() and len(whole):
        rows.loc[takes_over, _FIGURES] = whole.reindex(rows.loc[takes_over, "key"]).set_axis(rows.index[takes_over])
    rows = rows[rows["effect"].notna() & (rows["trials"].fillna(0) > 0)]
    rows = rows.assign(sway=rows["effect"] - rows["control"].fillna(0))
    at_hand = rows["sway"] + _half_widths(rows, ALPHA / 2)[1]
    is_rare = rows["too_rare"].fillna(False) & ~rows["verdict"].isin(CONCERNS)
    return rows.assign(bound=rows["gain_high"].mask(is_rare, at_hand).fillna(1))


def cue_sways(verdicts: Verdicts) -> pd.DataFrame:
    """The same for whole cues, by label."""
    rows = with_sways(verdicts)
    return rows[rows["class"].isna()].set_index("label")


def within_limits(verdicts: Verdicts, limits: Mapping[str, float]) -> set[str]:
    """The findings and suspicions whose sway is surely within their limit. The surroundings take their parts along."""
    bounds, concerns = cue_sways(verdicts)["bound"], verdicts.named(*CONCERNS)
    within = {label for label in concerns if bounds.get(label, 1) <= limits.get(label, -1)}
    return within.union(set(concerns).intersection(verdicts.parts["label"]) if SURROUNDINGS in within else ())


def sway_changes(baseline: Verdicts, candidate: Verdicts) -> pd.DataFrame:
    """For each cue that both runs tried: both sways, and their difference from `low` to `high`.

    They are those of a `class` in which the cue has become clearly stronger, or else of the largest sway. Classes that
    expect the cue in the candidate's test come last. Each run chose its trials by its own predictions, so they are not
    paired. The intervals allow for the number of sways that could have changed.
    """
    sides = [with_sways(verdicts).set_index(["label", "key"]) for verdicts in (baseline, candidate)]
    rows = pd.concat(sides).reset_index()
    rows = rows[(rows["key"] == "") | rows["verdict"].isin(CONCERNS)]
    keys = dict.fromkeys(zip(rows["label"], rows["evidence_class"].fillna(""), strict=True))
    keys = {key: None for key in keys if all((key[0], "") in side.index for side in sides)}
    if not keys:
        return pd.DataFrame(columns=_CHANGE_COLUMNS)
    before, after = (
        side.loc[[key if key in side.index else (key[0], "") for key in keys]].reset_index(drop=True) for side in sides
    )
    largest = np.maximum(before["sway"], after["sway"])
    error = ALPHA / 2 / max(1, (largest > MARGIN).sum())
    (before_down, before_up), (after_down, after_up) = (_half_widths(side, error) for side in (before, after))
    change = after["sway"] - before["sway"]
    low = (change - np.hypot(after_down, before_up)).clip(lower=np.minimum(change, -1))
    high = (change + np.hypot(after_up, before_down)).clip(upper=np.maximum(change, 1))
    labels, names = [label for label, _ in keys], [name or None for _, name in keys]
    columns = [labels, names, after["expected"].eq(True), before["sway"], after["sway"], change, low, high]
    table = pd.DataFrame(dict(zip(_CHANGE_COLUMNS, columns, strict=True))).assign(is_worse=low > 0, largest=largest)
    table = table.sort_values(["is_expected", "is_worse", "largest"], ascending=[True, False, False], kind="stable")
    return table.drop_duplicates("label")[_CHANGE_COLUMNS]


def _half_widths(rows: pd.DataFrame, error: float) -> tuple[pd.Series, pd.Series]:
    """A row does not say how often a change and its control agreed. Taking them for independent is safe."""
    effect, control = rows["effect"].astype(float), rows["control"].astype(float).fillna(0)
    changed = rows[["trials", "recipients"]].astype(float).min(axis=1)
    size = rows["effective_size"].astype(float).fillna(rows["copies"].astype(float))
    size = size.mask(rows["too_rare"].eq(True)).fillna(changed)
    counts = effect * (1 - control), control * (1 - effect), size, error
    return rows["sway"] - lower_bound(*counts), upper_bound(*counts) - rows["sway"]
