"""`version_1/` holds a run's files in format version 1. They never change, and every release must open them."""

import json
import shutil
from pathlib import Path

import mlflow
import pyarrow.parquet as pq
import pytest

from cof_mlflow import CofError, cof_table, compare, gate, load_run

FILES = Path(__file__).with_name("version_1")


def restore(folder):
    logged = json.loads((folder / "run.json").read_text())
    with mlflow.start_run() as run:
        mlflow.log_params(logged["params"])
        mlflow.log_metrics(logged["metrics"])
        mlflow.log_artifacts(folder)
    return run.info.run_id


def test_version_1_opens_whole():
    run = load_run(restore(FILES))
    top = cof_table(run).iloc[0]
    assert top[["label", "count", "when_present", "verdict"]].tolist() == ["top left", 16, 0.5, "shortcut"]
    assert (len(run.images), len(run.segments), run.test.expect) == (32, 128, {"*": ["bottom right"]})
    assert run.test.fingerprint == run._run.params["cof_fingerprint"]
    assert "shortcut" in run.finding and not gate(run, no_shortcuts=True)
    assert (compare(run, run).table["change"] == 0).all()


def test_a_newer_file_is_refused_by_name(tmp_path):
    folder = shutil.copytree(FILES, tmp_path / "newer")
    table = pq.read_table(folder / "results.parquet")
    pq.write_table(table.replace_schema_metadata({"cof_schema_version": "99"}), folder / "results.parquet")
    with pytest.raises(CofError, match=r"results\.parquet has schema version 99.*Upgrade"):
        cof_table(restore(folder))
