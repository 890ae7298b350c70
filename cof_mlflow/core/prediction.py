"""A model's prediction for one picture."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MODEL_FAILED = "the model failed"  # How each `error` of a prediction begins.
_LEAST_PROBABILITY = 1e-12  # Trees give exact zeros, which have no logarithm.


def name_of_classes(classes: Iterable[str]) -> str:
    """How several classes of one image are written, as in `cat + sofa`."""
    return " + ".join(repr(name) if "+" in name else name for name in classes) or "(no class)"


@dataclass(frozen=True, eq=False, slots=True)
class Prediction:
    class_id: int | None  # None only if the model outputs class names and has no list of its classes.
    name: str
    scores: NDArray[np.float64] | None  # The probability of each class; None for a model that gives only labels.
    # For a multi-label model, the classes that reach its threshold. It has no `class_id`, and its `name` lists them.
    classes: tuple[str, ...] | None = None
    error: str | None = None  # Set where the model failed on the picture. The other fields then say nothing.

    def score_of(self, class_id: int | None) -> float | None:
        return None if self.scores is None or class_id is None else float(self.scores[class_id])

    def margin_of(self, class_id: int | None) -> float | None:
        """The log ratio of a class's probability to the likeliest other's. It is positive for the class that wins."""
        if self.scores is None or class_id is None:
            return None
        own, rival = self.scores[class_id], np.delete(self.scores, class_id).max()
        return float(np.log(max(own, _LEAST_PROBABILITY)) - np.log(max(rival, _LEAST_PROBABILITY)))

    def ranks(self) -> NDArray[np.intp]:
        """Each class's place by its score, from 1. Classes with equal scores share the last of their places."""
        assert self.scores is not None
        return len(self.scores) - np.searchsorted(np.sort(self.scores), self.scores)

    def is_class(self, class_id: int | None, name: str | None) -> bool:
        """Compares by id where there is one, because names can repeat: ImageNet has two classes called `crane`."""
        return self.name == name if self.class_id is None else self.class_id == class_id
