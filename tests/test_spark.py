"""A standalone master with two workers, on loopback."""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
from s3_server import AWS_VARIABLES, wait_for_port
from scenes import PLANTED, PLANTED_FLAGS, flips, free_port, planted_flips, stop, write_scenes

from cof_mlflow import CofError, ShortcutTest, explain, load_run
from cof_mlflow._util.devices import device_among
from cof_mlflow.core.schema import Role
from cof_mlflow.datasets.s3 import S3Object
from cof_mlflow.engine import spark_worker

pyspark = pytest.importorskip("pyspark")
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(shutil.which("java") is None, reason="Spark needs Java")]

QUICK_START = "-XX:TieredStopAtLevel=1"  # Java's optimising compiler costs more than it saves in so short a job.
PLUGIN = """
import os, signal
from pathlib import Path
from cof_mlflow import Segment

HERE = Path(__file__).parent
with (HERE / "loads.txt").open("a") as log:
    print(os.getpid(), file=log)

def corner(image, context):
    with (HERE / "seen.txt").open("a") as log:
        print(os.getpid(), file=log)
    if context.image_id == "red/5.png" and (HERE / "doomed").exists():
        (HERE / "doomed").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return [Segment("corner", image.max(axis=2) == 255)]
"""


@pytest.fixture(scope="module", autouse=True)
def loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_HOME", pyspark.__path__[0])
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        options = f"--conf spark.ui.enabled=false --driver-java-options {QUICK_START}"
        patch.setenv("PYSPARK_SUBMIT_ARGS", f"{options} pyspark-shell")
        yield


def test_the_flag_starts_and_stops_its_own_session(model, data, cof, monkeypatch):
    monkeypatch.delenv("PYSPARK_PYTHON")
    assert (
        cof("explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--no-controls", "--spark", "local[1]")[0] == 0
    )
    assert flips(load_run(model)) == planted_flips()
    assert pyspark.sql.SparkSession.getActiveSession() is None and "PYSPARK_PYTHON" not in os.environ


def test_each_task_runs_on_its_own_gpu_in_the_libraries_that_have_gpus(monkeypatch):
    loads = []
    monkeypatch.setattr(spark_worker, "_loaded", {})
    monkeypatch.setattr(spark_worker, "_load", lambda _: loads.append(device_among(2, "torch")) or loads[-1])
    monkeypatch.setattr(spark_worker, "pack", lambda shard: shard)
    task = SimpleNamespace(items=[], run=lambda loaded_on, _: (loaded_on, device_among(0, "ONNX Runtime")))

    def work(device, gpu):
        context = SimpleNamespace(resources=lambda: {"gpu": SimpleNamespace(addresses=[gpu])})
        monkeypatch.setattr(pyspark.TaskContext, "get", lambda: context)
        return spark_worker.work("job", SimpleNamespace(value=pickle.dumps(None)), device, task)

    assert [work("auto", gpu) for gpu in "110"] == [("cuda:1", "cpu"), ("cuda:1", "cpu"), ("cuda:0", "cpu")]
    assert loads == ["cuda:1", "cuda:0"]
    assert "cuda:1 is not available" in work("cuda", "1")


def start_daemon(stack, folder, name, *arguments):
    """The daemons have keys for S3, and get its address from the driver."""
    command = [Path(pyspark.__path__[0], "bin/spark-class"), f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1"]
    options = f"{QUICK_START} -Dspark.master.rest.enabled=false"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "MLFLOW_S3_"))}
    environment |= AWS_VARIABLES | {"SPARK_DAEMON_JAVA_OPTS": options}
    with (folder / "daemons.log").open("ab") as log:
        process = subprocess.Popen(
            [*command, "--webui-port", "0", *arguments], env=environment, stdout=log, stderr=log, start_new_session=True
        )
    stack.callback(stop, process)
    return process


class TestOnACluster:
    @pytest.fixture(scope="class")
    @classmethod
    def spark(cls, tmp_path_factory):
        folder, port = tmp_path_factory.mktemp("spark"), free_port()
        master = f"spark://127.0.0.1:{port}"
        with ExitStack() as stack:
            wait_for_port(port, start_daemon(stack, folder, "master.Master", "--port", str(port)))
            for name in "ab":
                start_daemon(stack, folder, "worker.Worker", "-c", "1", "-m", "1g", "-d", folder / name, master)
            session = pyspark.sql.SparkSession.builder.master(master).config("spark.cores.max", 2)
            session = session.config("spark.executor.extraJavaOptions", QUICK_START)
            session = session.config("spark.scheduler.minRegisteredResourcesRatio", 1).getOrCreate()
            stack.callback(session.stop)
            yield session

    def test_rows_from_s3_are_a_local_runs_also_after_a_worker_is_killed(self, spark, s3, model, tmp_path, monkeypatch):
        (tmp_path / "plugin.py").write_text(PLUGIN)
        (tmp_path / "doomed").touch()
        options = {"data": write_scenes(tmp_path / "many", 80), "segmenter": "python:plugin.py:corner", "edit": "noise"}
        options["test"] = ShortcutTest(probes=["date"], conditions=["noise"])
        read_by_driver, head = set(), S3Object.head
        monkeypatch.setattr(S3Object, "head", lambda self, length: read_by_driver.add(self.path) or head(self, length))
        shared = explain(model, **options | {"data": s3.upload(options["data"])}, spark=spark, no_samples=True)
        assert len(read_by_driver) == 51  # The images that the model and its preprocessing are tried on.
        loads, seen = (Path(name).read_text().split() for name in ("loads.txt", "seen.txt"))
        assert not Path("doomed").exists() and 160 < len(seen) <= 160 + 32
        assert len(set(seen)) >= 2 and loads[0] not in seen  # The driver loads first, and segments nothing.
        assert len(loads) == len(set(loads)) <= 4
        assert mlflow.get_run(shared.run_id).data.tags["cof_engine"].endswith("through Spark")

        local = explain(model, **options)
        assert len({mlflow.get_run(run.run_id).inputs.dataset_inputs[0].dataset.digest for run in (shared, local)}) == 1
        assert set(local.results["role"]) == set(Role) - {Role.SET, Role.SET_STEP, Role.CONDITION_CONTROL}
        for table in ("results", "images", "segments"):
            pd.testing.assert_frame_equal(getattr(shared, table), getattr(local, table))

    def test_functions_in_memory_travel_and_a_missing_file_is_no_skipped_image(self, spark, data):
        def model(images):
            return images[:, 0, 0, 0] > 128

        assert flips(explain(model, data, **PLANTED, spark=spark)) == planted_flips()

        def only_on_the_driver(images):
            if pyspark.TaskContext.get():
                (data / "red/0.png").unlink(missing_ok=True)
            return model(images)

        with pytest.raises(CofError, match=r"red/0\.png is missing.*shared storage"):
            explain(only_on_the_driver, data, **PLANTED, spark=spark)
