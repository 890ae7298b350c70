"""The experiments in examples/, on generated pictures. Those that need a pretrained segmenter are only parsed."""

import json
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from untracked import untracked_run

import cof_mlflow as cof
from cof_mlflow.engine.editor import Editor

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch):
    """Imports a module of examples/ as its neighbours do."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return import_module


@pytest.fixture
def animals():
    """Noise of two sizes, where only the colour tells a horse from a zebra."""
    rng = np.random.default_rng(0)
    classes = {}
    for name, tint in {"horse": (100, 0, 0), "zebra": (0, 0, 100)}.items():
        classes[name] = [Path("animals", name, f"{name}_{index}.jpg") for index in range(40)]
        classes[name][0].parent.mkdir(parents=True)
        for index, file in enumerate(classes[name]):
            Image.fromarray((rng.integers(120, size=(50, 70 + index % 2 * 20, 3)) + tint).astype(np.uint8)).save(file)
    return classes


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.name)
def test_every_test_file_parses_beside_its_generated_files(example, file, tmp_path):
    (tmp_path / "grass").mkdir()
    (tmp_path / "marks.json").write_text("{}")
    (tmp_path / "find_mark.py").touch()
    assert cof.ShortcutTest.from_file(example("common").stage(file.name, tmp_path)).segmenters


def test_marks_are_planted_on_a_share_of_one_class_and_only_inside_their_masks(example, animals, tmp_path):
    common = example("common")
    masks = example("watermark").plant(animals, tmp_path, share=0.2)
    assert len(masks) == 8
    for name, files in animals.items():
        for file in files:
            [copy] = (tmp_path / "images" / name).glob(f"{file.stem}.*")
            changed = (np.asarray(common.read(copy)) != np.asarray(common.read(file))).any(axis=2)
            mask = masks.get(f"{name}/{copy.name}", np.zeros_like(changed))
            assert np.array_equal(changed, mask)
            assert name == "horse" or not mask.any()
    assert len(json.loads((tmp_path / "marks.json").read_text())["images"]) == 80


def test_planting_again_repeats_the_marks_and_leaves_no_old_ones(example, animals, tmp_path):
    plant = example("watermark").plant
    more = plant(animals, tmp_path, share=0.25)
    fewer = plant({name: files[::-1] for name, files in animals.items()}, tmp_path, share=0.1)
    assert all(np.array_equal(mask, more[image_id]) for image_id, mask in fewer.items())
    assert len(list(tmp_path.glob("images/horse/*.png"))) == len(fewer) == 4


def test_the_quick_subset_keeps_twenty_marks(example, animals):
    horse_zebra = example("horse_zebra")
    subset = horse_zebra.quick_subset(horse_zebra.plant(animals, 75), 25)
    kinds = Counter((file.parent.name, file.suffix) for file in subset.glob("*/*"))
    assert kinds == {("horse", ".png"): 20, ("horse", ".jpg"): 5, ("zebra", ".jpg"): 25}


def test_a_model_is_trained_once_and_its_marks_are_explained_in_every_corner(example, animals):
    common, trainer, planted = example("common"), example("torch_trainer"), example("horse_zebra").plant(animals, 20)
    model = common.registered(trainer, "example-animals", planted.images, side=16, epochs=10)
    assert common.registered(trainer, "example-animals", planted.images, side=16, epochs=10) == model

    explanation = cof.explain(model, planted.images, test=common.stage("watermark.yaml", planted.folder))
    assert explanation.metrics["cof_accuracy"] == trainer.load(model).accuracy(planted.images) == 1
    assert set(explanation.segments["image_id"]) == set(planted.masks)
    assert Counter(explanation.results.query("role == 'segment'")["position"]) == dict.fromkeys(
        example("watermark").CORNERS, 2
    )


def test_flat_folders_take_their_classes_from_file_names(example, tmp_path):
    for name in ("pole vaulting_0.jpg", "pole vaulting_12.jpg", "climbing_3.jpg", "notes.txt"):
        (tmp_path / name).touch()
    classes = example("common").by_class(tmp_path)
    assert {name: len(files) for name, files in classes.items()} == {"climbing": 1, "pole vaulting": 2}


def test_missing_data_is_one_message(example, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["horse_zebra.py", "nowhere"])
    with pytest.raises(cof.CofError, match=r"nowhere.*where to get the data"):
        example("horse_zebra").main()


def test_the_mnist_edit_gives_each_digit_the_next_colour(example):
    pytest.importorskip("mlxtend")
    paint, digit = example("mnist").paint, np.eye(8, dtype=np.uint8) * 200
    editor = Editor(cof.ShortcutTest.from_file(EXAMPLES / "mnist.yaml"))
    [edit] = editor.names_for("background")
    for class_id in range(10):
        edited = editor.apply(edit, paint(digit, class_id), cof.Segment("background", digit == 0), "digit.png", 0)
        assert np.abs(edited.astype(int) - paint(digit, (class_id + 1) % 10)).max() <= 1


def test_the_watermark_finder_gives_the_planted_mask(example):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 200, (200, 260, 3), np.uint8))
    find, watermark = example("find_mark").segments, example("watermark")
    assert not find(np.asarray(photo))[1].mask.any()
    for corner in watermark.CORNERS:
        marked, mask = watermark.stamp(photo, corner)
        centre, mark = find(np.asarray(marked))
        assert np.array_equal(mark.mask, mask) and not (centre.mask & mask).any()


@pytest.mark.heavy
def test_a_probe_on_the_pretrained_backbone_is_explained_as_it_was_trained(example, animals):
    trainer, folder = example("torch_trainer"), Path("animals")
    try:
        import_module("huggingface_hub").hf_hub_download(trainer.BACKBONE, "model.safetensors")
    except OSError as error:
        pytest.skip(f"ResNet-18 does not download here: {error}")
    for file in (file for files in animals.values() for file in files[4:]):
        file.unlink()
    model = example("common").registered(trainer, "example-probe", folder, pretrained=True, epochs=100)
    explanation = untracked_run(model, folder, segmenter="grid:2", no_controls=True)
    assert explanation.metrics["cof_accuracy"] == trainer.load(model).accuracy(folder) == 1
