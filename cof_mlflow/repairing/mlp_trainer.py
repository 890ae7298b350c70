"""Trains scikit-learn's neural network, an `MLPClassifier` with ReLU layers. The demo needs no framework for it."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.repairing.trainer import PAIR_WEIGHT, Batch, Floats, Head, Link

_DECAYS = 0.9, 0.999  # Of Adam's running means of the gradient and of its square.


class MlpTrainer:
    has_batch_norm = False

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        """`settings` are those of the model's flavour in its MLmodel file."""
        self._network, self._settings = mlflow.sklearn.load_model(str(folder)), settings
        self._layers = list(zip(self._network.coefs_, self._network.intercepts_, strict=True))
        self._parameters = [part for layer in self._layers for part in layer]

    def outputs(self, inputs: NDArray[Any]) -> Floats:
        return np.asarray(self._network.predict_proba(inputs)[:, -self._network.n_outputs_ :], np.float32)

    def features(self, inputs: NDArray[Any]) -> Floats:
        return self._layer_inputs(inputs)[-1]

    def head(self) -> Head:
        return Head(*self._layers[-1])

    def set_head(self, head: Head) -> None:
        self.set_weights([*self._parameters[:-2], *(part for part in head if part is not None)])

    def weights(self) -> list[NDArray[Any]]:
        return [part.copy() for part in self._parameters]

    def set_weights(self, weights: list[NDArray[Any]]) -> None:
        for part, values in zip(self._parameters, weights, strict=True):
            part[...] = values

    def train(self, batches: Iterable[Batch], rates: list[float], share: float, link: Link) -> None:
        """The network's own `partial_fit` can neither freeze layers nor change its rate."""
        count = 2 * max(2, round(share * len(self._layers)))
        moments = [np.zeros((2, *part.shape)) for part in self._parameters[-count:]]
        for step, (batch, rate) in enumerate(zip(batches, rates, strict=False), 1):
            gradients = self._gradients(batch)[-count:]
            for part, gradient, (mean, square) in zip(self._parameters[-count:], gradients, moments, strict=True):
                mean += (1 - _DECAYS[0]) * (gradient - mean)
                square += (1 - _DECAYS[1]) * (gradient**2 - square)
                part -= rate * mean / (1 - _DECAYS[0] ** step) / (np.sqrt(square / (1 - _DECAYS[1] ** step)) + 1e-8)

    def save(self, folder: Path) -> bool:
        options = {
            key: value for key in ("serialization_format", "skops_trusted_types") if (value := self._settings.get(key))
        }
        with ScratchFolder() as scratch:
            mlflow.sklearn.save_model(self._network, scratch, pip_requirements=["scikit-learn"], **options)
            shutil.copyfile(Path(scratch, name := self._settings["pickled_model"]), folder / name)
        return False

    def _layer_inputs(self, inputs: NDArray[Any]) -> list[Floats]:
        values = [inputs]
        for weight, bias in self._layers[:-1]:
            values.append(np.maximum(0, values[-1] @ weight + bias))
        return values

    def _gradients(self, batch: Batch) -> list[Floats]:
        """For each parameter, of the cross-entropy with the true classes and with the answer to the picture's twin."""
        scores, gradients = self.outputs(batch.inputs), list[Any]()
        twins = scores.reshape(-1, 2, scores.shape[1])[:, ::-1].reshape(scores.shape)
        slope = (scores - batch.targets) * batch.weights[:, None]
        slope += 2 * PAIR_WEIGHT * (scores - twins) * batch.pair_weights[:, None]
        for (weight, _), values in zip(self._layers[::-1], self._layer_inputs(batch.inputs)[::-1], strict=True):
            gradients[:0] = values.T @ slope / len(slope), slope.mean(0)
            slope = slope @ weight.T * (values > 0)
        return gradients
