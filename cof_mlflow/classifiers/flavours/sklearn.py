"""The sklearn flavour."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.models import Model

from cof_mlflow._util.errors import CofError
from cof_mlflow.classifiers.flavours.signature import tensor_input
from cof_mlflow.classifiers.loaded_model import LoadedModel


def load_sklearn(folder: Path, model: Model) -> LoadedModel:
    estimator = mlflow.sklearn.load_model(str(folder))
    if not hasattr(estimator, "classes_"):
        raise CofError(f"The model is a {type(estimator).__name__} without `classes_`; it must be a fitted classifier.")
    # Forests, neighbours and chains that give several classes have a list with each output's own values.
    has_outputs = isinstance(estimator.classes_, list) and np.ndim(estimator.classes_[0]) == 1
    if has_outputs and not all(np.isin(values, (0, 1)).all() for values in estimator.classes_):
        raise CofError("The model has several outputs, and not all of them are yes or no. Log one of them by itself.")
    ids = {
        label: index
        for index, label in enumerate(range(len(estimator.classes_)) if has_outputs else estimator.classes_)
    }
    names = [f"{label:g}" if isinstance(label, np.floating) else str(label) for label in ids]
    columns = getattr(estimator, "feature_names_in_", None)
    features = getattr(estimator, "n_features_in_", None)

    def forward(batch: Any) -> dict[str, Any]:
        rows = batch if columns is None else pd.DataFrame(batch, columns=columns)
        scores = {"probabilities": estimator.predict_proba(rows)} if hasattr(estimator, "predict_proba") else {}
        if isinstance(parts := scores.get("probabilities"), list):
            chances_of_yes = [part @ values for part, values in zip(parts, estimator.classes_, strict=True)]
            scores = {"probabilities": np.column_stack(chances_of_yes)}
        if np.ndim(predicted := estimator.predict(rows)) == 2:  # A multi-label model says yes or no for each class.
            return scores or {"probabilities": predicted.astype(float)}
        # The label comes from `predict`, which with an SVC or a tuned threshold is not always the most probable class.
        return {"label": np.array([ids[label] for label in predicted])} | scores

    input_spec = {"shape": (features,) if features else None, "dtype": "float64"} | tensor_input(model)
    return LoadedModel(forward, "sklearn", batch_size=256, classes=names, **input_spec)  # type: ignore[arg-type]
