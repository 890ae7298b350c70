"""Redraws one image's SCAP explanation from a run's stored masks and seed."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
from PIL import Image

from cof_mlflow._util.errors import CofError, suggest_name
from cof_mlflow._util.log import logger
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_model_run
from cof_mlflow.api.options import ShowOptions
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.datasets import DataLike
from cof_mlflow.datasets.dataset import Dataset, DatasetImage
from cof_mlflow.engine.build import rebuild_editor
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.pictures import PANEL, captioned_row, draw_counterfactual, fit, stacked
from cof_mlflow.report.redraw import redraw
from cof_mlflow.tables.selection import counted_edits
from cof_mlflow.tables.sets import flipping_sets
from cof_mlflow.tracking.data import open_data_of_run
from cof_mlflow.tracking.stored_run import StoredRun
from cof_mlflow.tracking.upgrade import kind_identity

_MAX_ROWS = 40


@takes_options
def show(run: str | Explanation, image_id: str | int, **options: Unpack[ShowOptions]) -> Image.Image:
    """Draw an image's counterfactuals, each as the original, the segment and the edited image. No model is loaded.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`.
        image_id: As in the run's tables; for a batch of arrays, also the position in it.

    Example:
        >>> picture = cof.show("models:/animals/1", "horse/0.png", out="horse.png")
        >>> picture.mode, Path("horse.png").is_file()
        ('RGB', True)
    """
    data, out = options["data"], options["out"]
    if out is not None and Path(out).suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp", ".pdf"):
        raise CofError(f"--out must be a picture file, such as explanation.png, not {out}.")
    stored = open_model_run(run, options["name"])
    image = _stored_image(stored, f"{image_id:06}" if isinstance(image_id, Integral) else str(image_id))
    dataset = _single_image_dataset(stored, image, data)
    if out is not None and str(dataset.items[0].source) == str(Path(out).expanduser().resolve()):
        raise CofError(f"{out} is the image itself. Choose another --out.")

    nearby = stored.tables.piece_with([image["image_id"]]).results
    image_results = nearby[nearby["image_id"] == image["image_id"]]
    rows, sets = counted_edits(image_results), flipping_sets(image_results)
    # A pasted cue, and a look that imitates its donor, cannot be drawn from this one image.
    needs_donor = rows["donor_id"].notna() & ~rows["label"].isin(label for label in LOOKS if not LOOKS[label].imitate)
    rows = rows[~needs_donor]
    flips = rows[rows["flip"]].sort_values("edited_score", kind="stable")
    if len(sets):
        flips = pd.concat([sets[sets["segments"].map(len) > 1], flips])
    if flips.empty:
        caption = f"None of {rows['made'].sum()} edits flips the class"
        picture = captioned_row(
            [(fit(dataset.items[0].load(), PANEL), f"Original: {image['original_class']}", caption)]
        )
    else:
        if len(flips) > _MAX_ROWS:
            logger.info(f"Drawing the clearest {_MAX_ROWS} of {len(flips)} counterfactuals.")
        picture = stacked(_draw_rows(stored, flips.head(_MAX_ROWS), dataset))
    if out is not None:
        Path(out).expanduser().parent.mkdir(parents=True, exist_ok=True)
        picture.save(Path(out).expanduser())
    return picture


def _stored_image(stored: StoredRun, image_id: str) -> dict[str, Any]:
    """The image's row of the run's image table."""
    images = stored.images
    normalised_id = DatasetImage(image_id, None, Path()).image_id
    found = as_records(images[images["image_id"].isin([normalised_id, normalised_id.replace("\\", "/")])])
    if not found:
        raise CofError(f"The run has no image '{image_id}'. {suggest_name(image_id, images['image_id'])}")
    if found[0]["error"]:
        raise CofError(f"The run skipped {image_id}: {found[0]['error']}.")
    return found[0]


def _single_image_dataset(stored: StoredRun, image: dict[str, Any], data: DataLike | None) -> Dataset:
    """A dataset of this one image, found by its content hash in `data` or else in the run's own data."""
    dataset, image_id = open_data_of_run(stored, data, "--data"), image["image_id"]
    for item in sorted(dataset.items, key=lambda item: Path(item.image_id).name != Path(image_id).name):
        if item.content_hash == image["content_hash"]:
            items = [replace(item, image_id=image_id)]
            return Dataset.of(items, name=dataset.name, location=dataset.location, files=dataset.files)
    raise CofError(f"{dataset.location} does not hold {image_id} as the run saw it. Give --data the original.")


def _draw_rows(stored: StoredRun, rows: pd.DataFrame, dataset: Dataset) -> list[Image.Image]:
    names = {name for row in as_records(rows) for name in ([row["edit"]] if row["edits"] is None else row["edits"])}
    editor = rebuild_editor(stored.test, names, stored.lost_functions, partial(kind_identity, stored.summary))
    samples, problems = redraw(rows, dataset, editor, stored.test, stored.file("segments.parquet"))
    if problems:
        raise CofError(f"{problems[0]}.")
    return [draw_counterfactual(panels, row) for row, panels in samples]
