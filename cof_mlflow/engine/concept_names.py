"""Names the concepts that a run is concerned about."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from cof_mlflow._util.errors import CofError, ImageError
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label, discover_of
from cof_mlflow.core.schema import with_training_file
from cof_mlflow.cues.naming.choosing import EXAMPLES, Example, clear_winner
from cof_mlflow.cues.naming.siglip import MODEL, Siglip
from cof_mlflow.cues.naming.vocabulary import built_in_phrases
from cof_mlflow.cues.pasting import resize_region
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.tables.areas import label_areas, read_areas, read_regions

_MAX_NAMED = 6
EXAMPLE_SIDE = 640  # In pixels. A large photo is decoded no larger than it must be to have this.


def examples_of(label: str, areas: pd.DataFrame, folder: Path, dataset: Dataset, count: int) -> Iterator[Example]:
    """Typical images with the label, each with its mask. Those with the smallest and the largest masks come last."""
    own = label_areas(areas[areas["label"] == label]).set_index("image_id")["area"]
    is_typical = own.between(*own.quantile([0.4, 0.9])).to_dict()
    chosen = sorted(is_typical, key=lambda image_id: (not is_typical[image_id], digest(image_id)))[:count]
    items = {item.image_id: item for item in dataset.all_items if item.image_id in chosen}
    regions = read_regions(folder, label, chosen)
    for image_id in chosen:
        with suppress(ImageError):
            image = items[image_id].load(EXAMPLE_SIDE)
            yield image, resize_region(regions[image_id], image.shape[:2]).mask


def name_concepts(
    labels: Iterable[str], test: ShortcutTest, dataset: Dataset, folder: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """The names that are clear, by label, and a note for the summary if there can be none."""
    kind, concepts = discover_of(test), concepts_by_label(test)
    nameless = [label for label in labels if label in concepts and not concepts[label].name][:_MAX_NAMED]
    if not (kind and kind.suggest_names and nameless):
        return {}, {}
    areas, names = read_areas(*with_training_file(folder / "segments.parquet")), {}
    phrases = list(dict.fromkeys([*built_in_phrases(), *test.vocabulary]))
    try:
        model = Siglip()
        with progress("Naming", len(nameless)) as advance:
            for label in nameless:
                concept, examples = concepts[label], list(examples_of(label, areas, folder, dataset, EXAMPLES))
                if name := clear_winner(model, examples, concept, phrases):
                    names[label] = name
                advance()
    except CofError as error:
        logger.info(str(error))
        return {}, {"Names": f"The concepts have no names, because {MODEL} cannot be loaded here."}
    repeated = Counter(names.values())  # A name that fits several kinds of scenery sets none of them apart.
    return {label: name for label, name in names.items() if repeated[name] == 1 or concepts[label].layer == "mark"}, {}
