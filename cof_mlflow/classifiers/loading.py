"""Describes a run's model in plain values, so that the driver and each Spark worker load it in the same way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ValidationError

from cof_mlflow._util.devices import using_device, wanted_device
from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import validation_error
from cof_mlflow._util.versions import unmet_requirements
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.classifiers.engine import MIN_WORK
from cof_mlflow.classifiers.flavours import flavour_of, load_model_folder, read_requirements
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.processor_copy import copy_processor
from cof_mlflow.classifiers.remote.endpoint import load_endpoint
from cof_mlflow.classifiers.remote.environment import load_in_environment
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.classifiers.tensor_preprocessor import ScalingNotStated, TensorPreprocessor
from cof_mlflow.datasets.dataset import DatasetImage
from cof_mlflow.imaging.resizing import Interpolation

MODEL_ENVIRONMENTS = ("local", "uv", "virtualenv", "conda")


@dataclass(frozen=True)
class ClassifierSpec:
    # A downloaded model, or a function. Beside an `endpoint`, a folder with just the MLmodel file, or None.
    model: Path | Callable[..., Any] | None
    uri: str
    digest: str | None  # A hash of the model's files.
    settings: ClassifierSettings
    examples: list[DatasetImage]
    data_classes: list[str]
    pictures: int  # About how many the run will classify, which decides whether converting to ONNX pays off.
    batch_size: int | None
    engine: str
    environment: str = "local"
    endpoint: str | None = None
    served_interpolation: Interpolation | None = None  # What the served model's own files say, if they were read.
    fallback_classes: list[str] | Literal["folders"] | None = None  # For a model that has no names of its own.

    def load(self) -> Classifier:
        settings = self.settings.over(self.logged_settings())
        examples = [item.load() for item in self.examples]
        loaded = self._load_model()
        loaded = replace(loaded, processor_copy=copy_processor(loaded))
        settings = settings.with_defaults(loaded.own_settings)
        try:
            classifier = Classifier(loaded, settings, examples, self.data_classes, self.batch_size)
            if self.fallback_classes and not classifier.has_own_names:
                settings = settings.model_copy(update={"classes": self.fallback_classes})
                classifier = Classifier(loaded, settings, examples, self.data_classes, self.batch_size)
        except CofError as error:
            if isinstance(error, ScalingNotStated) or loaded.device == "cpu" or not wanted_device().startswith("auto"):
                raise
            logger.warning(f"Trying the CPU, because on {loaded.device}: {error}")
            with using_device("cpu"):
                return self.load()
        if isinstance(classifier.preprocessor, TensorPreprocessor) and classifier.preprocessor.size is None:
            logger.warning(
                "The model states no input size, so images keep theirs. Give --size if it was trained on one."
            )
        if self.engine == "onnx" or (self.engine == "auto" and self.pictures * _work(classifier) >= MIN_WORK):
            try:
                classifier.convert(self.digest)
            except CofError as error:
                logger.info(f"The model runs as it is, without the faster ONNX Runtime: {error}.")
        return classifier

    @property
    def flavour(self) -> str | None:
        """None for a function, and for a served model."""
        return flavour_of(self.model) if isinstance(self.model, Path) and not self.endpoint else None

    @property
    def version_warnings(self) -> list[str]:
        """A model may load under other versions of its libraries, and still answer differently."""
        if not isinstance(self.model, Path) or self.endpoint or self.environment != "local":
            return []
        # MLflow's own version changes no answer.
        unmet = [line for line in unmet_requirements(read_requirements(self.model)) if not line.startswith("mlflow")]
        remedy = "To run it with those, give --model-env uv."
        return [f"The model was logged with {format_names(unmet, 5)}. {remedy}"] if unmet else []

    def _load_model(self) -> LoadedModel:
        if callable(self.model):
            return LoadedModel(self.model, "function", input_forms=("pictures",), batch_size=32)
        if self.endpoint is not None:
            served = load_endpoint(self.endpoint, self.model)
            return replace(served, interpolation=self.served_interpolation or served.interpolation)
        assert self.model is not None
        if self.environment == "local":
            return load_model_folder(self.model, self.uri)
        return load_in_environment(self.model, self.uri, self.environment)

    def logged_settings(self) -> ClassifierSettings:
        """From `metadata={"cof": ...}` on the logged model."""
        if not isinstance(self.model, Path):
            return ClassifierSettings()
        metadata = yaml.safe_load((self.model / "MLmodel").read_bytes()).get("metadata") or {}
        try:
            return ClassifierSettings.model_validate(metadata.get("cof", {}), context={"folder": self.model})
        except ValidationError as error:
            raise validation_error(error, f"The `cof` metadata of {self.uri}") from None


def planned_pictures(images: int, has_trials: bool) -> int:
    """A rough count. An image has about ten segments, and trials add a first sample and more for each image."""
    return 10 * images + has_trials * (400 + 15 * images)


def _work(classifier: Classifier) -> float:
    """The input values times the weights, or 0 for a model that cannot be converted."""
    if (module := classifier.model.module) is None or classifier.model.device != "cpu":
        return 0
    return float(classifier.input_values * sum(weights.numel() for weights in module.parameters()))
