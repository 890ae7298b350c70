"""The gate's checks. Each yields what it found, and none passes on missing evidence."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from cof_mlflow._util.errors import format_names, suggest_name
from cof_mlflow.analysis.cof import counted_names
from cof_mlflow.analysis.comparison import collapsed_class
from cof_mlflow.analysis.run_tables import Piece, RunTables
from cof_mlflow.analysis.selection import counted_edits, distinct_images, single_edits
from cof_mlflow.analysis.statistics import ratio_interval
from cof_mlflow.config.shortcut_test import Expect, expected_mask
from cof_mlflow.core.prediction import MODEL_FAILED
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import UNRECOGNISED, CueKind
from cof_mlflow.verdicts.rule import ALPHA, MARGIN
from cof_mlflow.verdicts.verdict import Verdict, Verdicts

MIN_IMAGES, MAX_MISSING = 20, 0.1
_MAX_WITHOUT_SEGMENTS = 0.25
_NEARLY_ALL = 0.95
_LEAST_CLASS = 5  # A smaller class may lack its masks.
RELIES_ON_NOTHING = "No region sways the model, not even its subject, so something that was not tested decides."


class Check(NamedTuple):
    name: str
    passed: bool
    reason: str


class Inconclusive(Check):
    """A check that did not pass for lack of evidence, and not because of what the model did."""


def inconclusive(name: str, reason: str) -> Check:
    return Inconclusive(name, False, reason)


def check_evidence(run: RunTables, expect: Expect, whose: str = "The run") -> Iterator[Check]:
    """Whether the run reached enough of its images for any check to mean something."""
    for gap in _gaps(run, expect):
        yield inconclusive("evidence", f"{whose} {gap}")


def _gaps(run: RunTables, expect: Expect) -> Iterator[str]:
    skipped, images = run.images["error"].notna(), distinct_images(run.images)
    counts = Counter[str]()
    for piece in run.pieces():
        counts.update(_count_gaps(piece, expect))
    if skipped.mean() > MAX_MISSING:
        yield f"skipped {skipped.sum()} of {len(skipped)} images, over 10%."
    if not counts["edits"]:
        yield "found no segment to edit."
    elif counts["failed edits"] / counts["edits"] > MAX_MISSING:
        yield f"has {counts['failed edits']} failed edits of {counts['edits']}, over 10%."
    if counts["failed transplants"] / max(1, counts["transplants"]) > MAX_MISSING:
        failed = f"{counts['failed transplants']} of {counts['transplants']}"
        yield f"has {failed} transplants on which the model failed, over 10%."

    unmasked = ~images["annotated"].fillna(True).astype(bool)
    by_class = unmasked.groupby(images["class"]).agg(["mean", "size"])
    if unmasked.mean() > MAX_MISSING:
        yield (
            f"has no masks for {unmasked.sum()} of {len(images)} images, so a cue in those would go unseen. "
            "List every image in the masks file, also those in which nothing is marked."
        )
    elif len(lost := by_class[(by_class["mean"] > 0.5) & (by_class["size"] >= _LEAST_CLASS)]):
        yield f"has no masks for most of the images called {format_names(lost.index)}."
    elif counts["expected edits"]:
        if counts["bare images"] / len(images) > _MAX_WITHOUT_SEGMENTS:
            yield f"found no segment, not even the expected one, in {counts['bare images']} of {len(images)} images."
    elif expect and counts["flips by the rest"] / max(1, counts["edits of the rest"]) > MAX_MISSING:
        yield (
            f"never edited an expected region, and editing what no mask covers flips {counts['flips by the rest']} of "
            f"{counts['edits of the rest']} images. Give the subject a mask, so that it can be told from a cue."
        )


def _count_gaps(piece: Piece, expect: Expect) -> dict[str, int]:
    results, edits = piece.results, single_edits(piece.results)
    errors = results.loc[results["role"].isin([Role.TRANSPLANT, Role.TRANSPLANT_CONTROL, Role.SWAP]), "error"]
    is_rest = edits["label"] == UNRECOGNISED
    return {
        "edits": len(edits),
        "failed edits": (~edits["made"]).sum(),
        "transplants": len(errors),
        "failed transplants": errors.str.startswith(MODEL_FAILED, na=False).sum(),
        "expected edits": (expected_mask(edits, expect) & ~is_rest).sum(),
        "bare images": (~distinct_images(piece.images)["image_id"].isin(edits.loc[~is_rest, "image_id"])).sum(),
        "edits of the rest": is_rest.sum(),
        "flips by the rest": (edits["flip"] & is_rest).sum(),
    }


def check_classes(run: RunTables, baseline: RunTables | None = None) -> Iterator[Check]:
    """A model that gives one class whatever it sees has no flips, which is no merit."""
    name = collapsed_class(run.images, baseline.images if baseline else None)
    images = distinct_images(run.images)
    shares = images["class"].value_counts(normalize=True)
    never_changes = shares.max() >= _NEARLY_ALL and not any(rows["counterfactual"].any() for rows, _ in run.pieces())
    if name is None and never_changes and images["correct"].isna().all():
        name = shares.idxmax()
    if name is not None:
        reason = f"The model calls (nearly) every image '{name}', so no edit could show a shortcut."
        yield inconclusive("evidence", f"{reason} Use images of several classes, and check the preprocessing.")


def relies_on_nothing(verdicts: Verdicts) -> bool:
    """Whether the subject was among the regions tested, as it is in any scan, and still nothing had an effect."""
    labels = verdicts.labels
    subjects = labels if CueKind.SUBJECT in verdicts.kinds.values() else labels[labels["expected"]]
    subjects = subjects[subjects["verdict"] != Verdict.TOO_FEW]
    has_effect = (subjects["effect"] > subjects["control"]) | (subjects["score_gain"] >= MARGIN)
    return len(subjects) > 0 and not has_effect.any()


def check_limits(run: RunTables, limits: Mapping[str, float]) -> Iterator[Check]:
    """A limit is met only if the rate under any edit is below it with 95% confidence."""
    for label, limit in limits.items():
        own = run.gather(partial(_edits_of_label, label))
        if own.empty:
            known = counted_names(run)["label"].unique()
            yield inconclusive("max", f"'{label}' was never edited. {suggest_name(label, known)}")
            continue
        made = own.groupby("edit")["made"].mean()
        flips = own[own["made"]].groupby("image_id")["flip"].any()
        highest = float(ratio_interval(flips.sum(), len(flips), ALPHA)[1])
        found = f"Editing '{label}' flips {flips.mean():.1%} of its images ({flips.sum()} of {len(flips)})"
        if made.min() < 1 - MAX_MISSING:
            yield inconclusive("max", f"{made.idxmin()} failed on {1 - made.min():.0%} of the segments of '{label}'.")
        elif len(flips) < MIN_IMAGES:
            yield inconclusive("max", f"Different images with '{label}': {len(flips)}; a check needs {MIN_IMAGES}.")
        elif flips.mean() > limit:
            yield Check("max", False, f"{found}; the limit is {limit:.1%}.")
        elif highest > limit:
            reason = f"{found}, so the true rate may be up to {highest:.1%}; the limit is {limit:.1%}."
            yield inconclusive("max", f"{reason} {_images_to_show(float(flips.mean()), limit, len(flips))}")
        else:
            yield Check(
                "max", True, f"{found}, and at most {highest:.1%} with 95% confidence; the limit is {limit:.1%}."
            )


def _edits_of_label(label: str, piece: Piece) -> pd.DataFrame:
    rows = counted_edits(piece.results)
    is_counted = (rows["label"] == label) & rows["image_id"].isin(distinct_images(piece.images)["image_id"])
    return rows.loc[is_counted, ["image_id", "edit", "made", "flip"]]


def _images_to_show(rate: float, limit: float, images: int) -> str:
    sizes = np.ceil(images * 1.1 ** np.arange(100))
    enough = sizes[ratio_interval(rate * sizes, sizes, ALPHA)[1] <= limit]
    if not len(enough):
        return "No number of images can show a limit that equals the rate. Choose a higher one."
    return f"Showing that takes about {math.ceil(enough[0] / 10) * 10:,} images with the cue."
