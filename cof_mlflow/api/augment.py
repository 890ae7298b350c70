"""Turns a run's findings into training data in which the cue no longer predicts the class."""

from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd

from cof_mlflow._util.devices import using_device
from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_run
from cof_mlflow.api.options import AugmentOptions, BalancingOptions
from cof_mlflow.balancing.balance import Balancer
from cof_mlflow.balancing.folder import MANIFEST, SHEET, check_destination, new_folder
from cof_mlflow.balancing.sources import by_class, read_sources
from cof_mlflow.balancing.subjects import SubjectGuard
from cof_mlflow.balancing.training_set import measure_balance, write_pictures
from cof_mlflow.balancing.transform import BalancingTransform
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of
from cof_mlflow.core.segment import UNRECOGNISED
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.looks import LOOKS
from cof_mlflow.pipeline.build import rebuild_editor, refuse_lost_functions
from cof_mlflow.pipeline.cache import cached_segmenter
from cof_mlflow.pipeline.segmentation import Segmentation
from cof_mlflow.report.balance_sheet import save_balance_sheet
from cof_mlflow.tracking.concepts import with_stored_concepts
from cof_mlflow.tracking.data import open_data
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.verdicts.verdict import Verdict

_PRETRAINED_SEGMENTERS = ("prompt", "panoptic", "discover")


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
        balancer = _make_balancer(stored, cues, dataset, options)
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
        return BalancingTransform(_make_balancer(stored, cues, dataset, options), dataset.files)


def _open_inputs(
    run: str | Explanation, data: DataLike, options: BalancingOptions
) -> tuple[StoredRun, list[str], Dataset]:
    stored = open_run(run, options["name"])
    cues = _choose_cues(stored, [str(label) for label in as_list(options["label"])], _expected(stored.test))
    dataset = open_data(data, stored.test, options["true_classes"])
    _check_data(dataset, stored)
    return stored, cues, dataset


def _expected(test: ShortcutTest) -> set[str]:
    return {label for labels in test.expect.values() for label in labels}


def _make_balancer(stored: StoredRun, cues: list[str], dataset: Dataset, options: BalancingOptions) -> Balancer:
    test, regions = stored.test, [cue for cue in cues if cue not in LOOKS]
    edits = {cue: [kind.name for kind in test.edits_by_label.get(cue, test.edits)] for cue in regions}
    if without_edit := [cue for cue, names in edits.items() if not names]:
        raise CofError(f"The run's test has no edit for {format_names(without_edit)}, so nothing can remove it.")
    names = {name for names in edits.values() for name in names}
    make_editor = partial(rebuild_editor, test, names, stored.lost_functions)
    make_editor()  # An edit that cannot be built is reported before the long work.

    if not regions:  # Looks need no masks.
        test = test.model_copy(update={"segmenters": []})
    elif as_list(options["segmenter"]):
        test = test.model_copy(update={"segmenters": ShortcutTest(segmenters=options["segmenter"]).segmenters})
        test = with_stored_concepts(test)
        if (kind := discover_of(test)) and not kind.concepts:
            raise CofError("New concepts would not be the run's cues. Leave out --segmenter, or give discover:RUN.")
    else:
        refuse_lost_functions(test.segmenters, stored.lost_functions)
    sources = read_sources(dataset, Segmentation(test, cached_segmenter), cues, _expected(test))
    masks_are_guesses = any(kind.kind in _PRETRAINED_SEGMENTERS for kind in test.segmenters)
    guard = SubjectGuard(by_class(sources), _expected(test), masks_are_guesses)
    return Balancer(sources, cues, guard, make_editor, test.seed)


def _choose_cues(stored: StoredRun, labels: list[str], expected: set[str]) -> list[str]:
    if refused := [label for label in labels if label in expected or label == UNRECOGNISED]:
        raise CofError(f"{format_names(refused)} cannot be a cue: expected and unrecognised segments are never edited.")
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
    return list(dict.fromkeys(cues))


def _check_data(dataset: Dataset, stored: StoredRun) -> None:
    if without_class := [item.image_id for item in dataset.items if item.true_class is None]:
        raise CofError(
            f"Training images need a class, such as a subfolder, and these have none: {format_names(without_class, 3)}."
        )
    if several := [item.image_id for item in dataset.items if item.true_class not in dataset.classes]:
        raise CofError(
            f"Each picture is written to the folder of its one class, and these have several or none: "
            f"{format_names(several, 3)}. To balance one class against the rest, choose its column with --class-column."
        )
    if len(dataset.classes) < 2:
        raise CofError(f"A cue is balanced between classes, and {dataset.name} has one: {dataset.classes[0]}.")
    explained_hashes = set(stored.images["content_hash"].dropna())
    if shared := sum(item.content_hash in explained_hashes for item in dataset.items):
        logger.warning(f"The run explained {shared} of these images. Judge the retrained model on others.")
