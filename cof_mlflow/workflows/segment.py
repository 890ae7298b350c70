"""Shows a test's segments before a long run, in a form that can be corrected and fed back."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from cof_mlflow.core.device import using_device
from cof_mlflow.core.errors import CofError, check_positive
from cof_mlflow.core.notices import logger
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.core.shortcut_test import ShortcutTest
from cof_mlflow.core.storage import disk_errors
from cof_mlflow.datasets import DataLike
from cof_mlflow.execution.cache import Cache
from cof_mlflow.execution.segmenting import segmented
from cof_mlflow.report.coco_file import CocoFile
from cof_mlflow.report.contact_sheet import ContactSheet
from cof_mlflow.segmenters.pipeline import Segmentation
from cof_mlflow.tracking.data import open_data
from cof_mlflow.workflows.settings import KindLike, resolve_test

_ON_THE_SHEET = 40


@disk_errors()
def segment(
    data: DataLike,
    *,
    out: str | PathLike[str],
    segmenter: KindLike | Sequence[KindLike] = (),
    test: ShortcutTest | str | PathLike[str] | None = None,
    limit: int | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Write `annotations.json` (COCO instances) and `contact_sheet.png` into `out`. The options are `explain`'s.

    Returns:
        For each label, the number of `images` and `segments`, and their `mean_area` (0-1).
    """
    check_positive(limit=limit)
    test = resolve_test(test, segmenters=segmenter, seed=seed)
    everything = open_data(data)
    dataset = everything.sample(limit, test.seed)
    folder = Path(out).expanduser().resolve()
    if folder.is_file():
        raise CofError(f"{folder} is a file; --out must be a folder.")
    if folder.is_relative_to(dataset.location):
        raise CofError(
            f"{folder} is inside the data, where the contact sheet would count as an image. Choose another --out."
        )
    coco, sheet = CocoFile(folder / "annotations.json"), ContactSheet()
    folder.mkdir(parents=True, exist_ok=True)
    segmentation = Segmentation(test, Cache().segmenter)
    segmentation.check([item.image_id for item in everything.items])

    shown = set(dataset.sample(_ON_THE_SHEET, test.seed).items)
    rows = []
    with using_device(device):
        for item, image, (found, _) in segmented(dataset, segmentation):
            # When the file is fed back, the test finds the unrecognised rest and applies its rules again.
            drawn = [entry.segment for entry in found if entry.segment.label != UNRECOGNISED]
            coco.add(item.image_id, image.shape, [one for one in drawn if one.area])
            ruled = (entry.segment for entry in segmentation.apply_rules(found))
            segments = [one for one in ruled if one.label != UNRECOGNISED]
            rows += [(one.label, item.image_id, one.area) for one in segments]
            if item in shown or not sheet:
                sheet.add(item.image_id, image, segments)
    if not rows:
        logger.warning("No segment was found in any image. Check the segmenters, and the rules under `labels:`.")
    coco.save()
    sheet.render().save(folder / "contact_sheet.png")
    logger.info(f"Wrote annotations.json and contact_sheet.png in {folder}.")
    by_label = pd.DataFrame(rows, columns=["label", "image_id", "area"]).groupby("label", as_index=False)
    table = by_label.agg(images=("image_id", "nunique"), segments=("area", "size"), mean_area=("area", "mean"))
    return table.sort_values("images", ascending=False, kind="stable", ignore_index=True)
