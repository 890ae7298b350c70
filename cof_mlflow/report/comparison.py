"""A comparison as people read it: a sentence, a short table and a plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cof_mlflow.evidence.verdict import FINDINGS, Verdict
from cof_mlflow.report.formats import percent
from cof_mlflow.report.plots import COLOURS, clip, save
from cof_mlflow.report.wording import listed, quoted
from cof_mlflow.tables.comparison import SWAY, Judgement

MOST_LABELS = 15
KEY = [
    "measure: the cue's sway or, where a run has no trials of it, the share of its images that an edit flips. A change "
    "is clear if its interval, which allows for the number of cues, leaves out 0.",
    "stopped, started flipping: images that only one of them flips; (wrong) are those that the candidate gets wrong.",
]
_VALUED = (Judgement.WORSE, Judgement.BETTER)
_VERBS = {
    Judgement.BETTER: "is better than {} on",
    Judgement.WORSE: "is worse than {} on",
    Judgement.MORE: "relies more than {} on",
    Judgement.LESS: "relies less than {} on",
}


def points(change: float) -> str:
    return f"{100 * change:+.1f}"


def measured(row: Mapping[str, Any]) -> str:
    """As in `sway for horse`."""
    return str(row["measure"]) + (f" for {row['measure_class']}" if pd.notna(row["measure_class"]) else "")


def sentence(rows: pd.DataFrame, conditions: pd.DataFrame, baseline: str, collapsed_class: str | None) -> str:
    """`rows` are one candidate's, the largest change first. The opening names both what is better and what is worse."""
    top, changed = rows.iloc[0], {judgement: rows[rows["judgement"] == judgement] for judgement in _VERBS}
    name, parts, shown = top["candidate_model"], [], list[tuple[Judgement, str]]()
    if collapsed_class is not None:
        parts.append(f"{name} calls (nearly) every image '{collapsed_class}', so a low sway is no merit.")
    for judgement, verb in _VERBS.items():
        things = [f"'{label}'" for label in changed[judgement]["label"]]
        things += ["accuracy"] * (top["accuracy_judgement"] == judgement)
        things += [
            f"accuracy under {name}" for name in conditions.loc[conditions["judgement"] == judgement, "condition"]
        ]
        if things and (judgement in _VALUED or not (shown or parts)):
            shown.append((judgement, f"{verb.format(baseline)} {listed(things)}"))
    if shown:
        parts.append(f"{name} {', but '.join(text for _, text in shown)}.")
        parts += [_evidence(changed[judgement].iloc[0]) for judgement, _ in shown if len(changed[judgement])]
    elif not parts:
        parts.append(f"No cue differs beyond noise between {baseline} and {name}.")
    if len(remaining := rows.loc[(rows[["baseline_verdict", "candidate_verdict"]] == Verdict.SHORTCUT).all(axis=1)]):
        parts.append(f"Both take a shortcut through {quoted(remaining['label'])}.")
    if pd.notna(top["accuracy_change"]):
        is_unclear = top["accuracy_judgement"] == Judgement.UNCLEAR
        verb = "does not clearly change" if is_unclear else f"gets {top['accuracy_judgement']}"
        parts.append(
            f"Accuracy {verb}, from {percent(top['baseline_accuracy'])} to {percent(top['candidate_accuracy'])}."
        )
    if pd.notna(top.get("candidate_worst_group")):
        before, after = (
            f"{percent(top[f'{side}_worst_group_accuracy'])} ('{top[f'{side}_worst_group']}')"
            for side in ("baseline", "candidate")
        )
        parts.append(f"In the worst group it goes from {before} to {after}.")
    return " ".join(parts)


def _evidence(row: pd.Series) -> str:
    what = "sway" if row["measure"] == SWAY else "flip rate"
    whose = f" for '{row['measure_class']}'" if pd.notna(row["measure_class"]) else ""
    change = f"goes from {percent(row['measure_baseline'])} to {percent(row['measure_candidate'])}"
    return f"The {what} of '{row['label']}'{whose} {change}."


def by_importance(table: pd.DataFrame) -> pd.DataFrame:
    """Changes for the worse come first, then other changes, then the findings that stay."""
    place = table["judgement"].map([*_VALUED, Judgement.MORE, Judgement.LESS, Judgement.UNCLEAR].index)
    calm = ~table[["baseline_verdict", "candidate_verdict"]].isin(FINDINGS).any(axis=1)
    return table.loc[table.assign(place=place, calm=calm).sort_values(["place", "calm"], kind="stable").index]


def sections(table: pd.DataFrame, findings: list[str]) -> list[tuple[str, pd.DataFrame]]:
    """Each candidate's sentence and short table."""
    candidates = table.groupby("candidate_run_id", sort=False)
    return [(finding, cells(rows)) for finding, (_, rows) in zip(findings, candidates, strict=True)]


def cells(rows: pd.DataFrame) -> pd.DataFrame:
    """One candidate's leading labels, and accuracy last."""
    lines = [
        [
            row.label,
            row.judgement,
            " → ".join(pd.Series([row.baseline_verdict, row.candidate_verdict]).dropna().unique()),
            measured(row._asdict()),
            *_change(
                row.measure_baseline, row.measure_candidate, row.measure_change, row.measure_low, row.measure_high
            ),
            f"{row.fixed} ({row.fixed_wrong:.0f} wrong)" if row.fixed_wrong > 0 else str(row.fixed),
            str(row.broken),
        ]
        for row in by_importance(rows).head(MOST_LABELS).itertuples()
    ]
    top = rows.iloc[0]
    if pd.notna(top["accuracy_change"]):
        figures = top[["baseline_accuracy", "candidate_accuracy", "accuracy_change", "accuracy_low", "accuracy_high"]]
        lines.append(["(accuracy)", top["accuracy_judgement"], "", "", *_change(*figures), "-", "-"])
    figures = ["baseline", "candidate", "points (95% interval)", "stopped flipping", "started flipping"]
    return pd.DataFrame(lines, columns=["cue", "change", "verdict", "measure", *figures])


def _change(before: float, after: float, change: float, low: float, high: float) -> list[str]:
    return [percent(before), percent(after), f"{points(change)} ({points(low)} to {points(high)})"]


def plot_changes(table: pd.DataFrame, baseline: str, file: Path) -> None:
    labels = list(by_importance(table)["label"].unique()[:MOST_LABELS])
    candidates = table.groupby("candidate_run_id", sort=False)
    figure = Figure(figsize=(8, 1.8 + 0.22 * len(labels) * (len(candidates) + 0.5)), layout="constrained")
    axes = figure.subplots()
    for number, (_, rows) in enumerate(candidates):
        rows = rows[rows["label"].isin(labels)]
        heights = rows["label"].map(labels.index) + 0.7 * ((number + 0.5) / len(candidates) - 0.5)
        spans = (
            100 * (rows["measure_change"] - rows["measure_low"]),
            100 * (rows["measure_high"] - rows["measure_change"]),
        )
        name = clip(rows["candidate_model"].iloc[0])
        if pd.notna(accuracy := rows["accuracy_change"].iloc[0]):
            name += f" (accuracy {points(accuracy)} points)"
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "fmt": "osD^v"[number % 5], "capsize": 3}
        axes.errorbar(
            100 * rows["measure_change"], heights, xerr=spans, label=name.replace("$", r"\$").lstrip("_"), **style
        )
    axes.axvline(0, color="grey", linewidth=1)
    axes.set_yticks(range(len(labels)), map(clip, labels), parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel("Change in the cue's sway (without trials, its flips), in points, with its 95% interval")
    axes.set_title(f"Against {clip(baseline, 60)}", loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower left", frameon=False)
    save(figure, file)
