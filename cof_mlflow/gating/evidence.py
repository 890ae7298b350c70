"""Whether a run is sound enough for any check to mean something."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cof_mlflow.config.shortcut_test import Expect, expected_labels, expected_mask, is_expected
from cof_mlflow.core.prediction import MODEL_FAILED
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import CONTEXT, SURROUNDINGS, UNRECOGNISED
from cof_mlflow.gating.reasons import Code, Reason
from cof_mlflow.tables.comparison import collapsed_class
from cof_mlflow.tables.multilabel import is_multilabel
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import distinct_images, single_edits

MIN_IMAGES, MAX_MISSING = 20, 0.1
_MAX_WITHOUT_SEGMENTS = 0.25
_NEARLY_ALL = 0.95
_LEAST_CLASS = 5  # A smaller class may lack its masks.
_LUCKY_GUESSER = 0.001  # The chance that a model which guesses is taken for a better one.


def check_coverage(run: RunTables, expect: Expect) -> Iterator[Reason]:
    """Whether the run reached enough of its images."""
    skipped, images = run.images["error"].notna(), distinct_images(run.images)
    counts, with_subject = Counter[str](), set[str]()
    for piece in run.pieces():
        edits = single_edits(piece.results)
        counts.update(_count_gaps(piece, edits, expect))
        with_subject.update(edits.loc[edits["label"].isin(expected_labels(expect)), "image_id"])
    if skipped.mean() > MAX_MISSING:
        yield Reason(Code.IMAGES_SKIPPED, some=skipped.sum(), of=len(skipped))
    if not counts["edits"]:
        yield Reason(Code.NO_SEGMENTS)
    elif counts["failed edits"] / counts["edits"] > MAX_MISSING:
        yield Reason(Code.EDITS_FAILED, some=counts["failed edits"], of=counts["edits"])
    if counts["failed transplants"] / max(1, counts["transplants"]) > MAX_MISSING:
        yield Reason(Code.MODEL_FAILED, some=counts["failed transplants"], of=counts["transplants"])

    unmasked = ~images["annotated"].fillna(True).astype(bool)
    by_class = unmasked.groupby(images["class"]).agg(["mean", "size"])
    if unmasked.mean() > MAX_MISSING:
        yield Reason(Code.MASKS_MISSING, some=unmasked.sum(), of=len(images))
    elif len(lost := by_class[(by_class["mean"] > 0.5) & (by_class["size"] >= _LEAST_CLASS)]):
        yield Reason(Code.CLASS_WITHOUT_MASKS, classes=list(lost.index))
    elif counts["expected edits"]:
        if counts["bare images"] / len(images) > _MAX_WITHOUT_SEGMENTS:
            yield Reason(Code.SEGMENTS_MISSING, some=counts["bare images"], of=len(images))
        elif counts["surroundings"] and (names := _classes_without_subject(images, with_subject, expect)):
            yield Reason(Code.CLASS_WITHOUT_MASKS, classes=names)
    elif expect and counts["flips by the rest"] / max(1, counts["edits of the rest"]) > MAX_MISSING:
        yield Reason(Code.SUBJECT_WITHOUT_MASK, some=counts["flips by the rest"], of=counts["edits of the rest"])


def _classes_without_subject(images: pd.DataFrame, with_subject: set[str], expect: Expect) -> list[str]:
    """Only an image with an expected segment has surroundings, so their verdict says nothing about these classes."""
    if is_multilabel(images):  # An image without a class need not show anything.
        images = images[images["original_classes"].map(len) > 0]
    by_class = images["image_id"].isin(with_subject).groupby(images["class"]).agg(["mean", "size"])
    lacking = by_class.index[(by_class["mean"] < 0.5) & (by_class["size"] >= _LEAST_CLASS)]
    return [
        name for name in lacking if not any(is_expected(dict(expect), one, name) for one in (SURROUNDINGS, CONTEXT))
    ]


def _count_gaps(piece: Piece, edits: pd.DataFrame, expect: Expect) -> dict[str, int]:
    results = piece.results
    errors = results.loc[results["role"].isin([Role.TRANSPLANT, Role.TRANSPLANT_CONTROL, Role.SWAP]), "error"]
    is_rest = edits["label"] == UNRECOGNISED
    return {
        "edits": len(edits),
        "failed edits": (~edits["made"]).sum(),
        "surroundings": (results["label"] == SURROUNDINGS).sum(),
        "transplants": len(errors),
        "failed transplants": errors.str.startswith(MODEL_FAILED, na=False).sum(),
        "expected edits": (expected_mask(edits, expect) & ~is_rest).sum(),
        "bare images": (~distinct_images(piece.images)["image_id"].isin(edits.loc[~is_rest, "image_id"])).sum(),
        "edits of the rest": is_rest.sum(),
        "flips by the rest": (edits["flip"] & is_rest).sum(),
    }


def check_predictions(run: RunTables, baseline: RunTables | None = None) -> Iterator[Reason]:
    """A model that gives one class whatever it sees, or that guesses, may show no shortcut. That is no merit."""
    name = collapsed_class(run.images, baseline.images if baseline else None)
    images = distinct_images(run.images)
    shares = images["class"].value_counts(normalize=True)
    never_changes = shares.max() >= _NEARLY_ALL and not any(rows["counterfactual"].any() for rows, _ in run.pieces())
    if name is None and never_changes and images["correct"].isna().all():
        name = shares.idxmax()
    if name := name or _class_of_every_image(images):
        yield Reason(Code.ONE_CLASS, name=name)
    elif len(scored := images.dropna(subset="correct")) >= MIN_IMAGES and not _beats_guessing(scored):
        yield Reason(Code.GUESSING, accuracy=scored["correct"].mean())


def _class_of_every_image(images: pd.DataFrame) -> str | None:
    """A class that a multi-label model gives to every image, although most truly lack it."""
    given, true = (images[column].explode().value_counts() for column in ("original_classes", "true_classes"))
    is_rarely_true = true.reindex(given.index, fill_value=0) < images["true_classes"].count() / 2
    return next(iter(given.index[(given == len(images)) & is_rarely_true]), None)


def _beats_guessing(images: pd.DataFrame) -> bool:
    """A guesser gives each class as often as the model does, whatever the image. So unequal classes are no help."""
    columns = ["true_classes", "original_classes"] if is_multilabel(images) else ["true_class_id", "original_class_id"]
    if images[columns].isna().any(axis=None):
        columns = ["true_class", "original_class"]
    true, given = (images[column].explode().dropna() for column in columns)
    shares = pd.concat([one.value_counts() for one in (true, given)], axis=1).fillna(0).to_numpy(float).T / len(images)
    if is_multilabel(images):
        hits = sum(len(set(one) & set(other)) for one, other in images[columns].itertuples(index=False)) / len(images)
        chance, variance = shares.prod(0).sum(), (shares * (1 - shares)).prod(0).sum()
    elif true.nunique() == 1:  # Such data cannot tell how a guesser would do, so it is taken to choose evenly.
        hits, chance = images["correct"].mean(), 1 / max(2, shares.shape[1])
        variance = chance * (1 - chance)
    else:  # This is the test of Cohen's kappa.
        hits, chance = images["correct"].mean(), shares.prod(0).sum()
        variance = chance + chance**2 - (shares.prod(0) * shares.sum(0)).sum()
    return bool(hits - chance >= -ndtri(_LUCKY_GUESSER) * np.sqrt(max(0, variance) / len(images)))
