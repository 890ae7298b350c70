"""A model behind a real `mlflow models serve`, and a proxy in front of it that misbehaves as gateways do."""

import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
from scenes import PLANTED, PLANTED_FLAGS, SIDE, flips, free_port, planted_flips, stop, write_scenes
from untracked import untracked_run

from cof_mlflow import CofError, explain, gate, load_run, review

MODEL = """
import mlflow

class Corner(mlflow.pyfunc.PythonModel):
    def predict(self, context, batch):
        return batch[:, :8, :8, ::-2].mean(axis=(1, 2)) * 5

mlflow.models.set_model(Corner())
"""


def _register(name, file):
    mlflow.pyfunc.log_model(
        name="model",
        python_model=file,
        signature=mlflow.models.infer_signature(np.zeros((1, SIDE, SIDE, 3), np.float32)),
        metadata={"cof": {"preprocess": "unit", "classes": ["blue", "red"]}},
        pip_requirements=["numpy"],
        registered_model_name=name,
    )


@pytest.fixture(scope="module")
def served(store, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("served"), free_port()
    (folder / "corner.py").write_text(MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        mlflow.set_tracking_uri(store)
        with mlflow.start_run():
            _register("served", "corner.py")
    command = ["mlflow", "models", "serve", "-m", "models:/served/1", "--env-manager", "local"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        env=os.environ | {"MLFLOW_TRACKING_URI": store, "PATH": path},
        cwd=folder,
        start_new_session=True,
    )
    try:
        for _ in range(900):
            try:
                requests.get(f"http://127.0.0.1:{port}/ping", timeout=30)
                break
            except requests.ConnectionError:
                assert process.poll() is None
                time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        stop(process)


@pytest.fixture
def gateway(served, monkeypatch):
    """`gateway.refuse(number, headers, body)` gives a status to answer with, or None to pass the request on."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            proxy.count += 1
            status, answer = proxy.refuse(proxy.count, self.headers, body), b"No."
            if status is None:
                headers = {"Content-Type": "application/json"}
                response = requests.post(served + self.path, body, headers=headers, timeout=60)
                status, answer = response.status_code, response.content
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(answer)

    monkeypatch.setattr("cof_mlflow.classifiers.remote.endpoint._BACKOFF_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.count, proxy.url = 0, f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


def test_a_served_model_gives_the_rows_of_the_loaded_one(served, data, cof):
    loaded = untracked_run("models:/served/1", data, **PLANTED)
    assert cof("explain", "--model", "models:/served/1", "--endpoint", served, "--data", data, *PLANTED_FLAGS)[0] == 0
    pd.testing.assert_frame_equal(load_run("models:/served/1").results, loaded.results)
    unnamed = explain(None, data, endpoint=f"{served}/invocations", preprocess="unit", **PLANTED, no_controls=True)
    assert flips(unnamed) == planted_flips()
    with pytest.raises(CofError, match=r"answered 400.*--size, --crop.*`input`"):
        explain(None, data, endpoint=served, preprocess="unit", size=8, **PLANTED)


def test_a_server_that_runs_another_model_is_refused(served, data, name):
    with mlflow.start_run():
        Path("other.py").write_text(MODEL.replace("batch[:, :8, :8, ::-2]", "batch[:, :4, :4, ::-2]").replace("5", "2"))
        _register(name, "other.py")
    with pytest.raises(CofError, match=f"does not answer as models:/{name}/1"):
        explain(f"models:/{name}/1", data, endpoint=served, **PLANTED)


def test_a_server_that_cannot_be_checked_moves_no_alias(served, name, tmp_path, client):
    with mlflow.start_run():
        Path("needy.py").write_text(f"import needed_elsewhere\n{MODEL}")
        Path("needed_elsewhere.py").touch()
        sys.path.insert(0, str(tmp_path))
        _register(name, "needy.py")
        sys.path.remove(str(tmp_path)), sys.modules.pop("needed_elsewhere")
        Path("needed_elsewhere.py").unlink()
    data, options = write_scenes(tmp_path / "many", 12), PLANTED | {"endpoint": served, "no_controls": True}
    unchecked, checked = (explain(f"models:/{one}/1", data, **options) for one in (name, "served"))
    assert gate(unchecked, max="centre=0.5") and client.get_run(checked.run_id).data.params["cof_served"] == "verified"
    refused = gate(review(unchecked, expect="top left"), max="centre=0.5", alias="champion")
    assert refused.checks[0].code == "endpoint_unverified" and not client.get_registered_model(name).aliases


def test_a_token_a_rate_limit_and_a_size_limit(gateway, data, monkeypatch, cof):
    def refuse(number, headers, body):
        if headers["Authorization"] != "Bearer open-sesame":
            return 401
        return 429 if number % 3 == 0 else 413 if len(body) > 80_000 else None

    gateway.refuse = refuse
    command = "explain", "--model", "models:/served/1", "--endpoint", gateway.url, "--data", data, *PLANTED_FLAGS
    status, _, err = cof(*command)
    assert (status, gateway.count) == (2, 1) and "COF_ENDPOINT_TOKEN" in err
    monkeypatch.setenv("COF_ENDPOINT_TOKEN", "open-sesame")
    status, out, err = cof(*command, "--no-controls")
    assert status == 0 and "answered 429" in err and "batch size is now" in err and "open-sesame" not in out + err
    assert flips(load_run("models:/served/1")) == planted_flips()


def test_a_batch_that_takes_too_long_is_halved_and_not_sent_again(gateway, data):
    slow = []
    gateway.refuse = lambda number, headers, body: slow.append(body) or 504 if len(body) > 80_000 else None
    run = explain("models:/served/1", data, endpoint=gateway.url, **PLANTED, no_controls=True)
    assert flips(run) == planted_flips() and 0 < len(slow) == len(set(slow))


@pytest.mark.parametrize(
    ("refuse", "message", "tries"),
    [
        (lambda *_: 503, "503 Service Unavailable 6 times", 6),
        (lambda *_: time.sleep(0.5), "no answer in 6 tries.*COF_ENDPOINT_TIMEOUT", 8),
        (lambda *_: 504, "504 Gateway Timeout 6 times", 8),  # Batches of 6 and of 3 are sent once each.
        (lambda *_: 413, "413.*batch of 1", 3),
        (lambda *_: 200, "no MLflow scoring server", 1),
        (lambda *_: 404, "ends in /invocations", 1),
    ],
)
def test_an_endpoint_that_never_serves_ends_the_run_with_the_cause(refuse, message, tries, gateway, data, monkeypatch):
    gateway.refuse = refuse
    monkeypatch.setenv("COF_ENDPOINT_TIMEOUT", "0.3" if "TIMEOUT" in message else "60")
    with pytest.raises(CofError, match=message):
        explain("models:/served/1", data, endpoint=gateway.url, **PLANTED)
    assert gateway.count == tries


def test_an_address_as_the_model_points_to_the_flag(data, cof):
    status, _, err = cof("explain", "--model", "http://127.0.0.1:5001", "--data", data, *PLANTED_FLAGS)
    assert status == 2 and "give --endpoint http://127.0.0.1:5001" in err
    assert "--model URI, or --endpoint" in cof("explain", "--data", data)[2]
