"""The built-in words, and how they compete with the user's."""

from collections.abc import Sequence

import numpy as np

from cof_mlflow.segmenters.prompt.detector import Floats

SCENERY = (
    *("sky", "grass", "tree", "water", "road", "snow", "rock", "building", "sand"),
    *("wall", "floor", "ceiling", "fence", "table"),
)
SUBJECTS = ("furniture", "person", "animal", "vehicle", "boat", "food")
ARTEFACTS = ("watermark", "text", "ruler")
OVERLAYS = (*ARTEFACTS, "logo", "caption", "timestamp")  # `logo` is not built in: it is found on every shirt.
VOCABULARY = SCENERY + SUBJECTS + ARTEFACTS

# The detector scores a man as `man` far above `person`, and a rock face as `cliff`. `mountain` would take the snow.
_OTHER_NAMES = {
    "person": ("man", "woman", "child", "people"),
    "rock": ("cliff", "boulder"),
    "water": ("sea", "river", "lake"),
    "road": ("pavement", "sidewalk", "street"),
    "building": ("house", "buildings"),
    "sand": ("dirt",),
}

_SYNONYM = 0.63  # Cosine in OWL-ViT: sea and water 0.74, field and grass 0.69, but tree and building 0.62.
_KIND_OF = 0.3  # The share of a subject's score from which the user's word is taken for a kind of that subject.


def built_in_rivals(words: Sequence[str]) -> list[str]:
    """Without rivals, `water` would also win the sky, for which it has a low score and no competitor."""
    asked = {word.lower() for word in words}
    return [word for word in SCENERY + SUBJECTS if word not in asked]


def other_names(words: Sequence[str]) -> dict[str, int]:
    """Further phrases to detect, each with the word that it scores for. A phrase that is a word keeps its own."""
    lower = [word.lower() for word in words]
    return {name: index for index, word in enumerate(lower) for name in _OTHER_NAMES.get(word, ()) if name not in lower}


def fold_names(scores: Floats, names: dict[str, int]) -> Floats:
    """Gives each word the best score of its other names, which are the last columns."""
    words = scores[:, : scores.shape[1] - len(names)].copy()
    for column, word in enumerate(names.values(), start=words.shape[1]):
        words[:, word] = np.maximum(words[:, word], scores[:, column])
    return words


def give_way(scores: Floats, rivals: Sequence[str], meanings: Floats | None) -> Floats:
    """Stops built-in rivals, the last columns, from taking what the user asked for under another name.

    `water` must not take a `river`, nor `animal` a `horse`. `meanings` has a unit vector for each column.
    """
    asked = scores.shape[1] - len(rivals)
    theirs, best = scores[:, asked:], scores[:, :asked].max(axis=1, keepdims=True)
    silent = np.isin(rivals, SUBJECTS) & (best >= _KIND_OF * theirs)
    if meanings is not None:
        silent |= (meanings[asked : scores.shape[1]] @ meanings[:asked].T).max(axis=1) >= _SYNONYM
    return np.hstack([scores[:, :asked], np.where(silent, np.float32(0), theirs)])
