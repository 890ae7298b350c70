"""Gives a version that states no preprocessing the one with which an earlier version was reviewed."""

from contextlib import suppress
from dataclasses import replace

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.log import logger
from cof_mlflow.classifiers.loading import ClassifierSpec
from cof_mlflow.classifiers.settings import INPUT_KEYS
from cof_mlflow.tracking.kept_review import RECIPE_TAG, REVIEW_TAG
from cof_mlflow.tracking.kept_subject import SUBJECT_TAG
from cof_mlflow.tracking.models import ModelRef, model_tag
from cof_mlflow.tracking.stored_run import StoredRun

_OUTPUT_KEYS = {"input", "output", "outputs", "threshold"}


def with_kept_recipe(spec: ClassifierSpec, model: ModelRef) -> ClassifierSpec:
    """The user's settings, with the review's where neither they nor the version's metadata say anything.

    A recipe is taken whole or not at all, since half of one and half of another fit no model. Another flavour's is not
    taken, nor that for a transformers model, which has its own processor.
    """
    stated = spec.settings.over(spec.logged_settings()).model_dump(exclude_none=True)
    keys = {"classes"} - stated.keys()
    if spec.flavour != "transformers" and INPUT_KEYS.isdisjoint(stated):
        keys |= INPUT_KEYS | (_OUTPUT_KEYS if _OUTPUT_KEYS.isdisjoint(stated) else set())
    for tag in (RECIPE_TAG, REVIEW_TAG, SUBJECT_TAG) if keys and model.version else ():
        with suppress(CofError):  # Without it the run says what is missing.
            run = StoredRun(run_id) if (run_id := model_tag(model.name, tag)) else None
            is_alike = run and not run.is_deleted() and run.params["cof_recipe"].startswith(f"{spec.flavour};")
            if run and is_alike and (kept := run.test.classifier.model_dump(include=keys, exclude_none=True)):
                logger.info(f"The reviewed run {run.run_id} gives what nothing else states: {', '.join(sorted(kept))}.")
                classes = kept.pop("classes", None)
                return replace(spec, settings=spec.settings.model_copy(update=kept), fallback_classes=classes)
    return spec
