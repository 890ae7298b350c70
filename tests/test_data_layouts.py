"""Data sets as competitions, annotation tools and Hugging Face write them. Each must read as a clean folder does."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from scenes import PLANTED_FLAGS, write_scenes
from untracked import untracked_run

from cof_mlflow import CofError, load_run, show
from cof_mlflow.classifiers.class_files import read_class_file
from cof_mlflow.datasets import open_dataset
from cof_mlflow.datasets.settings import Columns


def contents(data):
    dataset = open_dataset(data)
    return sorted((item.true_class or "", item.load().tobytes()) for item in dataset.items)


@pytest.fixture
def flat(data):
    """The scenes in one folder, as `train_images/ID.png`, and a frame that lists them."""
    Path("flat/train_images").mkdir(parents=True)
    rows = [(f"{number:03}", file.parent.name, file) for number, file in enumerate(sorted(data.glob("*/*")))]
    for number, _, file in rows:
        shutil.copy(file, f"flat/train_images/{number}.png")
    return pd.DataFrame(rows, columns=["id", "kind", "file"]).assign(name=lambda frame: frame["id"] + ".png")


@pytest.mark.parametrize("layout", ["{}/{}", "archive/{}/{}", "seg_{0}/seg_{0}/{1}"])
def test_splits_are_not_classes(layout, data, capsys):
    for file in data.glob("*/*"):
        folder = Path("root", layout.format(("train", "train", "valid", "test")[int(file.stem)], file.parent.name))
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    assert contents("root") == contents(data) and "holds the splits" in capsys.readouterr().err


def test_a_class_may_be_called_train(data):
    (data / "red").rename(data / "train")
    assert open_dataset(data).classes == ["blue", "train"]


@pytest.mark.parametrize(
    "columns",
    [
        {"id": "id", "breed": "kind"},
        {"image_id": "name", "label": "kind"},
        {"photo": "name", "colour": "kind"},
        {"lesion_id": "id", "image_id": "id", "dx": "kind", "age": "id"},
        {"Image Index": "name", "Finding Labels": "kind"},
    ],
)
def test_a_competitions_manifest(columns, data, flat):
    write_scenes(Path("flat/test_images"))
    shutil.copy("flat/train_images/000.png", "flat/test_images/005.png")
    pd.DataFrame({name: flat[column] for name, column in columns.items()}).to_csv("flat/train.csv", index=False)
    assert contents("flat/train.csv") == contents(data)
    Path("flat/train.csv").rename("flat/list.csv")
    with pytest.raises(CofError, match=r"could be test_images/005.png, train_images/005.png"):
        open_dataset("flat/list.csv")


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_label_studios_export(suffix, data, flat):
    frame = pd.DataFrame(
        {
            "annotation_id": 1,
            "choice": flat["kind"],
            "id": flat.index,
            "image": "/data/upload/3/0f3a9b2c-" + flat["name"],
        }
    )
    frame.to_csv("flat/export.csv") if suffix == "csv" else frame.to_json("flat/export.json", orient="records")
    assert contents(f"flat/export.{suffix}") == contents(data)


def test_columns_can_be_named(data, flat, model, cof):
    pd.DataFrame({"Image": flat["name"], "Id": flat["kind"], "label": "x", "class": "y"}).to_csv("flat/whales.csv")
    command = "explain", "--model", model, "--data", "flat/whales.csv", *PLANTED_FLAGS, "--no-controls"
    assert "Choose one with --class-column" in cof(*command)[2]
    assert "Did you mean 'Id'" in cof(*command, "--class-column", "Idd")[2]
    assert cof(*command, "--image-column", "image", "--class-column", "Id")[0] == 0
    assert load_run(model).metrics["cof_accuracy"] == 1 and show(model, "train_images/007.png").width


def test_a_column_for_each_class(data, flat):
    frame = pd.get_dummies(flat["kind"], dtype=int).assign(filename=flat["name"], age=range(8))
    frame.to_csv("flat/train_images/_classes.csv", index=False)
    assert contents("flat/train_images/_classes.csv") == contents("flat") == contents(data)
    frame.assign(large=[1, 0] * 4, blue=0).to_parquet("flat/several.parquet")
    listed = open_dataset("flat/several.parquet")
    assert [item.true_classes for item in listed.items][2:6] == [("large",), (), ("large", "red"), ("red",)]
    assert listed.classes == ["large", "red"]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["haze primary", "primary", "haze"], ["haze", "primary"]),
        (["hot dog", "dog"], ["dog", "hot dog"]),
        (["16 0", "5"], ["0", "16", "5"]),
        (["golden retriever", "pug"], ["golden retriever", "pug"]),
        (["Mass|Pleural Thickening", "Mass"], ["Mass", "Pleural Thickening"]),
        ([["a", "b c"], []], ["a", "b c"]),
        ([json.dumps({"choices": ["a", "b"]}), "a"], ["a", "b"]),
    ],
)
def test_several_classes_in_one_cell(cells, classes, flat):
    pd.DataFrame({"image": flat["name"][: len(cells)], "labels": cells}).to_csv("flat/train.csv", index=False)
    assert open_dataset("flat/train.csv").classes == classes


def test_hugging_face_data_sets(data, flat, model):
    datasets = pytest.importorskip("datasets")
    names = ["red", "blue"]
    features = datasets.Features({"photo": datasets.Image(), "kind": datasets.ClassLabel(names=names)})
    photos = [{"bytes": file.read_bytes(), "path": file.name} for file in flat["file"]]  # The names repeat.
    rows = datasets.Dataset.from_dict({"photo": photos, "kind": flat["kind"].map(names.index).tolist()}, features)
    splits = rows.train_test_split(3, seed=0)
    rows.save_to_disk("saved", num_shards=2)
    splits.save_to_disk("saved splits")
    for split, part in splits.items():
        part.to_parquet(f"hub/data/{split}-00000-of-00001.parquet")
    flat[["name", "kind"]].set_axis(["file_name", "label"], axis=1).to_csv(
        "flat/train_images/metadata.csv", index=False
    )
    for given in (
        rows,
        rows.shuffle(seed=0),
        splits,
        rows.to_iterable_dataset(),
        "saved",
        "saved splits",
        "hub",
        "flat",
    ):
        assert contents(given) == contents(data), given
    assert len(open_dataset(splits["test"]).items) == 3
    assert untracked_run(model, rows, segmenter="grid:1", no_controls=True).metrics["cof_accuracy"] == 1


def write_images(*names):
    for name in names:
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(Path("root", name))


def classes_by_id(data, **columns):
    return {item.image_id: item.true_class for item in open_dataset(data, columns=Columns(**columns)).items}


@pytest.mark.parametrize(
    ("text", "classes", "said"),
    [
        ("path,class_id,species/a.png,0,x/b.png,1,y", ["x", "y"], ""),
        ("path,breed,species/a.png,p,x/b.png,q,y", [None, None], "--class-column"),
        ('path,labels/a.png,"[1, 0, 1]"/b.png,"[0, 1, 0]"', ["0 + 2", "1"], "order of the class ids"),
        ("path,labels/a.png,[1. 0. 1.]/b.png,[0. 1. 0.]", ["0 + 2", "1"], "order of the class ids"),
        ('path,labels/a.png,"[0, 1]"/b.png,[1]', ["0 + 1", "1"], ""),
        ("path,cat,dog,notes/a.png,1.0,,/b.png,-1.0,1.0,", ["cat", "dog"], "blank or -1 under cat, dog"),
        ("path,cat,train,is_valid,fold/a.png,1,0,True,1/b.png,0,1,False,0", ["cat", "train"], ""),
        ("path,cat,dog/a.png,1E+00,0/b.png,0E+00,1", ["cat", "dog"], ""),
        ("path,cat,dog/a.png,1,0/b.png,0,1/c.png,?,1", [None] * 3, "holds '?' beside 0 and 1"),
        ("path,fold/a.png,0/b.png,1/a.png,0/b.png,1", [None, None], "no true classes"),
        ("path,label/a.png,cat|dog/b.png,cat", ["cat + dog", "cat"], "separated by '|'"),
        ("path,label/a.png,pet|dog/b.png,pet|cat", ["pet|dog", "pet|cat"], "as one class"),
    ],
)
def test_class_columns(text, classes, said, capsys):
    write_images("a.png", "b.png")
    Path("root/list.csv").write_text(text.replace("/", "\n"))
    assert list(classes_by_id("root/list.csv").values()) == classes and said in capsys.readouterr().err


def test_label_studios_several_choices():
    Path("list.json").write_text(json.dumps([{"image": "a.png", "choice": {"choices": ["x", "y"]}}]))
    assert classes_by_id("list.json") == {"a.png": "x + y"}


def test_an_image_is_not_a_header():
    Path("list.csv").write_text("a.png,1,0\nb.png,0,1")
    with pytest.raises(CofError, match=r"line 1, names the image a\.png"):
        open_dataset("list.csv")


@pytest.mark.parametrize("text", ["file_name,category\ncat/1.png,indoor\ndog/2.png,outdoor", "licence,author\nCC,me"])
def test_metadata_replaces_class_folders_only_if_its_column_is_named(text):
    write_images("cat/1.png", "dog/2.png")
    Path("root/metadata.csv").write_text(text)
    assert classes_by_id("root") == {"cat/1.png": "cat", "dog/2.png": "dog"}
    if "category" in text:
        assert classes_by_id("root", classes=["category"]) == {"cat/1.png": "indoor", "dog/2.png": "outdoor"}


def test_metadata_without_images_is_passed_over(capsys):
    write_images("1.png")
    Path("root/metadata.csv").write_text("licence,author\nCC,me")
    assert classes_by_id("root") == {"1.png": None} and "no column of images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "image_id"),
    [
        ("train/1.png", "train/1.png"),
        ("/elsewhere/test/1.png", "test/1.png"),
        ("1.png", "test/1.png"),
        ("/data/local-files/?d=photos/1.png", "test/1.png"),
    ],
)
def test_a_missing_file_is_not_replaced_by_one_from_another_folder(path, image_id, capsys):
    write_images("test/1.png")
    Path("root/list.csv").write_text(f"path\n{path}")
    assert list(classes_by_id("root/list.csv")) == [image_id]
    assert ("were found in" in capsys.readouterr().err) == (image_id == "test/1.png")


def test_splits_beside_another_folder_are_named(capsys):
    write_images("train/cat/1.png", "test/cat/2.png", "single_prediction/3.png")
    open_dataset("root")
    assert "splits test, train, but beside single_prediction" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "image_id"),
    [
        ({"image": [{"origin": "a", "height": 8, "width": 8, "bytes": b"x"}]}, "a"),
        ({"content": [b"x"], "image": [7]}, "000000"),
        ({"image": [b"x"], "img_id": [7]}, "000000"),
        ({"image": [b"x"], "id": [7]}, "7"),
    ],
)
def test_the_id_of_an_image_that_is_held_as_bytes(columns, image_id):
    pd.DataFrame(columns).to_parquet("list.parquet")
    assert list(classes_by_id("list.parquet")) == [image_id]


def test_shards_with_a_thumbnail_another_column_order_and_a_class_label_that_is_not_the_class():
    datasets = pytest.importorskip("datasets")
    write_images("thumbnail.png")
    text, hospital = datasets.Value("string"), datasets.ClassLabel(names=["north"])
    features = datasets.Features({"image": datasets.Image(), "path": text, "label": text, "hospital": hospital})
    for number, order in enumerate([list(features), list(features)[::-1]]):
        row = {"image": [{"bytes": b"x", "path": None}], "path": [f"{number}.png"], "label": ["cat"], "hospital": [0]}
        shard = datasets.Dataset.from_dict(row, features).select_columns(order)
        shard.to_parquet(f"root/train-0000{number}-of-00002.parquet")
    assert classes_by_id("root") == {"0.png": "cat", "1.png": "cat"}


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("a.txt", "0 fingers\n1 fingers", None),
        ("a.txt", "0 stars\n1 star\n2 stars", None),
        ("a.txt", "1 euro\n2 euros", None),
        ("a.txt", "0 to 9\n10 to 19", None),
        ("a.txt", "1 dog\n0 cat", ["cat", "dog"]),
        ("a.csv", "ClassId,SignName,Remarks\n1,Go,new\n0,Stop,old", ["Stop", "Go"]),
        ("a.csv", "id,species\n1.0,dog\n0.0,cat", ["cat", "dog"]),
        ("a.csv", "0,bottle\n1,label\n2,cap", ["bottle", "label", "cap"]),
        ("a.json", '[["dog", 1], ["cat", 0]]', ["cat", "dog"]),
    ],
)
def test_numbers_in_a_class_file(name, text, names):
    Path(name).write_text(text)
    assert read_class_file(Path(name)) == (names or text.splitlines())
