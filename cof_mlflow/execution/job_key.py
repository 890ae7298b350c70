"""What must be the same for saved work to be used again."""

from pathlib import Path

from cof_mlflow.core.hashing import digest, path_digest
from cof_mlflow.core.kinds import Plugin
from cof_mlflow.core.shortcut_test import all_kinds
from cof_mlflow.scap.explainer import Explainer


def job_key(explainer: Explainer, model_digest: str | None) -> str | None:
    """None where a function in memory takes part, since nothing shows when one changes. Each shard adds its images."""
    test, classifier = explainer.test, explainer.classifier
    plugins = [kind for kind in all_kinds(test) if isinstance(kind, Plugin)]
    if model_digest is None or any(callable(kind.function) for kind in plugins):
        return None
    own_code = [path_digest(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    model = model_digest, classifier.recipe, classifier.names, classifier.answers_digest, explainer.true_ids
    return digest(model, test.fingerprint, test.to_yaml(), [kind.code_digest() for kind in plugins], own_code)
