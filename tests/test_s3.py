"""Data on S3 gives what the same data on disk does."""

import pickle
import shutil
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from s3_server import AWS_VARIABLES, S3Server
from scenes import PLANTED, stop

from cof_mlflow import CofError, explain, show
from cof_mlflow.config.shortcut_test import ShortcutTest
from cof_mlflow.datasets import open_dataset
from cof_mlflow.datasets.s3 import S3Object
from cof_mlflow.engine.compute import compute_results
from cof_mlflow.tracking.data import open_data

KEYS = AWS_VARIABLES["AWS_ACCESS_KEY_ID"], AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"]


def model(images):
    return images[:, 0, 0, 0] > 128


def opened(uri):
    return open_data(uri, ShortcutTest.model_construct())


def listing(dataset):
    return dataset.name, dataset.digest, [(item.image_id, item.true_class) for item in dataset.items]


def test_a_run_has_the_rows_and_the_pictures_of_the_folder_on_disk(s3, data):
    (data / "red/0.png").rename(data / "red/café + 50%20 #1?.png")
    for clutter in ("red/broken.jpg", "red/.hidden.png", "red/Thumbs.db", "notes.txt"):
        (data / clutter).write_text("no image" * 20)
    (data / "blue/empty.png").touch()
    uri, local = s3.upload(data), explain(model, data, **PLANTED)
    drawn = show(local, "red/1.png")
    shutil.rmtree(data)

    remote = explain(model, f"{uri}/", **PLANTED)
    for table in ("results", "images", "segments"):
        pd.testing.assert_frame_equal(getattr(remote, table), getattr(local, table))
    assert show(remote.run_id, "red/1.png") == drawn
    folders = [Path(mlflow.artifacts.download_artifacts(run_id=run.run_id)) for run in (remote, local)]
    pictures = [sorted(file.read_bytes() for file in folder.glob("**/samples/*.png")) for folder in folders]
    assert pictures[0] and pictures[0] == pictures[1]

    stored = [file.read_bytes() for file in folders[0].rglob("*") if file.is_file()]
    stored += [str(mlflow.get_run(remote.run_id)).encode(), pickle.dumps(opened(uri).items)]
    assert not any(key.encode() in content for key in KEYS for content in stored)


def test_a_flat_folder_a_whole_bucket_and_dicom_without_a_suffix_are_read_in_place(s3, data, monkeypatch):
    shutil.copy(pytest.importorskip("pydicom.data").get_testdata_file("MR_small.dcm", download=False), data / "red/1.2")
    uri = s3.upload(data)
    monkeypatch.delenv("MLFLOW_S3_ENDPOINT_URL")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
    remote, local = opened(f"{uri}/red"), open_dataset(data / "red")
    assert listing(remote) == listing(local) and remote.is_folder
    for one, other in zip(remote.items, local.items, strict=True):
        assert isinstance(one.source, S3Object) and np.array_equal(one.load(), other.load())
    assert len(opened(f"s3://{s3.bucket}").items) == 9


def test_tables_and_single_images_are_downloaded(s3, data):
    (data / "list.csv").write_text("path,class\nred/0.png,a\nblue/0.png,b\n")
    (data / "red/metadata.csv").write_text("file_name,label\n0.png,a\n1.png,b\n")
    (data / "table").mkdir()
    pd.DataFrame({"image": [(data / "red/0.png").read_bytes()], "label": ["a"]}).to_parquet(data / "table/a.parquet")
    uri = s3.upload(data)
    for name in ("list.csv", "red", "table", "blue/0.png"):
        assert listing(opened(f"{uri}/{name}")) == listing(open_dataset(data / name))


def test_a_wrong_prefix_and_twelve_bit_images_are_refused_as_on_disk(s3, tmp_path):
    (tmp_path / "deep").mkdir()
    Image.fromarray(np.full((8, 8), 4000, np.uint16)).save(tmp_path / "deep/a.png")
    uri = s3.upload(tmp_path / "deep")
    with pytest.raises(CofError, match=r"s3://\w+/dee does not exist"):
        explain(model, uri[:-1], **PLANTED)
    with pytest.raises(CofError, match="--window 0,4095"):
        explain(model, uri, **PLANTED)


@pytest.mark.parametrize("fault", ["deleted", "overwritten", "server stopped"])
def test_a_fault_during_the_run_stops_it_and_skips_no_image(s3, data, fault, monkeypatch, request):
    if fault == "server stopped":
        s3 = S3Server()
        request.addfinalizer(lambda: s3.process.poll() is None and stop(s3.process))
        s3.configure(monkeypatch)
    uri, same_size = s3.upload(data), (data / "red/3.png").read_bytes()[::-1]

    def after_the_fault(*arguments, **keywords):
        if fault == "deleted":
            s3.client.delete_object(Bucket=s3.bucket, Key="scenes/red/3.png")
        elif fault == "overwritten":
            s3.client.put_object(Bucket=s3.bucket, Key="scenes/red/3.png", Body=same_size)
        else:
            stop(s3.process)
        return compute_results(*arguments, **keywords)

    monkeypatch.setattr(sys.modules["cof_mlflow.api.explain"], "compute_results", after_the_fault)
    expected = r"red/3\.png changed during the run" if fault == "overwritten" else r"Cannot read s3://\w+/scenes/"
    with pytest.raises(CofError, match=expected) as caught:
        explain(model, uri, **PLANTED)
    assert not any(key in str(caught.value) for key in KEYS)
    if fault == "server stopped":
        with pytest.raises(CofError, match=r"Cannot download s3://\w+/scenes: .*Could not connect"):
            opened(uri)
