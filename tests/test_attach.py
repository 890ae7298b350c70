import mlflow
import pytest
from scenes import PLANTED, PLANTED_FLAGS, log_sklearn, write_scenes

from cof_mlflow import CofError, ShortcutTest, attach, explain, gate, load_run
from cof_mlflow.tracking.description import BEGIN, END

QUICK = PLANTED | {"no_controls": True, "no_samples": True}


def test_attaching_again_replaces_our_block_and_nothing_else(model, name, data, client):
    training_run = client.get_model_version(name, "1").run_id
    before = client.get_run(training_run).to_dictionary()
    client.update_model_version(name, "1", "Before. \\1")
    client.set_model_version_tag(name, "1", "owner", "vision")
    first = explain(model, data, **QUICK)
    client.update_model_version(name, "1", client.get_model_version(name, "1").description + "\nAfter.")
    second = explain(model, data, **QUICK)

    version = client.get_model_version(name, "1")
    assert version.description.startswith(f"Before. \\1\n\n{BEGIN}")
    assert version.description.endswith(f"{END}\nAfter.")
    assert "| fill:blue | 50.0% (4 of 8) |" in version.description.replace("&emsp;", "")
    assert second.run_id in version.description
    assert first.run_id not in version.description
    assert {
        "owner": "vision",
        "cof_run_id": second.run_id,
        "cof_run_id_default": second.run_id,
    }.items() <= version.tags.items()
    assert client.get_run(training_run).to_dictionary() == before
    attach(second.run_id)
    assert client.get_model_version(name, "1").description == version.description


def test_each_test_has_its_own_tag_and_section(model, name, data, client):
    runs = {test: explain(model, data, test=ShortcutTest(name=test), **QUICK).run_id for test in ("a", "Rock & sky")}
    description = client.get_model_version(name, "1").description
    assert description.count(BEGIN) == 1
    for test, run_id in runs.items():
        assert run_id in description
        assert load_run(model, name=test).run_id == run_id
    with pytest.raises(CofError, match=r"several tests.*--name.*Rock & sky"):
        load_run(model)


def test_the_owners_text_survives_a_deleted_marker(model, name, data, client):
    client.update_model_version(name, "1", f"{BEGIN} mine")
    run = explain(model, data, **QUICK)
    attach(run)
    assert client.get_model_version(name, "1").description.startswith(f"{BEGIN} mine\n\n{BEGIN}")


def test_the_first_line_is_a_status_until_the_owner_changes_it(model, name, tmp_path, client):
    def description():
        return client.get_model_version(name, "1").description

    run = explain(model, write_scenes(tmp_path / "many", 20), **PLANTED, expect="centre")
    assert description().startswith(f"Shortcut: top left.\n\n{BEGIN}")
    gate(run, no_shortcuts=True)
    assert description().startswith(f"Gate failed. Shortcut: top left.\n\n{BEGIN}")
    assert "**The gate on the test 'default': failed**" in description()
    client.update_model_version(name, "1", "Mine.\r\n" + description().replace("\n", "\r\n"))
    attach(run)
    assert description().startswith(f"Mine.\r\n{BEGIN}")
    client.update_model_version(name, "1", "")
    attach(run)
    client.update_model_version(name, "1", description().replace("top left.", "top left. We know.", 1))
    attach(run)
    assert description().startswith(f"Gate failed. Shortcut: top left. We know.\n\n{BEGIN}\n\n")


def test_no_attach_then_attach(model, name, data, client, cof):
    run = explain(model, data, **QUICK, no_attach=True)
    assert not client.get_model_version(name, "1").tags
    assert "No CoF run is attached" in cof("table", model)[2]
    assert cof("attach", run.run_id)[0] == 0
    assert load_run(model).run_id == run.run_id


def test_a_trial_never_replaces_a_larger_run(model, data, cof):
    full = explain(model, data, **QUICK)
    _, _, err = cof("explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--no-controls", "--limit", 2)
    assert "cof attach " in err
    assert load_run(model).run_id == full.run_id


def test_against_a_real_server(server, name, data, cof):
    log_sklearn(name)
    status, out, _ = cof("explain", "--model", f"models:/{name}/1", "--data", data, *PLANTED_FLAGS)
    run = load_run(f"models:/{name}/1")
    assert (status, run.metrics["cof_counterfactual_rate"], len(run.images)) == (0, 0.5, 8)
    assert f"{server.url}/#/experiments/" in out
    assert "top left" in mlflow.MlflowClient().get_model_version(name, "1").description


def test_a_name_that_is_registered_again_is_another_model(name, data, client):
    first = log_sklearn(name)
    old = explain(first.model_uri, data, **QUICK)
    client.delete_registered_model(name)
    log_sklearn(name)
    assert explain(first.model_uri, data, **QUICK).model_uri == first.model_uri
    with pytest.raises(CofError, match="registered again"):
        attach(old)
    assert not client.get_model_version(name, "1").tags


def test_a_deleted_run_or_a_copied_table_is_not_attached(model, name, data, client):
    run = explain(model, data, **QUICK)
    client.copy_model_version(model, f"{name}-copy")
    with pytest.raises(CofError, match="has a copy of the table"):
        attach(f"models:/{name}-copy/1")
    client.delete_run(run.run_id)
    with pytest.raises(CofError, match="deleted"):
        attach(run.run_id)
