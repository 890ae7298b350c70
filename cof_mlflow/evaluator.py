"""The plug-in for `mlflow.models.evaluate`. Every such call imports this module, so it imports nothing else of ours."""

from typing import Any

import mlflow
from mlflow.models.evaluation import EvaluationResult, ModelEvaluator

MODEL_TYPE = "cof"
_OPTIONS = {  # `explain`'s; a test keeps them in step.
    "model", "data", "true_classes", "test", "segmenter", "edit", "expect", "search", "preprocess", "size", "classes",
    "limit", "seed", "batch_size", "device", "engine", "spark", "experiment", "no_controls", "no_samples", "no_attach",
    "copy_metrics",
}  # fmt: skip


class CofEvaluator(ModelEvaluator):
    @classmethod
    def can_evaluate(cls, *, model_type: str | None, evaluator_config: dict[str, Any], **_: Any) -> bool:
        """MLflow hands a flat config to every evaluator, so only one that is plainly ours counts as a request."""
        keys = set(evaluator_config or ())
        # A misspelt key beside ours must reach `evaluate`, which names it, and not switch the check off.
        return (
            model_type == MODEL_TYPE or "segmenter" in keys or ("test" in keys and 2 * len(keys & _OPTIONS) > len(keys))
        )

    def evaluate(
        self, *, dataset: Any, run_id: str, evaluator_config: dict[str, Any], model: Any = None, **others: Any
    ) -> EvaluationResult:
        import cof_mlflow as cof
        from cof_mlflow.core.errors import suggest

        options = dict(evaluator_config or {})
        for key in options.keys() - _OPTIONS:
            raise cof.CofError(f"The cof evaluator has no option '{key}'. {suggest(key, sorted(_OPTIONS))}")
        if "model" not in options:
            if not (model_id := getattr(getattr(model, "metadata", None), "model_id", None)):
                raise cof.CofError("The cof evaluator needs a logged model, or `model` in its evaluator_config.")
            options["model"] = f"models:/{model_id}"
        if "data" not in options:
            options["data"] = _manifest(dataset)

        explanation = cof.explain(**options)
        client = mlflow.MlflowClient()
        client.set_tag(run_id, "cof_run_id", explanation.run_id)
        if others.get("model_id") is None:  # Only with one does MLflow log the metrics itself.
            mlflow.log_metrics(explanation.metrics, run_id=run_id)
        return EvaluationResult(explanation.metrics, {}, run_id)


def _manifest(dataset: Any) -> Any:
    import pandas as pd

    from cof_mlflow import CofError

    features = dataset.features_data
    if not isinstance(features, pd.DataFrame):
        raise CofError("The cof evaluator needs a data frame of image paths or bytes, or `data` in its config.")
    if features.shape[1] == 1:
        features = features.set_axis(["image"], axis=1)
    return features.assign(**{"class": list(dataset.labels_data)}) if dataset.has_targets else features
