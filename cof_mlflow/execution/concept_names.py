"""Names the concepts that a run is concerned about."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from cof_mlflow._util.errors import CofError, ImageError
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.analysis.associations import segment_areas
from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label, discover_of
from cof_mlflow.core.schema import read_with_training
from cof_mlflow.core.segment import CueKind
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.imaging import rle
from cof_mlflow.naming.choosing import EXAMPLES, Example, clear_winner
from cof_mlflow.naming.siglip import MODEL, Siglip
from cof_mlflow.naming.vocabulary import built_in_phrases

_MAX_NAMED, _MAX_CLASSES = 8, 50


def examples_of(label: str, segments: pd.DataFrame, dataset: Dataset, count: int) -> Iterator[Example]:
    """Typical images with the label, each with its mask. Those with the smallest and the largest masks come last."""
    own = segments[segments["label"] == label]
    areas = segment_areas(own).set_index("image_id")["area"]
    is_typical = areas.between(*areas.quantile([0.4, 0.9]))
    chosen = sorted(areas.index, key=lambda image_id: (not is_typical[image_id], digest(image_id)))[:count]
    items = {item.image_id: item for item in dataset.all_items if item.image_id in chosen}
    for image_id in chosen:
        masks = [mask | {"size": list(mask["size"])} for mask in own.loc[own["image_id"] == image_id, "mask"]]
        with suppress(ImageError):
            yield items[image_id].load(), rle.region(rle.union(masks)).mask


def name_concepts(
    labels: Iterable[str], test: ShortcutTest, dataset: Dataset, images: pd.DataFrame, folder: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """The names that are clear, by label, and a note for the summary if there can be none."""
    kind, concepts = discover_of(test), concepts_by_label(test)
    nameless = [label for label in labels if label in concepts and not concepts[label].name][:_MAX_NAMED]
    if not (kind and kind.suggest_names and nameless):
        return {}, {}
    segments, names = read_with_training(folder / "segments.parquet", [("label", "in", nameless)]), {}
    general = list(dict.fromkeys([*built_in_phrases(), *test.vocabulary]))
    phrases = general + sorted(_class_words(images).difference(map(_plain, general)))
    try:
        model = Siglip()
        with progress("Naming", len(nameless)) as advance:
            for label in nameless:
                concept, examples = concepts[label], list(examples_of(label, segments, dataset, EXAMPLES))
                # Rock resembles the class `climbing`, and is not its subject.
                usable = general if concept.kind in (CueKind.BACKGROUND, CueKind.ARTEFACT) else phrases
                if name := clear_winner(model, examples, concept, usable):
                    names[label] = name
                advance()
    except CofError as error:
        logger.info(str(error))
        return {}, {"Names": f"The concepts have no names, because {MODEL} cannot be loaded here."}
    return names, {}


def names_a_class(name: str, images: pd.DataFrame) -> bool:
    return _plain(name) in _class_words(images)


def _class_words(images: pd.DataFrame) -> set[str]:
    """The commonest classes whose names are words, and no numbers or letters."""
    classes = pd.concat([images["true_class"], images["original_class"]]).value_counts().index[:_MAX_CLASSES]
    return {word for word in map(_plain, classes) if re.fullmatch(r"[^\d+]{3,}", word)}


def _plain(name: str) -> str:
    """`A horse` gives `horse`, and ImageNet's `tabby_cat, tabby` gives `tabby cat`."""
    return re.sub(r"^an? ", "", name.partition(",")[0].replace("_", " ").lower().strip())
