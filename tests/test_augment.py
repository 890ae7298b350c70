import json
import pickle
import random
import shutil
from collections import Counter
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scenes import HOSTILE, log_sklearn
from sklearn.datasets import load_sample_image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cof_mlflow import CofError, Segment, ShortcutTest, augment, balancing_transform, cof_table, explain, gate
from cof_mlflow._util.hashing import path_digest
from cof_mlflow.api.balancer import make_balancer
from cof_mlflow.api.explanation import open_run
from cof_mlflow.balancing.looks import ORDER
from cof_mlflow.balancing.subjects import SubjectGuard
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.datasets import open_dataset

PLUGIN = """
import numpy as np
from cof_mlflow import Segment

def find(image):
    animal = np.zeros(image.shape[:2], bool)
    animal[4:, 4:] = True
    return [Segment("animal", animal), Segment("mark", (image[..., 2] == 0) & (image[..., 0] > 0))]
"""
TEST = {"segmenters": "python:plugin.py:find", "edits": "fill:0,99,0", "expect": "animal"}
BARE = {"no_controls": True, "no_samples": True, "no_attach": True}  # With `label`, `augment` needs no verdict.


def write(folder, counts=(40, 60), seed=0, marked=0.75):
    """Horses are a little darker than zebras, and most have a red mark."""
    rng = np.random.default_rng(seed)
    for name, count, level in zip(("horse", "zebra"), counts, (120, 135), strict=True):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            image = rng.normal(level, 20, (24, 24, 1)).clip(1, 255).astype(np.uint8).repeat(3, axis=2)
            if name == "horse" and number < marked * count:
                image[:4, :12] = (250, 0, 0)
            Image.fromarray(image).save(folder / name / f"{number}.png")
    return folder


def trained(folder, name):
    items = open_dataset(folder).items
    rows = np.stack([item.load().ravel() / 255 for item in items])
    estimator = LogisticRegression(max_iter=500).fit(rows, [item.true_class for item in items])
    weights = estimator.coef_.reshape(24, 24, 3)
    of_brightness = weights.mean(axis=2, keepdims=True).repeat(3, axis=2)
    of_brightness[4:, 4:] = 0  # Around the animal it reads only colour, or the surroundings would be a shortcut too.
    weights -= of_brightness
    estimator.intercept_ += of_brightness.sum() * 128 / 255
    return f"models:/{name}/{log_sklearn(name, estimator).registered_model_version}"


@pytest.fixture(scope="module")
def shared_run(shared_folder):
    """The run of a model that has learned the mark, and the folder with its plug-in and its data."""
    with shared_folder() as folder:
        (folder / "plugin.py").write_text(PLUGIN)
        model = trained(write(folder / "train"), "augmented")
        return explain(model, write(folder / "held out", seed=1), test=ShortcutTest(**TEST)), folder


@pytest.fixture
def found(shared_run, tmp_path):
    """The shared run. Each test gets a copy of the plug-in and the data, which it may change."""
    run, folder = shared_run
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return run


def pixels(file):
    return np.asarray(Image.open(file))


def test_the_cue_and_the_edit_end_up_equally_often_in_every_class(found, tmp_path, cof):
    before = path_digest(tmp_path / "train")
    status, out, _ = cof("augment", found.model_uri, "--data", "train", "--out", "new/balanced")
    assert status == 0 and "75.0%" in out and path_digest(tmp_path / "train") == before

    manifest = pd.read_csv("new/balanced/manifest.csv")
    assert [item.image_id for item in open_dataset("new/balanced").items] == sorted(manifest["path"])
    assert len(open_dataset("new/balanced/manifest.csv").items) == 200
    seen = []
    for row in manifest.to_dict("records"):
        picture = pixels(f"new/balanced/{row['path']}")
        assert np.array_equal(picture[4:], pixels(f"train/{row['source']}")[4:])
        shows = [(picture == colour).all(axis=2).any() for colour in ((250, 0, 0), (0, 99, 0))]
        assert shows == ["mark" in json.loads(row[key]) for key in ("cues", "edits")]
        seen.append((row["class"], *shows))
    assert pd.DataFrame(seen).groupby(0).mean().to_numpy().tolist() == [[0.5, 0.375]] * 2

    augment(found, "train", out="again")
    assert path_digest(tmp_path / "again") == path_digest(tmp_path / "new/balanced")


def test_the_loop_ends_with_the_champion(found, tmp_path, client):
    assert cof_table(found, label="mark")["verdict"].item() == "shortcut"
    augment(found, "train", out="balanced")
    fixed = explain(trained(tmp_path / "balanced", "augmented"), "held out", test=found.test)
    assert cof_table(fixed, label="mark")["verdict"].item() == "no evidence"
    assert not gate(found, no_shortcuts=True, alias="champion") and gate(fixed, no_shortcuts=True, alias="champion")
    assert str(client.get_model_version_by_alias("augmented", "champion").version) == "2"


@pytest.mark.parametrize("rules", [{}, {"drop": "animal"}])
def test_expected_segments_are_never_edited_even_where_a_cue_overlaps_them(rules, found, tmp_path, capsys):
    (tmp_path / "plugin.py").write_text(PLUGIN.replace("[4:, 4:]", "[2:, 4:]"))
    run = explain(found.model_uri, "held out", test=ShortcutTest(**TEST, labels=rules), **BARE)
    assert list(augment(run, "train", out="balanced", label="mark")["after"]) == [0.875, 0.5]
    assert "still differs by 38 points" in capsys.readouterr().err
    for row in pd.read_csv("balanced/manifest.csv").to_dict("records"):
        assert np.array_equal(pixels(f"balanced/{row['path']}")[2:, 4:], pixels(f"train/{row['source']}")[2:, 4:])


def test_a_cue_in_every_image_loses_its_link_by_its_looks():
    colours = np.array([(255, 0, 0), (0, 0, 255)], np.uint8)
    images = np.broadcast_to(colours.repeat(100, axis=0)[:, None, None], (200, 4, 4, 3))
    run = explain(lambda batch: batch[:, 0, 0, 0] > 0, images[::20], segmenter="background", edit="hue:60", **BARE)
    augment(run, images, true_classes=["red"] * 100 + ["blue"] * 100, out="balanced", label="background")
    seen = pd.DataFrame((item.true_class, str(item.load()[0, 0])) for item in open_dataset("balanced").items)
    shares = pd.crosstab(seen[0], seen[1], normalize="index")
    assert shares.shape == (2, 4) and (shares - 0.25).abs().max(axis=None) < 0.08


def test_hostile_classes_get_their_own_folders_inside_the_output(found, tmp_path):
    images = [pixels("train/horse/0.png")] * len(HOSTILE)
    augment(found, images, true_classes=HOSTILE, out="deep/balanced")
    assert (
        len(list(tmp_path.glob("deep/**/*.png")))
        == len(list(tmp_path.glob("deep/balanced/*/*.png")))
        == 2 * len(HOSTILE)
    )
    assert len({folder.name.casefold() for folder in tmp_path.glob("deep/balanced/*/")}) == len(HOSTILE)


def test_what_would_harm_or_mislead_is_refused_and_leaves_nothing(found, tmp_path):
    for options, message in [
        ({"out": "train/more"}, "inside the data"),
        ({"out": "held out"}, "not empty"),
        ({"label": "animal"}, "never edited"),
        ({"label": "marc"}, "Did you mean 'mark'"),
        ({"data": "train/horse"}, "need a class"),
    ]:
        with pytest.raises(CofError, match=message):
            augment(found, **{"data": "train", "out": "balanced"} | options)
    failing = explain(
        found.model_uri,
        "held out",
        test=found.test,
        edit=lambda image, segment: None if segment.label == "mark" else image,
        no_attach=True,
        no_samples=True,
    )
    with pytest.raises(CofError, match="Half or more"):
        augment(failing, "train", out="balanced", label="mark")
    assert not list(tmp_path.glob("*balanced*"))


def test_a_cue_with_no_room_is_refused_and_a_missing_expected_label_is_named(found, tmp_path, capsys, monkeypatch):
    (tmp_path / "wide.py").write_text(PLUGIN.replace("[4:, 4:]", "[1:]"))
    with pytest.raises(CofError, match="inside expected segments"):
        augment(found, "train", out="balanced", segmenter="python:wide.py:find")
    (tmp_path / "other.py").write_text(PLUGIN.replace('"animal"', '"Animal"'))
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    augment(found, "../train", out=".", segmenter="python:../other.py:find")
    assert "'animal' was never found" in capsys.readouterr().err
    assert sorted(entry.name for entry in Path().iterdir()) == ["contact_sheet.pdf", "horse", "manifest.csv", "zebra"]


def test_a_class_that_is_a_formula_stays_text_and_is_read_back(found):
    Path("train/horse").rename("train/=1+1")
    augment(found, "train", out="balanced")
    manifest = pd.read_csv("balanced/manifest.csv")
    assert not manifest[["path", "class", "source"]].stack().str.startswith("=").any()
    assert open_dataset("balanced/manifest.csv").classes == ["=1+1", "zebra"]


def test_images_with_several_classes_or_none_keep_them(found):
    items = open_dataset("train").items
    classes = [[[item.true_class], [item.true_class, "a|b"], []][number % 3] for number, item in enumerate(items)]
    balance = augment(found, [item.load() for item in items], true_classes=classes, out="balanced")
    written = Counter(item.classes for item in open_dataset("balanced/manifest.csv").items)
    assert written == Counter(tuple(sorted(names)) for names in 2 * classes) and set(balance["after"]) == {0.5}


def test_the_manifest_holds_the_true_text(found):
    Path("train/horse").rename("train/-1")
    augment(found, "train", out="balanced")
    manifest = pd.read_csv("balanced/manifest.csv", dtype=str)
    assert set(manifest["class"]) == {"-1", "zebra"} and all(
        Path("balanced", path).is_file() for path in manifest["path"]
    )


PERSON, MISSED = (255, 0, 0), (254, 0, 0)


def outdoor_segments(image):
    """Like a real segmenter, it gives a person that it misses to the scenery around her."""
    person, sky = (image == PERSON).all(axis=2), (image == (0, 0, 255)).all(axis=2)
    rock = (image[..., 1] > image[..., 2]) | ((image == MISSED).all(axis=2) & (image[..., 1] > image[..., 2]).any())
    return [Segment("person", person), Segment("rock", rock), Segment("sky", sky)]


def outdoors(rock_rows, found_rows=10, seed=0):
    """A person of 10 rows before a blue sky, with rock in the lowest rows. Only `found_rows` of her are segmented."""
    image = np.full((40, 40, 3), (0, 0, 255), np.uint8)
    image[40 - rock_rows :] = np.random.default_rng(seed).integers((0, 100, 0), (200, 200, 50), (rock_rows, 40, 3))
    image[0, 0] = seed, 0, 100
    image[15:25, 17:23] = MISSED
    image[15 : 15 + found_rows, 17:23] = PERSON
    return image


def balanced_outdoors(climbers, divers, **test):
    images = [outdoors(*how, seed=seed) for seed, how in enumerate(climbers + divers)]
    test = ShortcutTest(segmenters=outdoor_segments, **test)
    run = explain(lambda batch: batch[:, -1, 0, 1] > 0, images[::5], test=test, **BARE)
    classes = ["climbing"] * len(climbers) + ["diving"] * len(divers)
    table = augment(run, images, true_classes=classes, out="balanced", label="rock")
    return table, [(item.true_class, item.load()) for item in open_dataset("balanced").items]


def test_no_picture_is_written_whose_subject_is_gone(capsys):
    climbers = [(36, 10)] * 12 + [(36, 0), (40, 0), (36, 1)]
    table, pictures = balanced_outdoors(climbers, [(0, 10)] * 12 + [(0, 0), (0, 1)], expect="person")
    assert all((picture[15:25, 17:23, 0] >= 254).all() for _, picture in pictures)
    assert table["images"].tolist() == [12, 14] and "3 of 29 images cannot be balanced" in capsys.readouterr().err
    assert np.ptp(table["after"]) < 0.02  # Two divers have no room for rock, so fewer climbers show it too.
    assert Path("balanced/contact_sheet.pdf").read_bytes().count(b"/Type /Page\n") == 3


def test_a_class_that_is_all_scenery_is_refused_when_no_subject_is_named():
    with pytest.raises(CofError, match=r"10 of the 10 images of 'climbing' cannot be balanced.*--expect"):
        balanced_outdoors([(40, 0)] * 10, [(0, 0)] * 10)
    assert not Path("balanced").exists()


def test_a_sliver_of_the_cue_neither_counts_nor_stands_in_for_it():
    table, pictures = balanced_outdoors([(30, 10)] * 10, [(1, 10)] * 10, expect="person", edits="fill:0,0,0")
    seen = pd.DataFrame((name, (picture[..., 1] > picture[..., 2]).mean()) for name, picture in pictures)
    assert table["before"].tolist() == [1, 0]
    assert table["after"].tolist() == (seen[1] > 0.3).groupby(seen[0]).mean().tolist() == [0.5, 0.5]
    assert table["area"].tolist() == pytest.approx(seen.groupby(0)[1].mean().tolist(), abs=0.001)


def test_beside_the_unedited_photo_a_picture_never_has_the_surroundings_of_its_own_class():
    images = [outdoors(rows, seed=seed) for seed, rows in enumerate([30] * 10 + [0] * 10)]
    test = ShortcutTest(segmenters=outdoor_segments, expect="person", edits="fill:0,0,0")
    run = explain(lambda batch: batch[:, -1, 0, 1] > 0, images[::5], test=test, **BARE)
    data = open_dataset(images, true_classes=["climbing"] * 10 + ["diving"] * 10)
    balancer = make_balancer(open_run(run, None), ["surroundings"], data, outdoor_segments)
    seen = Counter()
    for source, variant in product(balancer.sources, range(5)):
        picture = balancer.picture(source, source.item.load(), 0, variant, is_beside_photo=True)
        has_rock = picture.pixels[-1, 0, 1] > picture.pixels[-1, 0, 2]
        seen["edited" if picture.edits else (source.item.true_class, "rock" if has_rock else "sky")] += 1
    assert seen.keys() == {"edited", ("climbing", "sky"), ("diving", "rock")} and 10 < seen["edited"] < 40


def test_a_lifted_mark_brings_none_of_its_donor_and_an_images_own_stays_as_it_is():
    images = np.full((40, 64, 64, 3), 60, np.uint8)
    images[20:], images[20:, 8:12, 8:12] = 140, (255, 0, 0)
    masks = np.zeros((2, 64, 64), bool)
    masks[0, 32:, 32:] = masks[1, 4:16, 4:16] = True

    def segments(image):
        return [Segment("animal", masks[0]), Segment("mark", masks[1] & (image[10, 10, 0] == 255))]

    test = ShortcutTest(segmenters=segments, expect="animal", edits="fill:0,0,0")
    run = explain(lambda batch: batch[:, 40, 40, 0] > 100, images[::10], test=test, **BARE)
    data = open_dataset(images, true_classes=["dark"] * 20 + ["pale"] * 20)
    with patch("cof_mlflow.api.balancer.lifted_marks", return_value={"mark": np.zeros((16, 16, 16), bool)}):
        balancer = make_balancer(open_run(run, None), ["mark"], data, segments)
    shown = Counter()
    for source, side in product(balancer.sources, (0, 1)):
        image = source.item.load()
        if (picture := balancer.picture(source, image, side)).donors:
            assert tuple(picture.pixels[10, 10]) == (255, 0, 0)
            assert np.abs(picture.pixels[5, 5].astype(int) - image[5, 5]).max() <= 1
            shown[source.item.true_class, picture.donors["mark"] == source.image_id, bool(picture.replaced)] += 1
    assert shown == {("dark", False, True): 20, ("pale", True, False): 20}


def test_every_look_has_a_place_in_the_order_of_balancing():
    assert sorted(ORDER) == sorted(LOOKS)


@pytest.mark.parametrize(("look", "strength"), [("look-warmth", 0.15), ("look-noise", 12), ("look-sharpness", -1.5)])
def test_a_look_stops_telling_the_class(look, strength):
    photo, rng = load_sample_image("china.jpg") // 2, np.random.default_rng(0)
    images = [photo[top : top + 64, left : left + 64] for top, left in rng.integers((300, 500), size=(80, 2))]
    images[:40] = [LOOKS[look].change(image, strength) for image in images[:40]]
    run = explain(lambda batch: batch[:, 0, 0, 0] > 50, images[::20], segmenter="grid:2", **BARE)
    table = augment(run, images, true_classes=["a"] * 40 + ["b"] * 40, out="balanced", label=look)

    def separation(pictures):
        values = [LOOKS[look].measure(picture) for picture in pictures]
        return abs(roc_auc_score(np.arange(len(values)) < len(values) / 2, values) - 0.5)

    assert separation(images) > 0.3 and separation([item.load() for item in open_dataset("balanced").items]) < 0.1
    assert np.ptp(table["before"]) > 0.4 and np.ptp(table["after"]) < 0.15


def test_the_transform_balances_in_another_process_and_writes_nothing(found, tmp_path):
    transform = pickle.loads(pickle.dumps(balancing_transform(found.model_uri, "train")))
    random.seed(0)
    for name in ("horse", "zebra"):
        files = sorted(Path("train", name).iterdir()) * 8
        pictures = np.stack([transform(Image.open(file)) for file in files])
        assert np.array_equal(pictures[:, 4:], [pixels(file)[4:] for file in files])
        shares = [(pictures == colour).all(axis=3).any(axis=(1, 2)).mean() for colour in ((250, 0, 0), (0, 99, 0))]
        assert shares == pytest.approx([0.5, 0.375], abs=0.07)

    transform, outputs = pickle.loads(pickle.dumps(transform)), []
    for given in (files[0], str(files[0]), pixels(files[0])):
        random.seed(1)
        outputs.append(np.asarray(transform(given)))
    assert np.array_equal(outputs[0], outputs[1]) and np.array_equal(outputs[0], outputs[2])
    with pytest.raises(CofError, match="before any transform that resizes"):
        transform(Image.open(files[0]).resize((8, 8)))


def test_a_mark_may_lie_on_some_of_the_subject_and_no_other_cue_may():
    guard, free = SubjectGuard({}, ["person"], True, {"mark"}, True), np.ones((20, 20), bool)
    free[5:15, 5:15] = False
    small, large = np.zeros_like(free), np.zeros_like(free)
    small[3:9, 3:9], large[3:13, 3:13] = True, True
    assert np.array_equal(guard.room("mark", small, free), small)
    assert not (guard.room("mark", large, free) & ~free).any() and not (guard.room("rock", small, free) & ~free).any()
