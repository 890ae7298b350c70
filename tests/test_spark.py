"""A real cluster of two executors, on loopback."""

import shutil
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from scenes import PLANTED, PLANTED_FLAGS, flips, planted_flips, write_scenes

from cof_mlflow import CofError, explain, load_run

pyspark = pytest.importorskip("pyspark")
pytestmark = pytest.mark.skipif(shutil.which("java") is None, reason="Spark needs Java")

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
        patch.setenv("PYSPARK_SUBMIT_ARGS", "--conf spark.ui.enabled=false pyspark-shell")
        yield


def test_the_flag_starts_and_stops_its_own_session(model, data, cof):
    assert cof("explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--spark", "local[1]")[0] == 0
    assert flips(load_run(model)) == planted_flips()
    assert pyspark.sql.SparkSession.getActiveSession() is None


class TestOnACluster:
    @pytest.fixture(scope="class")
    @classmethod
    def spark(cls):
        session = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
        session = session.config("spark.scheduler.minRegisteredResourcesRatio", 1).config("spark.cores.max", 2)
        session = session.getOrCreate()
        yield session
        session.stop()

    def test_the_rows_are_a_local_runs_also_after_a_worker_is_killed(self, spark, model, tmp_path):
        (tmp_path / "plugin.py").write_text(PLUGIN)
        (tmp_path / "doomed").touch()
        options = {"data": write_scenes(tmp_path / "many", 80), "segmenter": "python:plugin.py:corner", "edit": "noise"}
        shared = explain(model, **options, spark=spark)
        loads, seen = (Path(name).read_text().split() for name in ("loads.txt", "seen.txt"))
        assert not Path("doomed").exists() and 160 < len(seen) <= 160 + 32
        assert len(set(seen)) >= 2 and loads[0] not in seen  # The driver loads first, and segments nothing.
        assert len(loads) == len(set(loads)) <= 4
        assert mlflow.get_run(shared.run_id).data.tags["cof_engine"].endswith("through Spark")

        local = explain(model, **options)
        assert set(local.results["role"]) == {"segment", "control", "transplant", "transplant_control"}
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
