"""Chooses the trainer for a model. Each imports its framework, so it is imported only when it is needed."""

from pathlib import Path

import mlflow
from mlflow.models import Model

from cof_mlflow._util.errors import format_names
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.flavours import flavour_of
from cof_mlflow.classifiers.flavours.transformers import trainer_checkpoint
from cof_mlflow.repairing.trainer import Trainer, cannot_repair

_TORCH, _KERAS = {"pytorch", "transformers"}, {"keras", "tensorflow"}


def check_trainable(folder: Path) -> None:
    flavours = Model.load(folder).flavors
    if "sklearn" in flavours:
        from sklearn.neural_network import MLPClassifier

        estimator = mlflow.sklearn.load_model(str(folder))
        if isinstance(estimator, MLPClassifier) and estimator.activation == "relu":
            return
    if "peft_adaptor" in flavours.get("transformers", {}):
        raise cannot_repair("it is a PEFT adapter. Log the model that its `merge_and_unload()` gives, and repair that")
    if flavour_of(folder) not in _TORCH | _KERAS:
        own = [name for name in flavours if name != "python_function"] or ["pyfunc"]
        raise cannot_repair(
            f"it is a model of the flavour {format_names(own)}, and no network of PyTorch, transformers or Keras"
        )


def open_trainer(classifier: Classifier, folder: Path) -> Trainer:
    model = classifier.model
    if classifier.output_kind == "labels":
        raise cannot_repair("it gives classes without scores")
    if model.flavour in _KERAS:
        from cof_mlflow.repairing.keras_trainer import KerasTrainer

        return KerasTrainer(model.keras_network, folder, model.device_scope)
    flavours = Model.load(folder).flavors
    checkpoint = trainer_checkpoint(folder, flavours)
    settings = {"model_binary": checkpoint.relative_to(folder)} if checkpoint else flavours[model.flavour]
    if model.flavour in _TORCH:
        from cof_mlflow.repairing.torch_trainer import TorchTrainer

        return TorchTrainer(model, folder, settings)
    from cof_mlflow.repairing.mlp_trainer import MlpTrainer

    return MlpTrainer(folder, settings)
