"""Writes the balanced pictures and their manifest, and measures the balance in what was written."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cof_mlflow._util.errors import CofError, EditError, ImageError, format_names
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow._util.sheets import escape_formula
from cof_mlflow.balancing.balance import Balancer
from cof_mlflow.balancing.folder import MANIFEST, class_folders, save_picture
from cof_mlflow.balancing.looks import LookCue
from cof_mlflow.balancing.regions import RegionCue
from cof_mlflow.datasets.dataset import Dataset, count_classes

_MAX_CLASS_GAP = 0.05  # A larger difference in a cue's share between classes gives a warning.
_JSON_COLUMNS = ("cues", "edits", "areas", "looks")


def write_pictures(balancer: Balancer, dataset: Dataset, root: Path) -> pd.DataFrame:
    """Write each image's two pictures and the manifest under `root`, and return the manifest."""
    folders, rows, failed = class_folders(sorted({str(item.true_class) for item in dataset.items})), [], []
    written = []
    looks = [look.label for look in balancer.looks]
    with progress("Writing", len(balancer.sources)) as advance:
        for source in balancer.sources:
            item = source.item
            try:
                image = item.load()
                pair = [balancer.picture(source, image, side) for side in (0, 1)]
                for picture, side in zip(pair, "ab", strict=True):
                    rows.append(save_picture(picture, item, side, root, folders[str(item.true_class)], looks))
                    written.append(item)
            except (EditError, ImageError) as error:
                failed.append(f"{item.image_id}: {error}")
            advance()
    if failed:
        logger.warning(f"Left out {format_names(failed, 5)}.")
    pictures = count_classes(written)
    for name, images in count_classes(dataset.items).items():
        if pictures[name] <= images:
            raise CofError(
                f"Half or more of the images of '{name}' failed, so nothing was written. The warnings say why."
            )
    manifest = pd.DataFrame(rows)
    as_text = {column: manifest[column].map(partial(json.dumps, ensure_ascii=False)) for column in _JSON_COLUMNS}
    as_text["class"] = pd.Series(
        [one.true_class if one.true_classes is None else json.dumps(one.classes, ensure_ascii=False) for one in written]
    )
    as_text |= {column: as_text.get(column, manifest[column]).map(_as_cell) for column in ("class", "source")}
    manifest.assign(**as_text).to_csv(root / MANIFEST, index=False)
    return manifest


def _as_cell(text: str) -> str:
    """Training code reads the manifest too, so a class such as `-1`, which is no formula, stays as it is."""
    return text if re.fullmatch(r"-\d+", text) else escape_formula(text)


def measure_balance(manifest: pd.DataFrame, balancer: Balancer, cues: list[str]) -> pd.DataFrame:
    """The share of each class's pictures in which each cue can be seen, before and after balancing."""
    tables = {cue.label: _region_balance(manifest, balancer, cue) for cue in balancer.regions}
    tables |= {cue.label: _look_balance(manifest, balancer, cue) for cue in balancer.looks}
    tables |= {label: _probe_balance(manifest, label) for label in balancer.probes}
    for name in balancer.conditions:
        is_under = [name in shown for shown in manifest["cues"]]
        tables[name] = _means_by_class(manifest, before=0.0, after=is_under)
    table = pd.concat([tables[cue] for cue in cues], keys=cues, names=["label"]).reset_index("label")
    return table.reindex(columns=["label", "class", "images", "before", "after", "edited", "area"]).reset_index(
        drop=True
    )


def _region_balance(manifest: pd.DataFrame, balancer: Balancer, cue: RegionCue) -> pd.DataFrame:
    label = cue.label
    if all(
        donors.get(label, source) == source for source, donors in zip(manifest["source"], manifest["cues"], strict=True)
    ):
        raise CofError(
            f"'{label}' can be placed nowhere. It lies inside expected segments, which are never edited, or would "
            "cover a subject that was not found. Give the subject tight masks, and name it as expected."
        )
    before = {source.image_id: cue.is_visible(source.area([label])) for source in balancer.sources}
    table = _means_by_class(
        manifest,
        before=manifest["source"].map(before),
        after=[label in donors for donors in manifest["cues"]],
        edited=[label in edits for edits in manifest["edits"]],
        area=[areas[label] for areas in manifest["areas"]],
    )
    least = max(_MAX_CLASS_GAP, 0.5 / table["images"].min())
    if (gap := max(np.ptp(table["after"]), np.ptp(table["edited"]))) > least:
        logger.warning(
            f"'{label}' or its edit still differs by {100 * gap:.0f} points between classes: "
            "it overlaps expected segments or other cues, or has no room beside the subject."
        )
    elif (gap := np.ptp(table["area"])) > max(least, table["area"].max() / 2):
        logger.warning(f"'{label}' still covers {100 * gap:.0f} points more of the picture in one class than another.")
    return table


def _probe_balance(manifest: pd.DataFrame, label: str) -> pd.DataFrame:
    areas = [areas[label] for areas in manifest["areas"]]
    return _means_by_class(manifest, before=0.0, after=np.greater(areas, 0), area=areas)


def _look_balance(manifest: pd.DataFrame, balancer: Balancer, cue: LookCue) -> pd.DataFrame:
    """A picture has a look if its value lies above the median of the original images."""
    before = {source.image_id: source.looks[cue.label] > cue.median for source in balancer.sources}
    after = [looks[cue.label] > cue.median for looks in manifest["looks"]]
    table = _means_by_class(manifest, before=manifest["source"].map(before), after=after)
    # Pictures near the median fall on either side by chance.
    if (gap := np.ptp(table["after"])) > max(_MAX_CLASS_GAP, 1 / np.sqrt(table["images"].min())):
        logger.warning(
            f"'{cue.label}' still differs by {100 * gap:.0f} points between classes: "
            "some pictures cannot be moved far enough."
        )
    return table


def _means_by_class(manifest: pd.DataFrame, **columns: object) -> pd.DataFrame:
    means = {name: (name, "mean") for name in columns}
    return manifest.assign(**columns).groupby("class", as_index=False).agg(images=("source", "nunique"), **means)
