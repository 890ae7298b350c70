"""The paper's coloured digits in miniature: a model that reads the background, and its repair."""

import colorsys
from importlib.metadata import version as installed
from pathlib import Path

import mlflow
import numpy as np
from mlflow import MlflowClient
from mlflow.models import infer_signature
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from cof_mlflow._util.log import logger
from cof_mlflow.api.attach import attach
from cof_mlflow.api.compare import Comparison, compare
from cof_mlflow.api.explain import explain
from cof_mlflow.api.explanation import Explanation
from cof_mlflow.api.repair import repair
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.tracking.errors import mlflow_errors, store_name

_MODEL, _EXPERIMENT, _SIDE = "digits", "cof-demo", 16
_OPTIMISER = "sklearn.neural_network._stochastic_optimizers.AdamOptimizer"
_COLOURS = np.array([colorsys.hsv_to_rgb(index / 10, 1, 1) for index in range(10)]) * 255


def run_demo() -> tuple[Explanation, Explanation, Comparison, str]:
    """The runs of the biased version and of its repair, and what that changed. An earlier demo's versions are kept."""
    digits = load_digits()
    train, held_out, train_classes, held_out_classes = train_test_split(
        _paint(digits.images, digits.target), digits.target, test_size=300, stratify=digits.target, random_state=0
    )
    folder = Path("cof-demo/digits")
    for index, (image, digit) in enumerate(zip(held_out, held_out_classes, strict=True)):
        (folder / str(digit)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(digit) / f"{index:03}.png")
    with mlflow_errors("register the demo's model"):
        model = _register_once(train, train_classes)
    test = ShortcutTest(
        name="background",
        segmenters="background",
        labels={"unrecognised": True, "merge": {"digit": "unrecognised"}},  # The ink is all that is not background.
        edits="hue:60",
        edits_by_label={"digit": []},
        expect="digit",
    )
    biased = explain(model, folder, test=test, experiment=_EXPERIMENT, copy_metrics=True)
    for version in MlflowClient().search_model_versions(f"name = '{_MODEL}'"):
        if version.tags.get("cof_repaired_from") == model.rpartition("/")[2]:
            uri = f"models:/{_MODEL}/{version.version}"
            again = explain(uri, folder, test=test, experiment=_EXPERIMENT, copy_metrics=True)
            return biased, again, compare(biased, again), f"An earlier demo has registered the repair as {uri}."
    repaired = repair(biased, train, true_classes=train_classes)
    attach(repaired.explanation, copy_metrics=True)
    return biased, repaired.explanation, repaired.comparison, repaired.summary


def use_local_store() -> None:
    """Switch to a local SQLite store if need be, to keep the demo's models off a team's server."""
    if not mlflow.get_tracking_uri().startswith("sqlite:"):
        logger.info(f"The demo uses a local store, not {store_name()}.")
        mlflow.set_tracking_uri(f"sqlite:///{Path('mlflow.db').resolve()}")
    mlflow.set_registry_uri(mlflow.get_tracking_uri())


def _paint(digits: NDArray[np.float64], colours: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Enlarge grey 8 x 8 digits, and colour their black pixels."""
    ink = digits.repeat(_SIDE // 8, axis=1).repeat(_SIDE // 8, axis=2)[..., None] * 255 / 16
    return np.where(ink == 0, _COLOURS[colours][:, None, None], ink).round().astype(np.uint8)


def _register_once(images: NDArray[np.uint8], classes: NDArray[np.int64]) -> str:
    """The URI of the biased version. It is trained and registered only if there is none yet."""
    client, recipe = MlflowClient(), f"MLPClassifier of scikit-learn {installed('scikit-learn')}"
    for version in client.search_model_versions(f"name = '{_MODEL}'"):
        if version.run_id and client.get_run(version.run_id).data.params.get("demo_recipe") == recipe:
            return f"models:/{_MODEL}/{version.version}"

    logger.info("Training a small network on digits whose background colour follows the class.")
    rows = images.reshape(len(images), -1).astype(np.float32) / 255
    network = MLPClassifier(256, alpha=1, tol=1e-2, random_state=0).fit(rows, classes)
    experiment = client.get_experiment_by_name(_EXPERIMENT)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(_EXPERIMENT)
    uses_skops = hasattr(mlflow.sklearn, "SERIALIZATION_FORMAT_SKOPS")  # Older releases of MLflow pickle the model.
    with mlflow.start_run(experiment_id=experiment_id, run_name="training"):
        mlflow.log_param("demo_recipe", recipe)
        logged = mlflow.sklearn.log_model(
            network,
            name=_MODEL,
            signature=infer_signature(rows, classes),
            metadata={"cof": {"preprocess": "unit", "resize": _SIDE}},
            pip_requirements=[f"{name}=={installed(name)}" for name in ["scikit-learn", *["skops"] * uses_skops]],
            registered_model_name=_MODEL,
            **({"skops_trusted_types": [_OPTIMISER]} if uses_skops else {}),  # type: ignore[arg-type]
        )
    return f"models:/{_MODEL}/{logged.registered_model_version}"
