"""Attaches runs to registry versions. The tags are the record; the description is rendered from them."""

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from cof_mlflow.core.errors import CofError, some
from cof_mlflow.core.notices import logger
from cof_mlflow.tracking.block import DESCRIPTION_LIMIT, with_block
from cof_mlflow.tracking.store import mlflow_errors
from cof_mlflow.tracking.stored import RUN_TAG_PREFIX, StoredRun, run_tag

_MOST_REWRITES = 20


def is_registered(params: dict[str, str]) -> bool:
    """Whether the run with these params explained a registry version."""
    return params["cof_model_version"].isdecimal()


def version_of(run: StoredRun) -> tuple[str, str]:
    """The name and number of the version that a run explained."""
    if not is_registered(run.params):
        raise CofError(f"The run {run.run_id} explained {run.summary.model_uri}, which is not a registry version.")
    return run.params["cof_model_name"], run.params["cof_model_version"]


def explained_version(client: MlflowClient, params: dict[str, str]) -> ModelVersion:
    entry = client.get_model_version(params["cof_model_name"], params["cof_model_version"])
    if str(entry.creation_timestamp) != params["cof_model_registered_at"]:
        raise CofError(f"{entry.name} v{entry.version} was registered again after this run, so it is another model.")
    return entry


def attached_run(name: str, version: str, test_name: str) -> StoredRun | None:
    with mlflow_errors(f"read {name} v{version}"):
        run_id = MlflowClient().get_model_version(name, version).tags.get(run_tag(test_name))
    try:
        return StoredRun(run_id) if run_id else None
    except CofError:
        return None


def attach_run(run: StoredRun) -> None:
    name, version = version_of(run)
    tags = {
        run_tag(run.params["cof_test"]): run.run_id,
        "cof_run_id": run.run_id,
        "cof_finding": run.summary.finding,
        "cof_shortcuts": "unknown" if run.summary.shortcuts is None else some(run.summary.shortcuts),
        "cof_counterfactual_rate": f"{run.metrics['cof_counterfactual_rate']:.3f}",
    }
    client = MlflowClient()
    with mlflow_errors(f"attach the run to {name} v{version}"):
        if run.info.lifecycle_stage != "active":
            raise CofError(f"The run {run.run_id} is deleted. Restore it first.")
        before = explained_version(client, run.params).tags
        replaced = before.get(run_tag(run.params["cof_test"]), run.run_id)
        if replaced != run.run_id and before.get("cof_gate_run_id") == replaced:  # Its outcome goes with it.
            for key in before.keys() & {"cof_gate", "cof_gate_reason", "cof_gate_run_id"}:
                client.delete_model_version_tag(name, version, key)
        for key, value in tags.items():
            try:
                client.set_model_version_tag(name, version, key, value)
            except MlflowException:  # When two writers create one tag at once, the store refuses the second.
                client.set_model_version_tag(name, version, key, value)
        _update_description(client, name, version, run)


def _update_description(client: MlflowClient, name: str, version: str, own: StoredRun) -> None:
    """Write until the description matches the tags.

    The registry has no lock. But whoever writes last reads again afterwards, and then sees every earlier tag.
    """
    runs: dict[str, StoredRun | None] = {own.run_id: own}
    for _ in range(_MOST_REWRITES):
        entry = client.get_model_version(name, version)
        run_ids = [value for key, value in sorted(entry.tags.items()) if key.startswith(RUN_TAG_PREFIX)]
        runs |= {run_id: _readable(run_id) for run_id in run_ids if run_id not in runs}
        if client.get_model_version(name, version).description != entry.description:
            continue  # Reading the runs takes time, in which the owner may have typed.
        wanted = with_block(entry.description or "", [run for run_id in run_ids if (run := runs[run_id])])
        if wanted is None:
            logger.warning(
                f"The description of {name} v{version} leaves no room for the table in its {DESCRIPTION_LIMIT} "
                "characters. The run is attached by its tags only."
            )
        if wanted in (None, entry.description):
            return
        client.update_model_version(name, version, wanted)
    raise CofError(f"The description of {name} v{version} keeps changing. Try `cof attach {own.run_id}` later.")


def _readable(run_id: str) -> StoredRun | None:
    try:
        run = StoredRun(run_id)
        return run if run.summary and run.info.lifecycle_stage == "active" else None
    except (CofError, OSError) as error:
        logger.warning(f"Another test's run is left out of the description: {error}")
        return None
