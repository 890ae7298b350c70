"""A run's summary metrics."""

import pandas as pd

from cof_mlflow._util.hashing import slug
from cof_mlflow.config.shortcut_test import EVERY_CLASS, Expect, expected_mask
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.evidence.sways import cue_sways
from cof_mlflow.evidence.verdict import Verdict, Verdicts
from cof_mlflow.tables.cof import by_label
from cof_mlflow.tables.groups import worst_group
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import explained_images, single_edits

MAX_LABEL_METRICS = 200


def run_metrics(run: RunTables, expect: dict[str, list[str]], verdicts: Verdicts) -> dict[str, float]:
    """The run's `cof_*` metrics. An undefined one is left out, because a logged model would show NaN as 0."""
    explained, edits = explained_images(run.images), run.by_image
    metrics = {
        "cof_images": len(explained),
        "cof_images_skipped": len(run.images) - len(explained),
        "cof_edits_failed": (edits["tried"] - edits["made"]).sum(),
        "cof_counterfactual_rate": (edits["flips"] > 0).sum() / len(explained),
        "cof_counterfactuals_per_image": edits["flips"].sum() / len(explained),
        "cof_accuracy": explained["correct"].mean(),
    }
    if (worst := worst_group(run.images)) is not None:
        metrics["cof_worst_group_accuracy"] = worst["accuracy"]
    if not explained["annotated"].all():
        metrics["cof_images_without_mask"] = (~explained["annotated"]).sum()
    if expect:
        flipped = sum(_flipped_unexpectedly(piece.results, expect) for piece in run.pieces())
        metrics["cof_shortcut_rate"] = flipped / len(explained)
    if expect and len(verdicts.tested):
        metrics["cof_suspected"] = len(verdicts.named(Verdict.SUSPECTED))
        metrics["cof_shortcuts"] = len(verdicts.named(Verdict.SHORTCUT))
    # Labels are chosen by how often they occur and never by the model's results, so that all versions have the same
    # keys.
    labels = by_label(run).sort_values("images", ascending=False, kind="stable").head(MAX_LABEL_METRICS)
    metrics |= {f"cof_when_present/{slug(label)}": rate for label, rate in labels["when_present"].items()}
    sways = cue_sways(verdicts)
    named = sways.sort_values("images", ascending=False, kind="stable").head(MAX_LABEL_METRICS)
    metrics |= {f"cof_sway/{slug(label)}": sway for label, sway in named["sway"].items()}
    # A probe or a rare mark that got no verdict has only a noisy figure, which must not decide the order of versions.
    metrics["cof_sway"] = sways.loc[~sways["expected"] & (sways["verdict"] != Verdict.TOO_FEW), "sway"].clip(0).max()
    return {key: float(value) for key, value in metrics.items() if pd.notna(value)}


def _flipped_unexpectedly(results: pd.DataFrame, expect: Expect) -> int:
    """The number of images that the edit of an unexpected label flips."""
    flips = without_expected_crossings(single_edits(results).query("flip"), expect)
    return int(flips.loc[flips["counterfactual"].astype(bool) & unexpected(flips, expect), "image_id"].nunique())


def unexpected(rows: pd.DataFrame, expect: Expect) -> pd.Series:
    """Whether each row's label is one that the model should not rely on for the class it predicted.

    A multi-label model may change any of its classes, so there a label must be expected for them all.
    """
    if rows["original_classes"].notna().any():
        expect = {EVERY_CLASS: expect.get(EVERY_CLASS, [])}
    return ~expected_mask(rows, expect) & (rows["label"] != UNRECOGNISED)


def without_expected_crossings(results: pd.DataFrame, expect: Expect) -> pd.DataFrame:
    """For a multi-label model, an edit stays a counterfactual only if it changed a class that does not expect it."""
    rows = results.loc[results["edited_classes"].notna(), ["label", "original_classes", "edited_classes"]]
    is_legitimate = [
        all(label in expect.get(name, []) for name in set(before) ^ set(after))
        for label, before, after in rows.itertuples(index=False)
    ]
    legitimate = results.index.isin(rows.index[is_legitimate])
    return results.assign(counterfactual=results["counterfactual"].mask(legitimate, False))
