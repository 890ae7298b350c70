"""Writes a test's segments before a long run, so that they can be checked, corrected and used as stored masks."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, check_positive
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.log import logger
from cof_mlflow.api.declaring import takes_options, values_by_test_key
from cof_mlflow.api.options import SegmentOptions
from cof_mlflow.config.overrides import resolve_test
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.datasets import DataLike
from cof_mlflow.engine.cache import cached_segmenter
from cof_mlflow.engine.fitting import fit_test
from cof_mlflow.engine.preflight import example_images
from cof_mlflow.engine.segmentation import Segmentation, segment_dataset
from cof_mlflow.engine.subject_from_masks import fit_subject
from cof_mlflow.report.coco_file import CocoFile
from cof_mlflow.report.contact_sheet import ContactSheet
from cof_mlflow.tracking.concepts import with_stored_concepts
from cof_mlflow.tracking.data import open_data

_CONTACT_SHEET_IMAGES = 40


@takes_options
@disk_errors()
def segment(data: DataLike, **options: Unpack[SegmentOptions]) -> pd.DataFrame:
    """Write a test's segments into `out`, as `annotations.json` (COCO instances) and `contact_sheet.png`.

    Args:
        data: The images, in any form that `explain` takes.

    Returns:
        For each label, the number of `images` and `segments`, and their `mean_area` (0-1).

    Example:
        >>> cof.segment("photos", segmenter="grid:2", limit=10, out="segments").head(1)
                 label  images  segments  mean_area
        0  bottom left      10        10       0.25
    """
    check_positive(limit=options["limit"])
    test = with_stored_concepts(resolve_test(options["test"], **values_by_test_key(SegmentOptions, options)))
    all_images = open_data(data, test, reads=())
    dataset = all_images.sample(options["limit"], test.seed)
    example_images(dataset)
    folder = Path(options["out"]).expanduser().resolve()
    if folder.is_file():
        raise CofError(f"{folder} is a file; --out must be a folder.")
    if folder.is_relative_to(dataset.location):
        raise CofError(
            f"{folder} is inside the data, where the contact sheet would count as an image. Choose another --out."
        )
    coco, sheet = CocoFile(folder / "annotations.json"), ContactSheet()
    folder.mkdir(parents=True, exist_ok=True)
    with using_device(options["device"]):
        test = fit_test(fit_subject(test, all_images), dataset)
    segmentation = Segmentation(test, cached_segmenter)
    segmentation.check([item.image_id for item in all_images.items])

    on_sheet = set(dataset.sample(_CONTACT_SHEET_IMAGES, test.seed).items)
    rows = []
    with using_device(options["device"]):
        for item, image, (found, *_) in segment_dataset(dataset, segmentation):
            # The file holds neither the unrecognised rest nor the effect of the label rules, because a test that reads
            # it adds both again.
            recognised = [numbered.segment for numbered in found if numbered.segment.label != UNRECOGNISED]
            coco.add(item.image_id, image.shape, [part for part in recognised if part.area])
            after_rules = (numbered.segment for numbered in segmentation.apply_rules(found))
            segments = [part for part in after_rules if part.label != UNRECOGNISED]
            rows += [(part.label, item.image_id, part.area) for part in segments]
            if item in on_sheet or not sheet:
                sheet.add(item.image_id, image, segments)
    if not rows:
        logger.warning("No segment was found in any image. Check the segmenters, and the rules under `labels:`.")
    coco.save()
    sheet.render().save(folder / "contact_sheet.png")
    logger.info(f"Wrote annotations.json and contact_sheet.png in {folder}.")
    by_label = pd.DataFrame(rows, columns=["label", "image_id", "area"]).groupby("label", as_index=False)
    table = by_label.agg(images=("image_id", "nunique"), segments=("area", "size"), mean_area=("area", "mean"))
    return table.sort_values("images", ascending=False, kind="stable", ignore_index=True)
