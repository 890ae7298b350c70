"""A comparison as people read it: a sentence, a short table and a plot."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cof_mlflow.evidence.verdict import FINDINGS, Verdict
from cof_mlflow.report.formats import percent
from cof_mlflow.report.plots import COLOURS, clip, save
from cof_mlflow.report.wording import quoted
from cof_mlflow.tables.comparison import Judgement

MOST_LABELS = 15
KEY = [
    "baseline, candidate: the share of the images with the cue whose prediction some edit of it changes (flips).",
    "stopped, started flipping: images that only one of them flips; (wrong) are those that the candidate gets wrong.",
]
_VALUED = (Judgement.WORSE, Judgement.BETTER)
_VERBS = {
    Judgement.WORSE: "is worse than {} on",
    Judgement.BETTER: "is better than {} on",
    Judgement.MORE: "relies more than {} on",
    Judgement.LESS: "relies less than {} on",
}


def points(change: float) -> str:
    return f"{100 * change:+.1f}"


def sentence(rows: pd.DataFrame, baseline: str, collapsed_class: str | None) -> str:
    """`rows` are one candidate's, the clearest change first."""
    top = rows.iloc[0]
    name, parts = top["candidate_model"], []
    if collapsed_class is not None:
        parts.append(f"{name} calls (nearly) every image '{collapsed_class}', so a low flip rate is no merit.")
    for judgement, verb in _VERBS.items():
        if len(changed := rows[rows["judgement"] == judgement]) and (judgement in _VALUED or not parts):
            parts.append(f"{name} {verb.format(baseline)} {quoted(changed['label'])}: {_evidence(changed.iloc[0])}.")
    if not parts:
        parts.append(f"No cue's flip rate differs beyond noise between {baseline} and {name}.")
    if len(remaining := rows.loc[(rows[["baseline_verdict", "candidate_verdict"]] == Verdict.SHORTCUT).all(axis=1)]):
        parts.append(f"Both take a shortcut through {quoted(remaining['label'])}.")
    if pd.notna(top["accuracy_change"]):
        verb = "does not clearly change" if top["accuracy_trend"] == "unclear" else f"gets {top['accuracy_judgement']}"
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
    before, after = row["baseline_verdict"], row["candidate_verdict"]
    text = (
        f"editing '{row['label']}' flips {percent(row['candidate'])} of its images, against {percent(row['baseline'])}"
    )
    verdicts = f"goes from '{before}' to '{after}'"
    if row["trend"] == "unclear":  # Removing a cue may change little, where adding it does.
        return f"the verdict on '{row['label']}' {verdicts}"
    return f"{text}, and the verdict {verdicts}" if _differ(before, after) else text


def _differ(before: Any, after: Any) -> bool:
    return bool(pd.notna(before) and pd.notna(after) and before != after)


def by_importance(table: pd.DataFrame) -> pd.DataFrame:
    """Changes for the worse come first, then other changes, then the findings that stay."""
    place = table["judgement"].map([*_VERBS, Judgement.UNCLEAR].index)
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
            *_change(row.baseline, row.candidate, row.change, row.low, row.high),
            f"{row.fixed} ({row.fixed_wrong:.0f} wrong)" if row.fixed_wrong > 0 else str(row.fixed),
            str(row.broken),
        ]
        for row in by_importance(rows).head(MOST_LABELS).itertuples()
    ]
    top = rows.iloc[0]
    if pd.notna(top["accuracy_change"]):
        figures = top[["baseline_accuracy", "candidate_accuracy", "accuracy_change", "accuracy_low", "accuracy_high"]]
        lines.append(["(accuracy)", top["accuracy_judgement"], "", *_change(*figures), "-", "-"])
    figures = ["baseline", "candidate", "points (95% interval)", "stopped flipping", "started flipping"]
    return pd.DataFrame(lines, columns=["cue", "change", "verdict", *figures])


def _change(before: float, after: float, change: float, low: float, high: float) -> list[str]:
    return [percent(before), percent(after), f"{points(change)} ({points(low)} to {points(high)})"]


def plot_changes(table: pd.DataFrame, baseline: str, file: Path) -> None:
    labels = list(table.sort_values("p_value", kind="stable")["label"].unique()[:MOST_LABELS])
    candidates = table.groupby("candidate_run_id", sort=False)
    figure = Figure(figsize=(8, 1.8 + 0.22 * len(labels) * (len(candidates) + 0.5)), layout="constrained")
    axes = figure.subplots()
    for number, (_, rows) in enumerate(candidates):
        rows = rows[rows["label"].isin(labels)]
        heights = rows["label"].map(labels.index) + 0.7 * ((number + 0.5) / len(candidates) - 0.5)
        spans = 100 * (rows["change"] - rows["low"]), 100 * (rows["high"] - rows["change"])
        name = clip(rows["candidate_model"].iloc[0])
        if pd.notna(accuracy := rows["accuracy_change"].iloc[0]):
            name += f" (accuracy {points(accuracy)} points)"
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "fmt": "osD^v"[number % 5], "capsize": 3}
        axes.errorbar(100 * rows["change"], heights, xerr=spans, label=name.replace("$", r"\$").lstrip("_"), **style)
    axes.axvline(0, color="grey", linewidth=1)
    axes.set_yticks(range(len(labels)), map(clip, labels), parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel("Change in the share of images that editing the cue flips, in points, with its 95% interval")
    axes.set_title(f"Against {clip(baseline, 60)}", loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower left", frameon=False)
    save(figure, file)
