"""Chooses the trainer for a model. Each imports its framework, so it is imported only when it is needed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from cof_mlflow._util.errors import format_names
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.repairing.trainer import Trainer, cannot_repair

_TORCH, _KERAS = {"pytorch", "transformers"}, {"keras", "tensorflow"}


def check_flavours(flavours: Mapping[str, Any]) -> None:
    if not flavours.keys() & (_TORCH | _KERAS):
        own = [name for name in flavours if name != "python_function"] or ["pyfunc"]
        raise cannot_repair(f"it is a model of the flavour {format_names(own)}, and not PyTorch, transformers or Keras")


def open_trainer(classifier: Classifier, folder: Path) -> Trainer:
    model = classifier.model
    if classifier.output_kind == "labels":
        raise cannot_repair("it gives classes without scores")
    if model.flavour in _KERAS:
        from cof_mlflow.repairing.keras_trainer import KerasTrainer

        return KerasTrainer(model.keras_network, folder)
    from cof_mlflow.repairing.torch_trainer import TorchTrainer

    return TorchTrainer(model, folder, yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"][model.flavour])
