"""Real processes that are killed, and a real server that goes away."""

import os
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scenes import PLANTED, corner_classifier, flips, log_sklearn, planted_flips, scene, stop, write_scenes

from cof_mlflow import CofError, Segment, ShortcutTest, attach, explain, load_run
from cof_mlflow._util.redaction import redact
from cof_mlflow.engine.runner import SHARD_SIZE

PLUGIN = """
import os, resource, time
from pathlib import Path
from cof_mlflow import Segment

def corner(image, context):
    with open("seen.txt", "a") as seen:
        print(context.image_id, file=seen)
    if context.image_id == "blue/12.png" and "FLAKY" in os.environ:
        raise MemoryError
    if context.image_id == "red/5.png" and Path("pause").exists():
        Path("paused").touch()
        while Path("pause").exists():
            time.sleep(0.05)
        if "FULL" in os.environ:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    return [Segment("corner", image.max(axis=2) == 255)]
"""
TEST = {"segmenter": "python:plugin.py:corner", "edit": "noise"}


@pytest.fixture
def job(tmp_path):
    """80 images, of which the 76th can pause the process."""
    (tmp_path / "plugin.py").write_text(PLUGIN)
    started = []

    def start(model, *flags, **environment):
        Path("pause").touch()
        command = [sys.executable, "-m", "cof_mlflow", "explain", "--model", model, "--data", "many", *flags]
        command += [f"--{key}={value}" for key, value in TEST.items()]
        environment |= {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri()}
        process = subprocess.Popen(
            command,
            env=os.environ | environment,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores Ctrl-C.
        )
        started.append(process)
        while not Path("paused").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        return process

    write_scenes(tmp_path / "many", each=40)
    yield start
    for process in started:
        stop(process)


def finish(model, **options):
    """The run, and the images that it segmented."""
    for name in ("pause", "seen.txt"):
        Path(name).unlink(missing_ok=True)
    Path("seen.txt").touch()
    return explain(model, "many", **TEST | options), Path("seen.txt").read_text().split()


def statuses(name):
    found = mlflow.search_runs(search_all_experiments=True, filter_string=f"params.cof_model_name = '{name}'")
    return list(found.sort_values("start_time")["status"])


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, "KILLED"), (signal.SIGKILL, "FAILED")])
def test_a_killed_job_resumes_with_the_same_rows(how, status, job, model, name):
    process = job(model, FLAKY="1")
    process.send_signal(how)
    process.communicate(timeout=60)
    with pytest.raises(CofError, match="No CoF run is attached"):
        load_run(model)
    (resumed, repeated), (unbroken, everything) = (finish(model, no_samples=True, no_attach=True) for _ in range(2))
    assert 0 < len(repeated) <= SHARD_SIZE and len(everything) == 80
    for table in ("results", "images", "segments"):
        pd.testing.assert_frame_equal(getattr(resumed, table), getattr(unbroken, table))
    assert statuses(name) == [status, "FINISHED", "FINISHED"]
    assert not [path for path in Path("cache/unfinished").rglob("*") if path.is_file()]


def test_a_closed_terminal_ends_the_run_and_leaves_no_files(job, model, name, tmp_path):
    (tmp_path / "temporary").mkdir()
    process = job(model, TMPDIR=str(tmp_path / "temporary"))
    assert list(tmp_path.glob("temporary/cof-*"))
    process.stderr.close()
    process.send_signal(signal.SIGHUP)
    assert (
        process.wait(timeout=60) == 130 and statuses(name) == ["KILLED"] and not list(tmp_path.glob("temporary/cof-*"))
    )


def test_a_changed_image_model_or_test_never_reuses_old_work(job, model, name):
    def finish_quickly(model, **options):
        return finish(model, no_controls=True, no_samples=True, no_attach=True, **options)

    stop(job(model, "--no-controls"))
    other = corner_classifier()
    other.coef_[0, -1] = 1e-9
    assert len(finish_quickly(log_sklearn(estimator=other).model_uri)[1]) == 80
    assert len(finish_quickly(model, seed=1)[1]) == 80
    Path("plugin.py").write_text(PLUGIN + "# changed")
    assert len(finish_quickly(model)[1]) == 80
    Path("plugin.py").write_text(PLUGIN)
    Image.fromarray(scene("red")).save("many/blue/1.png")
    run, seen = finish_quickly(model)
    assert "blue/1.png" in seen and len(seen) < 80
    assert run.images.set_index("image_id").loc["blue/1.png", "original_class"] == "red"


def test_a_server_that_is_down_at_the_end_loses_nothing_and_no_password(server, name, job):
    log_sklearn(name)
    mlflow.set_tracking_uri(server.url.replace("//", "//ada:hunter22@"))
    process = job(f"models:/{name}/1", MLFLOW_EXPERIMENT_NAME="served")
    server.stop()
    try:
        Path("pause").unlink()
        waiting = next(line for line in process.stderr if line.startswith("Waiting for"))
        process.terminate()
        message = process.communicate(timeout=30)[1]  # MLflow's own retries would take four minutes.
    finally:
        server.start()
    assert server.url.removeprefix("http://") in waiting and "hunter22" not in waiting + message
    assert process.returncode == 130 and "same command" in message
    run, repeated = finish(f"models:/{name}/1")
    assert (repeated, run.metrics["cof_images"]) == ([], 80)
    assert statuses(name) == ["FAILED", "FINISHED"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_the_process_of_each_of_several_models(how, job, model, name, client):
    log_sklearn(name)
    process = job(model, "--model", f"models:/{name}/2")
    process.send_signal(how)
    process.communicate(timeout=30)  # It returns when the child has closed its standard error too.
    assert statuses(name) == ["KILLED"] and not client.get_model_version(name, "1").tags


def test_an_artifact_location_that_cannot_be_written_is_found_before_the_work(model, data, name, client):
    Path("a file").touch()
    client.create_experiment(name, artifact_location=str(Path("a file/artifacts").resolve()))
    seen = []
    with pytest.raises(CofError, match=r"artifact location .*a file/artifacts.*another --experiment"):
        explain(model, data, segmenter=seen.append, experiment=name)
    assert not seen


def test_a_full_disk_is_one_clear_message(server, name, job):
    log_sklearn(name)
    process = job(f"models:/{name}/1", FULL="1", MLFLOW_EXPERIMENT_NAME="served")
    Path("pause").unlink()
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "error: The disk is full" in message and "Traceback" not in message
    assert statuses(name) == ["FAILED"]


def test_tests_that_attach_at_once_all_end_up_there(server, name, data, client):
    log_sklearn(name)
    tests = [ShortcutTest(name=f"test {number}", controls=False) for number in range(4)]
    runs = [
        explain(f"models:/{name}/1", data, test=test, segmenter="grid:1", no_attach=True, no_samples=True)
        for test in tests
    ]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(attach, runs))
    version = client.get_model_version(name, "1")
    assert all(run.run_id in version.description and run.run_id in version.tags.values() for run in runs)


@pytest.mark.parametrize(("length", "kept"), [(4_000, "top left"), (4_850, "[CoF: default]"), (4_990, "")])
def test_our_block_shrinks_and_the_owners_text_stays(length, kept, model, name, data, client):
    client.update_model_version(name, "1", "x" * length)
    explain(model, data, **PLANTED, no_controls=True)
    description = client.get_model_version(name, "1").description
    assert description.startswith("x" * length) and len(description) <= 5_000 and kept in description[length:]
    assert load_run(model).metrics["cof_images"] == 8


def test_without_write_access_the_run_is_kept_and_attached_later(server, name, data, cof):
    class ReadOnly(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                with urllib.request.urlopen(server.url + self.path) as answer:
                    self.answer(200, answer.read())
            except urllib.error.HTTPError as error:
                self.answer(error.code, error.read())

        def do_POST(self):
            self.answer(403, b"Permission denied")

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    log_sklearn(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), ReadOnly) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        mlflow.set_registry_uri(f"http://127.0.0.1:{registry.server_port}")
        status, _, err = cof(
            "explain", "--model", f"models:/{name}/1", "--data", data, "--segmenter", "grid:1", "--no-controls"
        )
        registry.shutdown()
    mlflow.set_registry_uri(server.url)
    run_id = err.partition("cof attach ")[2].split()[0]
    assert status == 2 and "The run is kept" in err
    assert cof("attach", run_id)[0] == 0
    assert load_run(f"models:/{name}/1").run_id == run_id


@pytest.mark.full_report
def test_no_credential_reaches_a_log_tag_or_artifact(model, data, client, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "t0ps3cret")

    def leaky(image, segment):
        if segment.label == "top":
            raise OSError(f"{os.environ['MLFLOW_TRACKING_TOKEN']} at https://ada:t0ps3cret2@example.invalid")
        return image

    run = explain(model, data, segmenter="grid:3", edit=leaky)
    files = Path(client.download_artifacts(run.run_id, "", ".")).rglob("*.*")
    assert "***" in run.results["error"].dropna().iloc[0]
    texts = [str(client.get_run(run.run_id)), run.results.to_csv(), *capsys.readouterr()]
    assert not any(
        "t0ps3cret" in text for text in texts + [file.read_text("latin-1") for file in files if file.is_file()]
    )


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("postgresql://ada:p/a@ss@db/mlflow", "postgresql://***@db/mlflow"),
        ("postgresql://ada:123/x@db/mlflow", "postgresql://***@db/mlflow"),
        ("mssql:///?odbc_connect=UID%3Dada%3BPWD%3Dabc", "mssql:///?odbc_connect=***"),
        ("mssql:///?odbc=1&PWD=abc&x=1", "mssql:///?odbc=1&PWD=***&x=1"),
        ("models:/a@champion at http://127.0.0.1:5000/a@b", "models:/a@champion at http://127.0.0.1:5000/a@b"),
    ],
)
def test_credentials_in_uris(text, safe):
    assert redact(text) == safe


def picky(batch):
    """It raises on the images whose last pixel is white, and gives NaN where the centre is all blue."""
    if (batch[:, -1, -1] == (255, 255, 255)).all(axis=1).any():
        raise ValueError("too bright")
    scores = batch[:, 0, 0, ::-2] / 50.0
    scores[(batch[:, 12, 12] == (0, 0, 255)).all(axis=1) & (batch[:, 23, 0, 0] == 7)] = float("nan")
    return scores


@pytest.mark.parametrize("bad", ["red/0.png", "red/1.png", "blue/2.png"])  # One of them is among the first probes.
def test_pictures_that_the_model_fails_on_are_skipped_counted_and_named(bad, tmp_path):
    data = write_scenes(tmp_path / "many", each=3)
    for name, place, value in ((bad, (-1, -1), 255), ("blue/1.png", (23, 0), 7)):
        image = scene(name.partition("/")[0], 9)
        image[place] = value
        Image.fromarray(image).save(data / name)
    run = explain(picky, data, **PLANTED, classes="blue,red", search="sets")
    assert run.images.dropna(subset="error")[["image_id", "error"]].values.tolist() == [
        [bad, "the model failed: ValueError: too bright"]
    ]
    failed = run.results.query("role == 'segment'").dropna(subset="error")
    assert (
        failed[["image_id", "label"]].values.tolist() == [["blue/1.png", "centre"]]
        and failed["counterfactual"].isna().all()
    )
    assert (run.metrics["cof_images_skipped"], run.metrics["cof_edits_failed"]) == (1, 1)
    assert bad in run.warnings[0] and "blue/1.png" in run.warnings[1] and "NaN" in run.warnings[1]
    assert flips(run) == planted_flips(3) - {(bad, "top left")} and bad not in set(run.segments["image_id"])


def test_a_model_that_fails_on_most_pictures_stops_the_run(data):
    def model(batch):
        return np.where((batch == (0, 255, 0)).all(axis=3).any(axis=(1, 2))[:, None], np.nan, batch[:, 0, 0, ::-2] / 50)

    with pytest.raises(CofError, match=r"failed on 72 of the last 80 pictures. On blue/0.png.*NaN"):
        explain(model, data, segmenter="grid:3", edit="fill:lime")


def test_an_empty_mask_has_no_position():
    with pytest.raises(CofError, match="empty"):
        _ = Segment("nothing", np.zeros((2, 2), bool)).position
