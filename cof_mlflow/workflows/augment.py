"""From a finding to training data in which the cue no longer tells the class."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from cof_mlflow.balancing.balance import Balancer, Source
from cof_mlflow.balancing.folder import MANIFEST, check_destination, class_folders, new_folder, save_picture
from cof_mlflow.core import rle
from cof_mlflow.core.device import using_device
from cof_mlflow.core.errors import CofError, EditError, ImageError, some, suggest
from cof_mlflow.core.notices import logger
from cof_mlflow.core.options import as_list
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.core.storage import disk_errors
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.execution.cache import Cache
from cof_mlflow.execution.progress import progress
from cof_mlflow.execution.segmenting import segmented
from cof_mlflow.report.formats import as_csv
from cof_mlflow.segmenters.pipeline import Segmentation
from cof_mlflow.tables.verdicts import SHORTCUT
from cof_mlflow.tracking.data import open_data
from cof_mlflow.workflows.explanation import Explanation, load_run
from cof_mlflow.workflows.rerun import editor_of, segmenters_of
from cof_mlflow.workflows.settings import KindLike

_MOST_UNEVEN = 0.05


@disk_errors()
def augment(
    run: str | Explanation,
    data: DataLike,
    *,
    out: str | PathLike[str],
    label: str | Sequence[str] = (),
    segmenter: KindLike | Sequence[KindLike] = (),
    true_classes: Iterable[object] | None = None,
    device: str = "auto",
    name: str | None = None,
) -> pd.DataFrame:
    """Write class subfolders and `manifest.csv` into `out`: two pictures of each image, with and without each cue.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`. Its test gives the segmenters and the edits.
        data: The training images with their classes, in any form that `explain` takes.
        out: A new or empty folder.
        label: The cues. By default the run's shortcuts.
        segmenter: In place of the run's, as when its stored masks do not cover this data.

    Returns:
        For each label and class: the `images`, the share with the cue `before` and `after`, and the share `edited`.
    """
    explanation = load_run(run, name=name)
    expected = {one for labels in explanation.test.expect.values() for one in labels}
    cues = _cues(explanation, [str(one) for one in as_list(label)], expected)
    dataset, folder = open_data(data, true_classes), Path(out).expanduser().resolve()
    _check_data(dataset, explanation)
    check_destination(folder, dataset)

    test = explanation.test
    edits = {cue: [kind.name for kind in test.edits_by_label.get(cue, test.edits)] for cue in cues}
    if bare := [cue for cue, names in edits.items() if not names]:
        raise CofError(f"The run's test has no edit for {some(bare)}, so nothing can remove it.")
    editor = editor_of(explanation, {one for names in edits.values() for one in names})
    with using_device(device), new_folder(folder) as draft:
        sources = _sources(dataset, Segmentation(segmenters_of(explanation, segmenter), Cache().segmenter), expected)
        _check_labels(sources, cues, expected)
        manifest = _written(Balancer(sources, cues, expected, editor, test.seed), sources, dataset, draft)
        balance = _balance(manifest, sources, cues)
        as_text = {
            column: manifest[column].map(partial(json.dumps, ensure_ascii=False)) for column in ("cues", "edits")
        }
        (draft / MANIFEST).write_text(as_csv(manifest.assign(**as_text)), encoding="utf-8-sig")
    logger.info(f"Wrote {len(manifest)} pictures and {MANIFEST} in {folder}.")
    return balance


def _cues(explanation: Explanation, labels: list[str], expected: set[str]) -> list[str]:
    if refused := [label for label in labels if label in expected or label == UNRECOGNISED]:
        raise CofError(f"{some(refused)} cannot be a cue: expected and unrecognised segments are never edited.")
    shortcuts = explanation._verdicts.named(SHORTCUT)
    if not labels and not shortcuts:
        raise CofError("The run names no shortcut. Choose the cue with --label.")
    if not (cues := labels or [label for label in shortcuts if label not in expected]):
        raise CofError(f"The run's shortcuts, {some(shortcuts)}, are expected for another class. Choose with --label.")
    return list(dict.fromkeys(cues))


def _check_data(dataset: Dataset, explanation: Explanation) -> None:
    if classless := [item.image_id for item in dataset.items if item.true_class is None]:
        raise CofError(f"Training images need a class, such as a subfolder, and these have none: {some(classless, 3)}.")
    if len(dataset.classes) < 2:
        raise CofError(f"A cue is balanced between classes, and {dataset.name} has one: {dataset.classes[0]}.")
    tested = set(explanation.images["content_hash"].dropna())
    if shared := sum(item.content_hash in tested for item in dataset.items):
        logger.warning(f"The run explained {shared} of these images. Judge the retrained model on others.")


def _sources(dataset: Dataset, segmentation: Segmentation, expected: set[str]) -> list[Source]:
    segmentation.check([item.image_id for item in dataset.items])
    sources, bare = [], 0
    for item, _, (found, annotated) in segmented(dataset, segmentation):
        kept = segmentation.apply_rules(found, protected=expected)
        sources.append(Source(item, rle.by_image(entry.row(item.image_id) for entry in kept)[item.image_id]))
        bare += not annotated
    if bare:
        logger.warning(f"{bare} images have no stored mask. They count as having no cue and nothing to protect.")
    return sources


def _check_labels(sources: list[Source], cues: list[str], expected: set[str]) -> None:
    found = sorted({label for source in sources for label in source.masks})
    for cue in set(cues).difference(found):
        raise CofError(f"'{cue}' is in none of the training images. {suggest(cue, found)}")
    for label in sorted(expected.difference(found)):
        logger.warning(f"The expected label '{label}' was never found, so a cue may cover it. {suggest(label, found)}")
    if not expected:
        logger.warning("The run's test expects no label, so a cue may cover any part of an image.")


def _written(balancer: Balancer, sources: list[Source], dataset: Dataset, root: Path) -> pd.DataFrame:
    """The manifest."""
    folders, rows, failed = class_folders(dataset.classes), [], []
    with progress("Writing", len(sources)) as advance:
        for source in sources:
            item = source.item
            try:
                pair = zip(balancer.pair(source), "ab", strict=True)
                rows += [
                    save_picture(picture, item, side, root, folders[str(item.true_class)]) for picture, side in pair
                ]
            except (EditError, ImageError) as error:
                failed.append(f"{item.image_id}: {error}")
            advance()
    if failed:
        logger.warning(f"Left out {some(failed, 5)}.")
    pictures = Counter(row["class"] for row in rows)
    for name, images in Counter(item.true_class for item in dataset.items).items():
        if pictures[name] <= images:
            raise CofError(
                f"Half or more of the images of '{name}' failed, so nothing was written. The warnings say why."
            )
    return pd.DataFrame(rows)


def _balance(manifest: pd.DataFrame, sources: list[Source], cues: list[str]) -> pd.DataFrame:
    labels = {source.item.image_id: source.masks.keys() for source in sources}
    tables = []
    for cue in cues:
        states = [
            (name, source, cue in labels[source], cue in donors, cue in edits, donors.get(cue, source) != source)
            for name, source, donors, edits in manifest[["class", "source", "cues", "edits"]].itertuples(index=False)
        ]
        pictures = pd.DataFrame(states, columns=["class", "source", "before", "after", "edited", "placed"])
        if not pictures["placed"].any():
            raise CofError(f"'{cue}' lies inside expected segments, which are never edited. Give those tighter masks.")
        shares = {column: (column, "mean") for column in ("before", "after", "edited")}
        table = pictures.groupby("class", as_index=False).agg(images=("source", "nunique"), **shares)
        if (gap := max(np.ptp(table["after"]), np.ptp(table["edited"]))) > max(
            _MOST_UNEVEN, 0.5 / table["images"].min()
        ):
            logger.warning(
                f"'{cue}' or its edit still differs by {100 * gap:.0f} points between classes: "
                "it overlaps expected segments or other cues."
            )
        tables.append(table)
    return pd.concat(tables, keys=cues, names=["label"]).reset_index("label").reset_index(drop=True)
