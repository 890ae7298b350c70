"""A scan's concepts for people: what each probably is, where it lies, which classes have it, and its examples."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from cof_mlflow.analysis.areas import read_areas, read_regions
from cof_mlflow.analysis.selection import explained_images
from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label
from cof_mlflow.core.schema import read_with_training, with_training_file
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.execution.concept_names import examples_of, names_a_class
from cof_mlflow.imaging.region import Region
from cof_mlflow.report.pictures import outlined
from cof_mlflow.report.summary import ConceptSummary

CONCEPTS_FOLDER = "concepts"
_EXAMPLES, _TILE, _GAP = 5, 176, 4
_PLACED_IMAGES, _USUAL_PLACE, _MAX_CLASSES = 100, 0.5, 3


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
        places = pd.DataFrame([(region.position, region.area) for region in regions], columns=["position", "area"])
        usual = places["position"].value_counts(normalize=True).head(1)
        counts = classes[own["image_id"]].value_counts().head(_MAX_CLASSES)
        described.append(
            ConceptSummary(
                label=label,
                kind=concept.kind,
                suggested_name=suggested_names.get(label),
                looks_like_subject=concept.layer != "mark" and names_a_class(suggested_names.get(label, ""), images),
                images=len(own),
                training_images=(~own["image_id"].isin(images["image_id"])).sum(),
                area=places["area"].median() if len(own) else 0,
                position=next(iter(usual.index[usual >= _USUAL_PLACE]), None),
                classes={name: (count, (classes == name).sum()) for name, count in counts.items()},
                picture=f"{CONCEPTS_FOLDER}/concept-{concept.number}.jpg",
            )
        )
    return described


def save_examples(test: ShortcutTest, dataset: Dataset, folder: Path) -> None:
    """Save a strip of examples for each concept."""
    if not (concepts := concepts_by_label(test)):
        return
    areas = read_areas(*with_training_file(folder / "segments.parquet"))
    for label, concept in concepts.items():
        tiles = [
            outlined(cv2.resize(image, (_TILE, _TILE), interpolation=cv2.INTER_AREA), Region.of(mask))
            for image, mask in examples_of(label, areas, folder, dataset, _EXAMPLES)
        ]
        if tiles:
            strip = np.hstack([np.pad(tile, ((0, 0), (_GAP, 0), (0, 0)), constant_values=255) for tile in tiles])
            (folder / CONCEPTS_FOLDER).mkdir(exist_ok=True)
            Image.fromarray(strip[:, _GAP:]).save(
                folder / CONCEPTS_FOLDER / f"concept-{concept.number}.jpg", quality=82
            )


def example_addresses(concepts: list[ConceptSummary], folder: Path) -> dict[str, str]:
    """Each concept's strip as a `data:` URI, by label. A private run has none."""
    files = {concept.label: folder / concept.picture for concept in concepts}
    return {
        label: f"data:image/jpeg;base64,{b64encode(file.read_bytes()).decode()}"
        for label, file in files.items()
        if file.is_file()
    }
