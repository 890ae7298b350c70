"""Any other model, through pyfunc: it takes a tensor, a column of image files, or a column for each pixel."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.models import Model

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow.classifiers.flavours.signature import tensor_input
from cof_mlflow.classifiers.loaded_model import LoadedModel


def load_pyfunc(folder: Path, model: Model) -> LoadedModel:
    return wrap_predict(mlflow.pyfunc.load_model(str(folder)).predict, model)


def wrap_predict(predict: Callable[[Any], Any], model: Model) -> LoadedModel:
    """`predict` takes an array or a data frame, as the model's signature says."""
    inputs = model.signature.inputs if model.signature else None
    if inputs is not None and inputs.is_tensor_spec():
        return LoadedModel(predict, "pyfunc", **tensor_input(model))
    columns = [column for column in inputs.inputs if column.required] if inputs else []
    types = [getattr(column.type, "name", None) for column in columns]
    if len(columns) > 1 and set(types) <= {"double", "float", "long", "integer"}:
        names, dtype = [column.name for column in columns], np.dtype(columns[0].type.to_numpy()).name
        return LoadedModel(
            lambda rows: predict(pd.DataFrame(rows, columns=names if all(names) else None)),
            "pyfunc",
            (len(names),),
            dtype,
        )
    if len(columns) > 1 or not set(types) <= {"string", "binary"}:
        raise CofError(
            f"The model takes {format_names(columns, 4)}; it must take one tensor, or one column of image files."
        )
    name = columns[0].name if columns else "image"

    def forward(batch: Any) -> Any:
        return predict(batch if isinstance(batch, np.ndarray) else pd.DataFrame({name or 0: batch}))

    if not columns:  # Without a signature, the `input` setting gives the form, which is a tensor by default.
        return LoadedModel(forward, "pyfunc")
    text_forms = ("path", "base64") if re.search("path|file|uri", name or "", re.IGNORECASE) else ("base64", "path")
    return LoadedModel(forward, "pyfunc", input_forms=("bytes", "base64") if types == ["binary"] else text_forms)
