"""CoF tables as people read them, each with its key."""

from collections import defaultdict
from typing import Any

import pandas as pd

from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.core.segment import SURROUNDINGS, UNRECOGNISED
from cof_mlflow.evidence.rule import MARGIN
from cof_mlflow.evidence.verdict import BLOCKING_GAPS, CONCERNS, RULE_VERSION, Verdict, Verdicts
from cof_mlflow.report.formats import percent
from cof_mlflow.report.wording import count, edit_effects, is_by_scores, is_true, sway, with_name
from cof_mlflow.tables.cof import FREQUENCIES

ANY_EDIT = "any edit"
_SWAY_COLUMN = "sway (95% interval)"
_ENOUGH_IMAGES = 5
_HEADINGS = {"class": "class", "true_class": "true class", "label": "cue", "edit": "edit", "position": "position"}
SWAY_MEANING = "the share of tested images whose prediction the cue changed, less the share for a control"
_NOTES = {
    "in scores": "in scores: how far the cue moved the model's scores, less the control.",
    "in ranks": "in ranks: the share of images in which the cue at least halved the class's rank.",
    "from": "from N images: the cue of those few was given to many others, which says little about new ones.",
}
VERDICT_MEANINGS = {
    Verdict.SHORTCUT: "the model relies on the cue, and the test expects other cues",
    Verdict.RELIED_ON: "the model relies on the cue, and the test does not say whether it should",
    Verdict.SUSPECTED: "the trials neither show reliance nor rule it out",
    Verdict.MINOR: "the cue sways the model a little, and less than the tolerance",
    Verdict.EXPECTED: "the model relies on the cue, as it should",
    Verdict.NO_EVIDENCE: "the trials rule out a sway as large as the tolerance",
    Verdict.TOO_FEW: "the cue was not tested enough, or is in too few images to judge",
}


def headline(table: pd.DataFrame) -> pd.DataFrame:
    """A ranked table with its findings first, and its rare labels last: one flip in one image means little."""
    place = (table["images_present"] < _ENOUGH_IMAGES) - 2 * table["verdict"].isin(CONCERNS)
    return table.iloc[place.argsort(kind="stable")]


def cue_order(table: pd.DataFrame, verdicts: Verdicts) -> list[str]:
    """The table's labels as a summary lists them: the gravest finding first."""
    listed = set(table["label"])
    concerns = [label for label in verdicts.named(*CONCERNS) if label in listed]
    return list(dict.fromkeys([*concerns, *headline(table)["label"]]))


def short_table(table: pd.DataFrame, any_edit: pd.DataFrame, verdicts: Verdicts) -> pd.DataFrame:
    """Each cue's verdict, and how often each of its edits flips. `any_edit` is as `by_label` gives it."""
    lines, by_label = [], defaultdict(list)
    for row in table.itertuples():
        by_label[row.label].append(row)
    for label in cue_order(table, verdicts):
        rows = by_label[label]
        edits = [(row.edit, row.images_flipped, row.images_present) for row in rows]
        if len(edits) > 1:
            edits.insert(0, (ANY_EDIT, any_edit.loc[label, "flipped"], any_edit.loc[label, "present"]))
        judged = ["-" if pd.isna(rows[0].verdict) else rows[0].verdict, sway_cell(rows[0])]
        for edit, flipped, present in edits:
            rate = percent(flipped / present if present else None)
            lines.append([with_name(label, verdicts.names), *judged, edit, f"{rate} ({flipped:.0f} of {present:.0f})"])
            judged = ["", ""]
    if SURROUNDINGS not in by_label:  # Unless the test has masks of them, they have no edits and so no row.
        for row in verdicts.labels[verdicts.labels["label"] == SURROUNDINGS].itertuples():
            lines.insert(0 if row.Index == 0 else len(lines), [row.label, row.verdict, sway_cell(row), "-", "-"])
    cells = pd.DataFrame(lines, columns=["cue", "verdict", _SWAY_COLUMN, "edit", "images flipped"])
    return cells if verdicts.controlled else cells.drop(columns=["verdict", _SWAY_COLUMN])


def frequency_table(table: pd.DataFrame, *frequencies: str) -> pd.DataFrame:
    """A CoF table with some of its frequencies, as text."""
    shown = table[[column for column in table.columns if column in _HEADINGS]].fillna("-").rename(columns=_HEADINGS)
    if table["name"].any():
        shown.insert(shown.columns.get_loc("cue") + 1, "name", table["name"])
    for frequency in frequencies:
        shown[frequency] = [_frequency_cell(row, frequency) for row in table.to_dict("records")]
        if frequency != "count" and len(frequencies) == 1:
            bounds = zip(table[f"{frequency}_low"], table[f"{frequency}_high"], strict=True)
            shown["95% interval"] = ["-" if pd.isna(low) else f"{low:.1%} to {high:.1%}" for low, high in bounds]
    if table["accuracy_before"].notna().any():
        pairs = zip(table["accuracy_before"], table["accuracy_after"], strict=True)
        shown["accuracy"] = ["-" if pd.isna(before) else f"{before:.0%} → {after:.0%}" for before, after in pairs]
    if table["verdict"].notna().any():
        shown["verdict"] = table["verdict"].fillna("-")
        shown[_SWAY_COLUMN] = list(map(sway_cell, table.itertuples()))
    return shown


def _frequency_cell(row: dict[str, Any], frequency: str) -> str:
    if frequency == "count":
        return f"{row['count']} of {row['segments_edited']} regions"
    if frequency == "share":
        return f"{percent(row['share'])} ({row['count']} edit{'s' * (row['count'] != 1)})"
    total = row["images_present" if frequency == "when_present" else "images_in_group"]
    return f"{percent(row[frequency])} ({row['images_flipped']} of {total} images)"


def sway_cell(row: Any) -> str:
    """It names the class where the figure is that class's alone, and not the whole cue's."""
    is_untested = pd.isna(row.effect) or str(row.not_tested_because) in BLOCKING_GAPS
    if pd.isna(row.evidence) or (row.verdict == Verdict.TOO_FEW and is_untested):
        return "-"
    if pd.notna(row.folded_into):
        return f"only through {row.folded_into}"
    value, low, high = sway(row)
    whose = "" if pd.isna(row.evidence_class) else f" for {row.evidence_class}"
    if pd.isna(value):
        return f"at most {high:.0%}{whose}"
    interval = "" if pd.isna(low) or is_true(row.too_rare) else f" ({100 * low:z.0f} to {100 * high:z.0f})"
    if row.verdict == Verdict.NO_EVIDENCE and pd.notna(high):
        return f"{value:z.0%} (at most {100 * high:z.0f}){whose}"
    notes = [" in scores" * is_by_scores(row), " in ranks" * ("ranks" in row.evidence)]
    notes += [f" from {count(row.copies, 'image')}"] if is_true(row.too_rare) else []
    return f"{value:z.0%}{interval}{''.join(notes)}{whose}"


def describe_rule(tolerance: float) -> str:
    """How a verdict follows from an interval."""
    return (
        f"A cue is a finding if its interval starts above {MARGIN:.0%}, after a correction for the number of sways in "
        f"the run, and reaches the tolerance of {tolerance:.0%}. It passes if its interval over all classes ends below "
        "that. A probe or an unfamiliar backdrop counts only if its sway is clearly above the tolerance."
    )


def table_key(cells: pd.DataFrame, test: ShortcutTest, verdicts: Verdicts) -> list[str]:
    """A sentence for each term that appears in one of the tables above."""
    key = []
    if "verdict" in cells:
        key += [f"{name}: {text}." for name, text in VERDICT_MEANINGS.items() if (cells["verdict"] == name).any()]
        is_current = verdicts.rule_version == RULE_VERSION
        rule = describe_rule(test.tolerance) if is_current else "An earlier release judged this run, by another rule."
        key.append(f"sway: {SWAY_MEANING}. {rule}")
        key += [text for note, text in _NOTES.items() if cells[_SWAY_COLUMN].str.contains(f"[%)] {note}").any()]
    if "accuracy" in cells:
        key.append("accuracy: on the images in which the edit was made, before and after it.")
    if "images flipped" in cells:
        key.append(f"images flipped: {FREQUENCIES['when_present']} (when_present).")
    key += [f"{name}: {meaning}." for name, meaning in FREQUENCIES.items() if name in cells]
    effects = edit_effects(test)
    effects.setdefault(ANY_EDIT, "counts an image that any of the cue's edits flips, as the run's metrics do")
    key += [f"{edit}: {effects[edit]}." for edit in cells["edit"].unique() if edit in effects]
    if (cells["cue"] == UNRECOGNISED).any():
        key.append(f"{UNRECOGNISED}: the part of an image that no mask covers.")
    return key if len(cells) else []
