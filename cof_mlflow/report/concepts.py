"""A scan's concepts for people: what each probably is, where it lies, which classes have it, and its examples."""

import math
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from cof_mlflow._util.errors import ImageError
from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label
from cof_mlflow.core.schema import read_with_training, with_training_file
from cof_mlflow.core.segment import SUBJECT
from cof_mlflow.cues.naming.places import usual_place
from cof_mlflow.cues.pasting import resize_region
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.concept_names import EXAMPLE_SIDE, examples_of
from cof_mlflow.imaging.region import Mask, Region, RGBImage
from cof_mlflow.report.pictures import outlined
from cof_mlflow.report.summary import ConceptSummary
from cof_mlflow.tables.areas import read_areas, read_regions
from cof_mlflow.tables.selection import explained_images

CONCEPTS_FOLDER = "concepts"
_EXAMPLES, _TILE, _GAP = 5, 176, 4
_PLACED_IMAGES, _MAX_CLASSES = 50, 3
SUBJECT_PICTURE, _SUBJECT_EXAMPLES = "subject.jpg", 12


def describe_concepts(
    test: ShortcutTest, images: pd.DataFrame, folder: Path, suggested_names: Mapping[str, str]
) -> list[ConceptSummary]:
    """The classes are the true ones, or else the predicted ones."""
    if not (concepts := concepts_by_label(test)):
        return []
    explained = explained_images(read_with_training(folder / "images.parquet")).set_index("image_id")
    classes = explained["true_class" if explained["true_class"].notna().any() else "class"]
    areas, described = read_areas(*with_training_file(folder / "segments.parquet")), []
    for label, concept in concepts.items():
        own = areas[areas["label"] == label].drop_duplicates("image_id")
        regions = read_regions(folder, label, own["image_id"][:: 1 + len(own) // _PLACED_IMAGES]).values()
        counts = classes[own["image_id"]].value_counts().head(_MAX_CLASSES)
        described.append(
            ConceptSummary(
                label=label,
                kind=concept.kind,
                suggested_name=suggested_names.get(label),
                images=len(own),
                training_images=(~own["image_id"].isin(images["image_id"])).sum(),
                area=own["area"].median() if len(own) else 0,
                place=usual_place(resize_region(region, (_TILE, _TILE)).mask for region in regions),
                classes={name: (count, (classes == name).sum()) for name, count in counts.items()},
                picture=f"{CONCEPTS_FOLDER}/concept-{concept.number}.jpg",
            )
        )
    return described


def save_examples(test: ShortcutTest, dataset: Dataset, folder: Path) -> None:
    """Save a strip of examples for each concept, and a sheet of the subject."""
    if not (concepts := concepts_by_label(test)) and not test.subject:
        return
    areas = read_areas(*with_training_file(folder / "segments.parquet"))
    for label, concept in concepts.items():
        file = folder / CONCEPTS_FOLDER / f"concept-{concept.number}.jpg"
        _save_sheet(examples_of(label, areas, folder, dataset, _EXAMPLES), _EXAMPLES, file)
    if test.subject and test.subject.source != "all":
        _save_sheet(_subject_examples(test, dataset, folder), _SUBJECT_EXAMPLES // 2, folder / SUBJECT_PICTURE)


def _subject_examples(test: ShortcutTest, dataset: Dataset, folder: Path) -> Iterator[tuple[RGBImage, Mask]]:
    """A plain sample across the classes, so that it shows the failures too."""
    items = dataset.sample(_SUBJECT_EXAMPLES, test.seed).items
    regions = read_regions(folder, SUBJECT, [item.image_id for item in items])
    for item in items:
        with suppress(ImageError):
            image = item.load(EXAMPLE_SIDE)
            yield image, regions[item.image_id].mask if item.image_id in regions else np.zeros(image.shape[:2], bool)


def _save_sheet(examples: Iterable[tuple[RGBImage, Mask]], columns: int, file: Path) -> None:
    tiles, step = [], _TILE + _GAP
    for image, mask in examples:
        tile = cv2.resize(image, (_TILE, _TILE), interpolation=cv2.INTER_AREA)
        tiles.append(outlined(tile, Region.of(mask)) if mask.any() else tile // 3)
    if tiles:
        sheet = Image.new("RGB", (columns * step - _GAP, math.ceil(len(tiles) / columns) * step - _GAP), "white")
        for number, tile in enumerate(tiles):
            sheet.paste(Image.fromarray(tile), (number % columns * step, number // columns * step))
        file.parent.mkdir(exist_ok=True)
        sheet.save(file, quality=82)


def example_addresses(concepts: list[ConceptSummary], folder: Path) -> dict[str, str]:
    """Each concept's strip as a `data:` URI by its label, and the subject's by an empty one. Private runs have none."""
    files = {concept.label: folder / concept.picture for concept in concepts} | {"": folder / SUBJECT_PICTURE}
    return {
        label: f"data:image/jpeg;base64,{b64encode(file.read_bytes()).decode()}"
        for label, file in files.items()
        if file.is_file()
    }
