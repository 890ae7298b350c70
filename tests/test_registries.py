"""Models that came from elsewhere, and registries other than MLflow's own.

No Unity Catalog is at hand, so its documented rules are laid over a real MLflow registry.
"""

import re
import shutil

import mlflow
import pytest
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
from scenes import PLANTED, PLANTED_FLAGS, log_sklearn, write_scenes

from cof_mlflow import ShortcutTest, explain, gate, history, load_run
from cof_mlflow.tracking import links

QUICK = PLANTED | {"no_controls": True, "no_samples": True}


def test_a_version_whose_logged_model_is_in_another_tracking_store(model, data, store, empty_database, tmp_path):
    folder = mlflow.artifacts.download_artifacts(model, dst_path=str(tmp_path / "exported"))
    mlflow.set_tracking_uri(f"sqlite:///{shutil.copy(empty_database, tmp_path)}")
    mlflow.register_model(folder, "imported")
    assert explain("models:/imported/1", data, **QUICK).run_id == load_run("models:/imported/1").run_id
    mlflow.set_registry_uri(store)
    mlflow.register_model(folder, "kept-apart")
    assert explain("models:/kept-apart/1", data, **QUICK).run_id == load_run("models:/kept-apart/1").run_id


def test_unity_catalogs_aliases_and_tags(name, tmp_path, client, monkeypatch):
    set_tag = SqlAlchemyStore.set_model_version_tag

    def strictly(store, name, version, tag):
        assert (
            not re.search(r"[.,\-=/:]", tag.key) and len(tag.value.encode()) <= 256 and tag.value == tag.value.strip()
        )
        set_tag(store, name, version, tag)

    log_sklearn(name)
    client.set_registered_model_alias(name, "champion", "1")
    monkeypatch.setattr("cof_mlflow.tracking.unity_catalog.is_databricks_unity_catalog_uri", lambda _: True)
    monkeypatch.setattr(SqlAlchemyStore, "set_model_version_tag", strictly)
    model, data = f"models:/{name}@Champion", write_scenes(tmp_path / "many", 20)
    runs = {test: explain(model, data, test=ShortcutTest(name=test), **PLANTED) for test in ("a-b", "a_b")}
    for test, run in [*runs.items()] * 3:
        assert load_run(model, name=test).run_id == run.run_id and not gate(run, no_shortcuts=True)
    assert history(name)["standing"].tolist() == [["top left"]] * 2


def test_a_registry_without_tags_gets_the_description(model, name, data, client, cof, monkeypatch):
    def refuse(*_):
        raise NotImplementedError("Method not implemented")

    monkeypatch.setattr(SqlAlchemyStore, "set_model_version_tag", refuse)
    status, out, err = cof("explain", "--model", model, "--data", data, *PLANTED_FLAGS)
    run_id = re.search("[0-9a-f]{32}", out)[0]
    assert status == 0 and "keeps no tags" in err and run_id in client.get_model_version(name, "1").description
    assert cof("gate", run_id, "--max", "top left=0.1")[0] == 1
    assert history(name)[["run_id", "current", "gate"]].to_numpy().tolist() == [[run_id, True, "failed"]]


@pytest.mark.parametrize(
    ("registry", "version"),
    [
        ("databricks-uc", "/explore/data/models/main/vision/cats/version/2"),
        ("databricks", "/ml/models/main.vision.cats/versions/2"),
    ],
)
def test_links_in_a_databricks_workspace(registry, version, monkeypatch):
    monkeypatch.setattr(mlflow, "get_tracking_uri", lambda: "databricks")
    monkeypatch.setattr(mlflow, "get_registry_uri", lambda: registry)
    assert (links.run_page("7", "abc"), links.version_page("main.vision.cats", "2")) == (
        "/ml/experiments/7/runs/abc",
        version,
    )
