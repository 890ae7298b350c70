"""What a run may not leave behind: local paths, control characters, and the remains of a killed command."""

import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scenes import PLANTED, PLANTED_FLAGS, log_sklearn, scene

from cof_mlflow import CofError, ShortcutTest, explain, load_run, review, scan, show
from cof_mlflow._util.scratch import ScratchFolder


def files_that_hold(text, run, client):
    folder, stored = Path(mlflow.artifacts.download_artifacts(run_id=run.run_id)), client.get_run(run.run_id)
    contents = {
        str(file.relative_to(folder)): pd.read_parquet(file).to_csv().encode()
        if file.suffix == ".parquet"
        else file.read_bytes()
        for file in folder.rglob("*.*")
    }
    tags = {key: value for key, value in stored.data.tags.items() if not key.startswith("mlflow.source")}
    contents["tags, params and inputs"] = repr([tags, stored.data.params, stored.inputs]).encode()
    return sorted(name for name, content in contents.items() if text.encode() in content)


@pytest.mark.full_report
def test_a_private_run_keeps_its_paths_in_one_file(data, test, tmp_path, client):
    Image.fromarray(scene("blue")).save(texture := tmp_path / "texture.png")
    (data / "red/Jane Doe.png").write_text("no picture")
    model = mlflow.artifacts.download_artifacts(log_sklearn().model_uri, dst_path=str(tmp_path / "model"))
    run = scan(model, data, test=test, edit=f"texture:{texture}", backdrop=texture, probe="none", no_samples=True)
    reviewed, surveyed = review(run.run_id, expect="subject"), scan(None, data, test=test, no_samples=True)
    for one in (run, reviewed, surveyed):
        assert files_that_hold(tmp_path.parent.name, one, client) == ["locations.json"]
    assert "model_card.md" not in (named := files_that_hold("Jane Doe", run, client)) and "images.parquet" in named

    assert load_run(run.run_id).model_uri == model and load_run(reviewed.run_id).test.edits[0].path == texture
    assert show(run.run_id, "red/0.png") is not None
    file = mlflow.artifacts.download_artifacts(f"runs:/{run.run_id}/test.yaml", dst_path="test")
    with pytest.raises(CofError, match=r"locations\.json beside it"):
        ShortcutTest.from_file(file)
    mlflow.artifacts.download_artifacts(f"runs:/{run.run_id}/locations.json", dst_path="test")
    assert ShortcutTest.from_file(file).fingerprint == run.test.fingerprint


def test_escape_characters_reach_neither_the_terminal_nor_a_tag(data, name, cof, client):
    odd = "red\x1b]0;title\x07\x9b2J"
    (data / "red").rename(data / odd)
    (data / "blue/\x1b[31m.png").write_text("no picture")
    log_sklearn(name, classes=["blue", odd])
    model = f"models:/{name}/1"
    commands = [("explain", "--model", model, "--data", data, *PLANTED_FLAGS), ("gate", model, "--no-shortcuts")]
    commands += [("table", model, "--by", "class", "--format", form) for form in ("text", "markdown", "json")]
    printed = [cof(*command)[1:] for command in [*commands, ("table", model, "--class", "\x1b[1m")]]
    run, version = load_run(model), client.get_model_version(name, "1")
    texts = [*np.ravel(printed), *client.get_run(run.run_id).data.tags.values(), *version.tags.values(), repr(run)]
    assert not set("".join([*texts, version.description])) & set("\x1b\x07\x9b")
    assert odd in {row["class"] for row in json.loads(printed[4][0])}


def test_a_very_long_class_name_is_refused(data, model):
    with pytest.raises(CofError, match="100,000 characters, and the limit is 1,000"):
        explain(model, [scene("red"), scene("blue")], true_classes=["x" * 100_000, "blue"], **PLANTED)
    with pytest.raises(CofError, match="100,000 characters"):
        explain(model, data, classes=["x" * 100_000, "blue"], **PLANTED)


def test_the_next_command_tidies_up_after_a_killed_one_and_spares_a_live_one(store, tmp_path, monkeypatch, cof, client):
    program = (
        "from pathlib import Path\n"
        "from cof_mlflow._util.scratch import ScratchFolder\n"
        "from cof_mlflow.tracking.runs import tracked_run\n"
        "with ScratchFolder() as folder, tracked_run('repair', None) as run:\n"
        "    Path(folder, 'weights').touch()\n"
        "    print(run.run_id, folder, flush=True)\n"
        "    input()"
    )
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    environment = os.environ | {"MLFLOW_TRACKING_URI": store, "TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, stdin=-1, stdout=-1, text=True) as other:
        run_id, folder = other.stdout.readline().split()
        assert cof("cache")[0] == 0 and Path(folder).exists() and client.get_run(run_id).info.status == "RUNNING"
        other.kill()
    with ScratchFolder():
        assert cof("cache")[0] == 0 and client.get_run(run_id).info.status == "FAILED"
    assert not list(scratch.glob("cof-*"))


@pytest.mark.heavy
def test_cached_weights_are_used_behind_a_proxy_that_refuses_the_hub(backbone, tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    repository = tmp_path / "hub/models--owner--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit := "a" * 40)
    (repository / "snapshots").mkdir()
    (repository / "snapshots" / commit).symlink_to(backbone)
    program = (
        "import numpy, sys; from cof_mlflow.segmenters.discover.backbone import Backbone\n"
        "print(Backbone('owner/tiny', None).features(numpy.zeros((8, 8, 3), 'u1')).shape)\n"
        "Backbone('owner/other', None)"
    )
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        environment = {
            key: value for key, value in os.environ.items() if "proxy" not in key.lower() and key[:3] != "HF_"
        }
        environment |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_port}"}
        environment["HF_ENDPOINT"] = "https://127.0.0.1:1"
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
        proxy.shutdown()
    assert done.stdout == "(2, 256, 48)\n" and "HF_HUB_OFFLINE=1" in done.stderr


def test_a_manifest_with_absolute_paths_leaves_them_out_of_a_private_run(data, model, tmp_path, client, cof):
    (tmp_path / "lists").mkdir()
    pd.DataFrame({"path": sorted(data.glob("*/*"))}).to_csv("lists/all.csv", index=False)
    run = explain(model, "lists/all.csv", **PLANTED, no_samples=True)
    assert files_that_hold(tmp_path.parent.name, run, client) == ["locations.json"]
    assert show(run.run_id, "red/0.png") is not None
    listed = json.loads(cof("images", run.run_id, "--format", "json")[1])
    assert [row["path"] for row in listed] == list(map(str, sorted(data.glob("*/*"))))
