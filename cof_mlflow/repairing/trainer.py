"""What a repair needs of a framework. Batches and weights cross this boundary as NumPy arrays."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from cof_mlflow._util.errors import CofError

Floats = NDArray[np.float32]
# The weight, beside the cross-entropy, of the divergence between the answers to an image's two pictures. They differ
# only in the cues, so this penalises any sway directly.
PAIR_WEIGHT = 0.5
# In PyTorch, the same for the squared difference of their logits. A deep model is so sure of its training images that
# the divergence vanishes there, while the cue still moves the logits, and so turns new images.
LOGIT_PAIR_WEIGHT = 0.1


class Batch(NamedTuple):
    inputs: NDArray[Any]  # As the model takes them. Each image's two pictures follow each other.
    targets: Floats  # A row for each picture, with 1 for each output that should win.
    weights: Floats  # Of each picture's cross-entropy. They make every class count alike.
    pair_weights: Floats  # Of the penalty on a picture's answer for differing from its twin's.


class Head(NamedTuple):
    """A last layer, whose logits are `features @ weight + bias`."""

    weight: Floats
    bias: Floats | None


class Link(NamedTuple):
    """How a model's outputs relate to its classes."""

    is_sigmoid: bool  # Whether each output is a yes or no of its own.
    gives_probabilities: bool  # Or else logits.

    def of_logits(self, logits: Floats) -> Floats:
        return expit(logits) if self.is_sigmoid else softmax(logits, axis=1)

    def of_outputs(self, outputs: Floats) -> Floats:
        return outputs if self.gives_probabilities else self.of_logits(outputs)


class Trainer(Protocol):
    has_batch_norm: bool

    def outputs(self, inputs: NDArray[Any]) -> Floats:
        """A row for each picture."""

    def features(self, inputs: NDArray[Any]) -> Floats | None:
        """The input of the last linear layer, or None if there is no such layer."""

    def head(self) -> Head:
        """The layer whose input `features` last returned."""

    def set_head(self, head: Head) -> None: ...

    def weights(self) -> list[NDArray[Any]]:
        """A copy of all of them."""

    def set_weights(self, weights: list[NDArray[Any]]) -> None: ...

    def train(self, batches: Iterable[Batch], rates: list[float], share: float, link: Link) -> None:
        """Trains the last `share` of the layers, at the next rate for each batch."""

    def save(self, folder: Path) -> bool:
        """Replaces the weights in a copy of the model's folder. False if that meant writing the whole model anew."""


def cannot_repair(reason: str) -> CofError:
    return CofError(
        f"This model cannot be repaired in place: {reason}. `cof augment` writes balanced training data, on which "
        "you can train it with your own code."
    )
