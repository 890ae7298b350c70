"""Turns a run's findings into training data in which the cue no longer predicts the class."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.balancer import check_cues, check_training_data, make_balancer, without_overlap
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_run
from cof_mlflow.api.options import AugmentOptions, BalancingOptions
from cof_mlflow.balancing.folder import MANIFEST, SHEET, check_destination, new_folder
from cof_mlflow.balancing.training_set import measure_balance, write_pictures
from cof_mlflow.balancing.transform import BalancingTransform
from cof_mlflow.config.shortcut_test import expected_labels
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.report.balance_sheet import save_balance_sheet
from cof_mlflow.tracking.data import open_data
from cof_mlflow.tracking.stored_run import StoredRun


@takes_options
@disk_errors()
def augment(run: str | Explanation, data: DataLike, **options: Unpack[AugmentOptions]) -> pd.DataFrame:
    """Write class subfolders into `out`, with two pictures of each image: one with each cue, and one without it.

    Beside them go `manifest.csv`, and `contact_sheet.pdf` to look at before training.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`. Its test gives the segmenters and the edits.
        data: The training images with their classes, in any form that `explain` takes.

    Returns:
        For each label and class: the `images`, the share in which the cue can be seen `before` and `after`, the share
        `edited`, and the mean `area` that the cue covers afterwards. The last two are null for a look.

    Example:
        >>> balance = cof.augment("models:/animals/1", "photos", out="balanced")
        >>> balance[["label", "class", "after"]].values.tolist()
        [['top left', 'horse', 0.5], ['top left', 'zebra', 0.5]]
    """
    stored, cues, dataset = _open_inputs(run, data, options)
    out = Path(options["out"]).expanduser().resolve()
    check_destination(out, dataset)
    with new_folder(out) as draft, using_device(options["device"]):
        balancer = make_balancer(stored, cues, dataset, options["segmenter"])
        manifest = write_pictures(balancer, dataset, draft)
        balance = measure_balance(manifest, balancer, cues)
        items = {item.image_id: item for item in dataset.items}
        save_balance_sheet(manifest, items, [source.item for source in balancer.left_out], draft)
    logger.info(f"Wrote {len(manifest)} pictures and {MANIFEST} in {out}. Look at its {SHEET} before you train.")
    return balance


@takes_options
@disk_errors()
def balancing_transform(
    run: str | Explanation, data: DataLike, **options: Unpack[BalancingOptions]
) -> BalancingTransform:
    """The balancing of `augment` as a transform for a training loop, so that the data needs no copy.

    The images are segmented once, now. The transform then takes any of them, as a PIL image, an array or a path, and
    returns a balanced picture with new donors at every call. Python's `random.seed` makes that repeatable.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`. Its test gives the segmenters and the edits.
        data: The training images with their classes, in any form that `explain` takes.

    Returns:
        A callable that can be pickled. Its `left_out` lists the unsafe images, which it returns unchanged.

    Example:
        >>> balance = cof.balancing_transform("models:/animals/1", "photos")
        >>> balance("photos/horse/0.png").size, balance.left_out
        ((24, 24), [])
    """
    stored, cues, dataset = _open_inputs(run, data, options)
    with using_device(options["device"]):
        return BalancingTransform(make_balancer(stored, cues, dataset, options["segmenter"]), dataset.files)


def _open_inputs(
    run: str | Explanation, data: DataLike, options: BalancingOptions
) -> tuple[StoredRun, list[str], Dataset]:
    stored = open_run(run, options["name"])
    cues = _choose_cues(stored, [str(label) for label in as_list(options["label"])])
    dataset = open_data(data, stored.test, options["true_classes"], reads=())
    check_training_data(dataset)
    explained_hashes = set(stored.images["content_hash"].dropna())
    if shared := sum(item.content_hash in explained_hashes for item in dataset.items):
        logger.warning(f"The run explained {shared} of these images. Judge the retrained model on others.")
    return stored, cues, dataset


def _choose_cues(stored: StoredRun, labels: list[str]) -> list[str]:
    check_cues(labels, stored.test)
    expected = expected_labels(stored.test.expect)
    shortcuts = stored.verdicts.named(Verdict.SHORTCUT)
    if not labels and not shortcuts:
        raise CofError(
            "The run names no shortcut. Say what the subject is with `cof review --expect`, "
            "or choose the cue with --label."
        )
    if not (cues := labels or [label for label in shortcuts if label not in expected]):
        raise CofError(
            f"The run's shortcuts, {format_names(shortcuts)}, are expected for another class. Choose with --label."
        )
    return list(dict.fromkeys(labels)) or without_overlap(cues, stored.verdicts, stored.test)
