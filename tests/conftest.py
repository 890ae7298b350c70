import gc
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
os.environ["OMP_NUM_THREADS"] = "1"  # The tests run side by side, and threads that wait for a core only spin.
for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME"):
    os.environ.pop(variable, None)

import mlflow  # noqa: E402
import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from s3_server import S3Server  # noqa: E402
from scenes import free_port, log_sklearn, stop, write_scenes  # noqa: E402

from cof_mlflow import ShortcutTest  # noqa: E402
from cof_mlflow.cli import main  # noqa: E402

gc.set_threshold(100_000)  # The frameworks hold a million objects, which frequent collections would scan for minutes.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that asks for one of these fixtures is `heavy` without saying so."""
    for item in items:
        if {"browser", "running_server", "running_s3", "served"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.heavy)


def pytest_collection_finish():
    gc.freeze()  # The frameworks are imported by now, and no collection need scan their objects again.


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Creating MLflow's tables takes seconds, so it is done once and copied."""
    folder = tmp_path_factory.mktemp("empty")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db").search_experiments()
    return folder / "mlflow.db"


@pytest.fixture(scope="session")
def store(empty_database, tmp_path_factory):
    return f"sqlite:///{shutil.copy(empty_database, tmp_path_factory.mktemp('store'))}"


def work_in(folder, store, patch):
    patch.chdir(folder)
    patch.setenv("COF_CACHE_DIR", str(folder / "cache"))
    mlflow.set_tracking_uri(store)
    mlflow.set_registry_uri(None)
    os.environ.pop("MLFLOW_REGISTRY_URI", None)


def leave_out_charts(patch):
    patch.setattr("cof_mlflow.report.artifacts._save_plots", lambda *_: None)
    patch.setattr("cof_mlflow.report.run_page.RunPage.save_report", lambda *_: None)


@pytest.fixture(autouse=True)
def isolated(store, tmp_path, monkeypatch):
    """Each test starts in its own folder, pointed at the shared SQLite store."""
    work_in(tmp_path, store, monkeypatch)


@pytest.fixture(scope="session")
def shared_folder(store, tmp_path_factory):
    """`with shared_folder() as folder:` sets up a fixture that several tests share as each test is set up."""

    @contextmanager
    def enter():
        with pytest.MonkeyPatch.context() as patch:
            work_in(folder := tmp_path_factory.mktemp("shared"), store, patch)
            leave_out_charts(patch)
            yield folder

    return enter


@pytest.fixture(autouse=True)
def without_charts(request, monkeypatch):
    """A small run spends most of its time on its charts and its HTML page, so only tests that look at them get them.

    Those are the tests with a browser, and those marked `full_report`. Commands in other processes always make them.
    """
    if "page" not in request.fixturenames and not request.node.get_closest_marker("full_report"):
        leave_out_charts(monkeypatch)


@pytest.fixture
def client():
    return mlflow.MlflowClient()


@pytest.fixture
def name():
    """A registered-model name that no other test uses."""
    return f"model-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def data(tmp_path):
    return write_scenes(tmp_path / "scenes")


@pytest.fixture
def model(name):
    log_sklearn(name)
    return f"models:/{name}/1"


@pytest.fixture
def cof(capsys):
    """Runs the command line in this process; returns status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


class Server:
    """A real `mlflow server` on loopback, which can be stopped and started again."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{self.folder}/mlflow.db"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        for _ in range(600):
            try:
                urllib.request.urlopen(f"{self.url}/health", timeout=5).close()
                return
            except OSError:
                assert self.process.poll() is None, (self.folder / "server.log").read_text()
                time.sleep(0.2)
        raise TimeoutError("mlflow server did not start")

    def stop(self):
        stop(self.process)


@pytest.fixture(scope="session")
def running_server(empty_database, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    shutil.copy(empty_database, server.folder)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def server(running_server, isolated):
    mlflow.set_tracking_uri(running_server.url)
    mlflow.set_experiment("served")  # The copied database's default experiment keeps its artifacts on disk.
    yield running_server
    mlflow.tracking.fluent._active_experiment_id = None
    os.environ.pop("MLFLOW_EXPERIMENT_ID", None)


@pytest.fixture(scope="session")
def running_s3():
    pytest.importorskip("boto3")
    server = S3Server()
    yield server
    stop(server.process)


@pytest.fixture
def s3(running_s3, monkeypatch):
    running_s3.configure(monkeypatch)
    return running_s3


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("there is no Chromium on the path")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """A page that reaches only loopback. `page.problems` collects its errors and dialogs, with where they came from."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.route(re.compile(r"https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
    page.problems = []
    page.on("console", lambda note: note.type == "error" and page.problems.append((note.location["url"], note.text)))
    page.on("pageerror", lambda error: page.problems.append(("script", str(error))))
    page.on("dialog", lambda dialog: (page.problems.append(("dialog", dialog.message)), dialog.dismiss()))
    yield page
    page.close()


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A tiny random vision transformer, which tells colours apart."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=48, num_hidden_layers=2, num_attention_heads=2, patch_size=14)
    network, folder = transformers.Dinov2Model(config), tmp_path_factory.mktemp("backbone")
    network.save_pretrained(folder)
    transformers.BitImageProcessor().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def test(backbone):
    """A scan's test with that backbone."""
    discover = {"kind": "discover", "backbone": backbone, "suggest_names": False}
    return ShortcutTest(segmenters=discover, looks=["sharpness", "vignette"])
