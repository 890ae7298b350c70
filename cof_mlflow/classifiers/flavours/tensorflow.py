"""The tensorflow flavour: a Keras model, or a bare tf.Module."""

from pathlib import Path

import mlflow
from mlflow.models import Model

from cof_mlflow.classifiers.backend import Backend
from cof_mlflow.classifiers.flavours.keras import load_on_device
from cof_mlflow.core.errors import require


def load(folder: Path, model: Model) -> Backend:
    require("tensorflow", "tensorflow")
    return load_on_device(mlflow.tensorflow.load_model, folder, model, "tensorflow")
