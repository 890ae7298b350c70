"""Lists the images that have a cue, for relabelling or removal."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from cof_mlflow._util.errors import CofError, suggest_name
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_model_run, open_run
from cof_mlflow.api.options import ImagesOptions
from cof_mlflow.config.shortcut_test import cue_kinds, probe_labels
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import TRAINING_PREFIX
from cof_mlflow.engine.build import refuse_lost_functions
from cof_mlflow.engine.cache import cached_segmenter
from cof_mlflow.engine.segmentation import Segmentation, segment_dataset
from cof_mlflow.tables.consequences import classes_of_look, look_side
from cof_mlflow.tables.multilabel import class_names, is_multilabel
from cof_mlflow.tables.selection import counted_edits, explained_images
from cof_mlflow.tracking.data import open_data
from cof_mlflow.tracking.stored_run import StoredRun


@takes_options
def list_images(run: str | Explanation, **options: Unpack[ImagesOptions]) -> pd.DataFrame:
    """A row for each image that passes the filters, with its `labels` and those of them that `flipped` it."""
    stored = (open_model_run if options["flipped"] else open_run)(run, options["name"])
    labels, classes = ([str(name) for name in as_list(given)] for given in (options["label"], options["class_"]))
    images = explained_images(stored.images)
    shown_class = images["class"].fillna(images["true_class"])
    known = class_names(images) or [*shown_class.dropna(), *images["original_class"].dropna()]
    _check_names("--class", classes, set(known))
    _check_names("--label", labels, {*stored.areas["label"], *cue_kinds(stored.test), *stored.training_areas["label"]})
    if not options["flipped"] and (probes := set(labels).intersection(probe_labels(stored.test))):
        raise CofError(f"The scan drew '{min(probes)}' itself. To find such marks in the data, scan with --train.")

    held = _holders(stored, labels)
    flips = stored.tables.gather(lambda piece: counted_edits(piece.results).query("flip")[["label", "image_id"]])
    flips = flips.drop_duplicates()
    flips = pd.concat(
        [held.merge(flips), flips[flips["label"].isin({*labels}.intersection(probe_labels(stored.test)))]]
    )
    if labels or options["flipped"]:
        images = images[images["image_id"].isin((flips if options["flipped"] else held)["image_id"])]
    if classes and is_multilabel(stored.images):
        images = images[~images["original_classes"].map(set(classes).isdisjoint).astype(bool)]
    elif classes:
        images = images[shown_class[images.index].isin(classes) | images["original_class"].isin(classes)]
    table = images[["image_id", "class", "true_class", "correct"]].reset_index(drop=True)
    for column, rows in (("labels", held), ("flipped", flips)):
        by_image = rows.groupby("image_id")["label"].agg(list)
        table[column] = [by_image.get(image_id, []) for image_id in table["image_id"]]
    table = table.assign(path=_paths(stored, stored.summary.data_location, table["image_id"]), split="held out")
    regions = [label for label in labels if label not in stored.test.looks]
    if options["train"] is not None and (options["flipped"] or not regions):
        raise CofError("--train lists the training images that have a region, so it needs --label and no --flipped.")
    if options["flipped"] or not regions or not (options["train"] is not None or stored.summary.training_location):
        return table
    training = _training_holders(stored, regions, options["train"])
    return pd.concat(
        [table, training[training["true_class"].isin(classes)] if classes else training], ignore_index=True
    )


def _paths(stored: StoredRun, location: str, image_ids: pd.Series) -> list[str | None]:
    """An id is a path from the folder or from the manifest, unless the image is held as bytes.

    In a private run, a manifest's absolute paths were cut to start at their common folder.
    """
    is_manifest = Path(location).is_file()
    roots = [Path(location).parent if is_manifest else Path(location)]
    if is_manifest and stored.summary.private and (common := open_data(location, stored.test, reads=()).common_folder):
        roots.insert(0, common)
    return [next((str(root / name) for root in roots if (root / name).is_file()), None) for name in image_ids]


def _training_holders(stored: StoredRun, labels: list[str], data: DataLike | None) -> pd.DataFrame:
    """The training images with one of these cues: those of the scan's sample, or else of all of `data`."""
    images, segments, location = stored.training_images, stored.training_areas, stored.summary.training_location
    if data is None:
        logger.info(f"The scan sampled {len(images)} training images. To search all of them, give --train.")
    else:
        refuse_lost_functions(stored.test.segmenters, stored.lost_functions)
        dataset, segmentation = open_data(data, stored.test, reads=()), Segmentation(stored.test, cached_segmenter)
        found = [
            (TRAINING_PREFIX + item.image_id, item.true_class, one.segment.label)
            for item, _, segmented in segment_dataset(dataset, segmentation)
            for one in segmentation.apply_rules(segmented.found)
        ]
        segments, location = pd.DataFrame(found, columns=["image_id", "true_class", "label"]), dataset.location
        images = segments.drop_duplicates("image_id")
    held = segments[segments["label"].isin(labels)].groupby("image_id")["label"].agg(lambda own: sorted(set(own)))
    table = images[["image_id", "true_class"]].merge(held.rename("labels").reset_index())
    paths = _paths(stored, str(location), table["image_id"].str.removeprefix(TRAINING_PREFIX))
    return table.assign(flipped=[[] for _ in table.index], path=paths, split="training")


def _check_names(flag: str, wanted: list[str], found: set[str]) -> None:
    for name in wanted:
        if name not in found:
            raise CofError(f"{flag} '{name}' never occurs in this run. {suggest_name(name, sorted(found))}")


def _holders(stored: StoredRun, labels: list[str]) -> pd.DataFrame:
    """A row for each `label` and each image that has it. Looks count only where they are asked for."""
    held = stored.areas[["label", "image_id"]].drop_duplicates()
    parts = [held[held["label"].isin(labels)] if labels else held]
    for label in (label for label in labels if label in stored.test.looks):
        if stored.images[["original_class", "true_class"]].isna().all(axis=None):
            raise CofError(f"Every image has some {label}, and this run has no classes to say which side to list.")
        side = look_side(label, stored.images, classes_of_look(stored.verdicts, label))
        logger.info(f"{label} lists the images that are {side.direction}, as those of '{side.class_name}' tend to be.")
        parts.append(pd.DataFrame({"label": label, "image_id": side.image_ids}))
    return pd.concat(parts)
