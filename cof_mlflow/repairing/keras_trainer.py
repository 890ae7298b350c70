"""Trains a Keras model, on whichever backend it runs."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.repairing.saved_files import replace_members
from cof_mlflow.repairing.trainer import PAIR_WEIGHT, Batch, Floats, Head, Link, cannot_repair

_FILES, _WEIGHTS = ("model.keras", "model.h5"), "model.weights.h5"


class KerasTrainer:
    has_batch_norm = False  # Its statistics stay frozen, and the quicker stages were measured in PyTorch alone.

    def __init__(self, network: Any, folder: Path, scope: Callable[[], AbstractContextManager[Any]]) -> None:
        """`scope` gives the context in which Keras works on the chosen device."""
        files = [file for name in _FILES for file in folder.glob(f"data/{name}")]
        if network is None or not files:
            raise cannot_repair("it was logged as an exported graph, without its Keras layers")
        self._network, self._file, self._scope = network, files[0].relative_to(folder), scope
        self._layers = [layer for layer in _all_layers(network) if _has_own_weights(layer)]
        if not self._layers:
            raise cannot_repair("it has no weights that could be trained")

    def outputs(self, inputs: NDArray[Any]) -> Floats:
        with self._scope():
            outputs = self._network.predict_on_batch(inputs)
        if not isinstance(outputs, np.ndarray):
            raise cannot_repair("it has several outputs, and training one would change the others")
        return outputs.reshape(len(inputs), -1).astype(np.float32)

    def features(self, inputs: NDArray[Any]) -> Floats | None:
        with self._scope():
            features = self._body and self._body.predict_on_batch(inputs)
        return features.astype(np.float32) if features is not None and features.ndim == 2 else None

    def head(self) -> Head:
        weight, *bias = self._layers[-1].get_weights()
        return Head(weight, bias[0] if bias else None)

    def set_head(self, head: Head) -> None:
        self._layers[-1].set_weights([part for part in head if part is not None])

    def weights(self) -> list[NDArray[Any]]:
        return list(self._network.get_weights())

    def set_weights(self, weights: list[NDArray[Any]]) -> None:
        self._network.set_weights(weights)

    def train(self, batches: Iterable[Batch], rates: list[float], share: float, link: Link) -> None:
        """A wrapper is compiled, so that the model keeps its own optimiser and loss."""
        as_found = [(layer, layer.trainable) for layer in _all_layers(self._network)]
        trained = self._layers[-max(1, round(share * len(self._layers))) :]
        self._network.trainable = True
        for layer in self._layers:  # A frozen batch normalisation also keeps its statistics.
            layer.trainable = layer in trained and not isinstance(layer, keras.layers.BatchNormalization)
        with self._scope():
            optimiser = keras.optimizers.AdamW(rates[0], global_clipnorm=1.0)
            (wrapper := keras.Sequential([self._network])).compile(optimiser, partial(_losses, link=link))
            for batch, rate in zip(batches, rates, strict=False):
                optimiser.learning_rate = rate
                wrapper.train_on_batch(
                    batch.inputs, np.column_stack([batch.weights, batch.pair_weights, batch.targets])
                )
        for layer, is_trainable in as_found:  # A block comes before its layers, whose setting it overwrites.
            layer.trainable = is_trainable

    def save(self, folder: Path) -> bool:
        """The configuration stays, because an older Keras cannot read the one that a newer Keras writes."""
        if (file := folder / self._file).suffix != ".keras":
            self._network.save(file)
            return False
        with ScratchFolder() as scratch:
            self._network.save_weights(weights := Path(scratch, _WEIGHTS))
            replace_members(file, {_WEIGHTS: weights.read_bytes()})
        return True

    @cached_property
    def _body(self) -> Any:
        """The model up to its last layer. None if that is no dense layer of a graph of layers."""
        last = self._layers[-1]
        if isinstance(last, keras.layers.Dense) and last in self._network.layers:
            try:
                return keras.Model(self._network.inputs[0], last.input)
            except (AttributeError, TypeError, ValueError):  # A subclassed model has no graph.
                return None
        return None


def _losses(columns: Any, outputs: Any, link: Link) -> Any:
    """For each picture, the cross-entropy and the Kullback-Leibler divergence from its twin.

    Keras takes only one weight for a picture, so the `columns` hold both of its weights before its targets.
    """
    weights, pair_weights, targets = columns[:, 0], columns[:, 1], columns[:, 2:]
    ops, from_logits = keras.ops, not link.gives_probabilities
    entropy = keras.losses.binary_crossentropy if link.is_sigmoid else keras.losses.categorical_crossentropy
    scores = (ops.sigmoid if link.is_sigmoid else ops.softmax)(outputs) if from_logits else outputs
    twins = ops.reshape(ops.flip(ops.reshape(scores, (-1, 2, scores.shape[1])), 1), (-1, scores.shape[1]))
    from_twin = entropy(twins, outputs, from_logits) - entropy(scores, outputs, from_logits)
    return weights * entropy(targets, outputs, from_logits) + pair_weights * 2 * PAIR_WEIGHT * from_twin


def _all_layers(layer: Any) -> list[Any]:
    """Each block comes before its layers. Only this private method also finds those inside a custom layer."""
    inner = layer._flatten_layers(include_self=False, recursive=False)
    return [layer, *(one for block in inner for one in _all_layers(block))]


def _has_own_weights(layer: Any) -> bool:
    return len(layer.weights) > len({id(weight) for inner in _all_layers(layer)[1:] for weight in inner.weights})
