"""Puts a run's table on its model version."""

from cof_mlflow.core.errors import CofError
from cof_mlflow.core.notices import logger
from cof_mlflow.tracking.models import resolve_model
from cof_mlflow.tracking.promotion import copy_metrics_to_training_run
from cof_mlflow.tracking.registry import attach_run, attached_run, version_of
from cof_mlflow.tracking.stored import StoredRun
from cof_mlflow.workflows.explanation import Explanation, load_run


def attach(run: str | Explanation, *, name: str | None = None, copy_metrics: bool = False) -> None:
    """Attach a finished run to the registry version that it explained, in place of that test's earlier run.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`.
        copy_metrics: Also log the headline metrics to the version's training run.
    """
    stored = load_own_run(run, name)._run
    attach_run(stored)
    logger.info("Attached to {} v{}.".format(*version_of(stored)))
    if copy_metrics:
        copy_metrics_to_training_run(stored)


def load_own_run(run: str | Explanation, name: str | None) -> Explanation:
    """For writing to a version. A copied version has the original's tags, and must not stand for it."""
    found = load_run(run, name=name)
    if isinstance(run, str) and run.startswith("models:/") and resolve_model(run).uri != found.model_uri:
        raise CofError(f"{run} has a copy of the table of {found.model_uri}. Run `cof explain` on it instead.")
    return found


def attach_new_run(run: StoredRun, *, is_trial: bool, copy_metrics: bool) -> None:
    """What `explain` does last. The run is safe by now, so a failure here is only a warning."""
    later = f"cof attach {run.run_id}" + " --copy-metrics" * copy_metrics
    try:
        current = attached_run(*version_of(run), run.params["cof_test"]) if is_trial else None
        if current and current.input_images > run.input_images:
            logger.info(
                f"Not attached: the version has a run over {current.input_images} images. To replace it: {later}"
            )
        else:
            attach(Explanation(run), copy_metrics=copy_metrics)
    except CofError as error:
        logger.warning(f"{error}\nThe run is kept. To finish later: {later}")
