import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scenes import flips, planted_flips, write_panoptic
from untracked import untracked_run

from cof_mlflow import CofError, Segment, ShortcutTest, segment
from cof_mlflow._util.errors import ImageError
from cof_mlflow.engine.segmentation import Segmentation

BLANK = np.zeros((6, 9, 3), np.uint8)


def segments(*segmenters, image=BLANK, image_id="a.jpg", **labels):
    found = Segmentation(ShortcutTest(segmenters=segmenters, labels=labels))(image, image_id).found
    return [(entry.segment.label, int(entry.segment.mask.sum())) for entry in found]


def panoptic(folder, names=("a.jpg",), shape=(6, 9)):
    ids = np.zeros(shape, int)
    ids[0], ids[1], ids[2:4] = 70_001, 1001, 2
    return f"masks:{write_panoptic(folder / 'coco.json', dict.fromkeys(names, ids), {1: 'person', 2: 'rock-merged'})}"


def test_background_is_the_most_common_colour():
    image = np.full((6, 9, 3), (10, 200, 30), np.uint8)
    image[0], image[1] = (10, 200, 33), 255
    assert segments("background", image=image) == [("background", 36)]
    assert segments("background:3", image=image) == [("background", 45)]


def test_grid_cells_are_named_by_their_position_and_tile_the_image():
    found = Segmentation(ShortcutTest(segmenters="grid:3"))(np.zeros((10, 11, 3), np.uint8), "a").found
    assert [entry.segment.label for entry in found] == [entry.segment.position for entry in found]
    assert (sum(entry.segment.mask for entry in found) == 1).all()


def test_coco_panoptic_and_the_unrecognised_rest(tmp_path):
    masks = panoptic(tmp_path)
    named = [("rock", 18), ("person", 9), ("person", 9)]
    assert segments(masks) == [*named, ("unrecognised", 18)]
    assert segments(masks, unrecognised=False) == named
    assert segments(masks, "grid:1") == [*named, ("whole image", 54)]


@pytest.mark.parametrize(("stored", "image_id"), [("a.jpg", "horse/a.jpg"), ("val\\horse\\a.jpg", "horse/a.png")])
def test_masks_may_name_images_from_another_root(stored, image_id, tmp_path):
    assert len(segments(panoptic(tmp_path, [stored, "zebra/a.jpg"]), image_id=image_id)) == 4


def test_masks_that_fit_no_image_or_several_are_refused(tmp_path):
    segmentation = Segmentation(ShortcutTest(segmenters=panoptic(tmp_path)))
    with pytest.raises(CofError, match="masks for none of the images"):
        segmentation.check(["b.jpg"])
    with pytest.raises(CofError, match=r"could be any of horse/a\.jpg, zebra/a\.jpg"):
        segmentation.check(["horse/a.jpg", "zebra/a.jpg"])


def test_a_mask_of_the_wrong_size_is_named(tmp_path):
    with pytest.raises(ImageError, match=r"\(9, 6\) for an image of \(6, 9\)"):
        segments(panoptic(tmp_path, shape=(9, 6)))


def test_images_without_a_mask_are_counted_and_not_blurred_whole(model, data, tmp_path):
    explanation = untracked_run(model, data, segmenter=panoptic(tmp_path, ["red/0.png"], (24, 24)), no_controls=True)
    assert set(explanation.results.query("role == 'segment'")["image_id"]) == {"red/0.png"}
    assert (explanation.metrics["cof_images"], explanation.metrics["cof_images_without_mask"]) == (8, 7)


def test_a_plugin_file_is_read_again_when_it_changes(tmp_path):
    for label in ("old", "new"):
        code = f"from cof_mlflow import Segment\ndef find(image): return [Segment('{label}', image[..., 0] == 0)]"
        (tmp_path / "mine.py").write_text(code)
        assert segments("python:mine.py:find") == [(label, 54)]
    with pytest.raises(CofError, match=r"no function 'fnd'\. Did you mean 'find'"):
        segments("python:mine.py:fnd")


def test_a_soft_mask_is_refused():
    with pytest.raises(CofError, match="not binary"):
        Segment("sky", np.full((2, 2), 0.3))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"keep": "rock"}, [("rock", 18)]),  # The rest is found before labels are dropped, so it does not grow:
        ({"drop": "person"}, [("rock", 18), ("unrecognised", 18)]),
        ({"merge": {"thing": ["rock", "person"]}, "keep": "thing"}, [("thing", 18), ("thing", 9), ("thing", 9)]),
        ({"merge": {"thing": ["rock", "person"]}, "keep": "rock"}, [("thing", 18)]),
        ({"min_area": 0.2}, [("rock", 18), ("unrecognised", 18)]),
        ({"keep": "rock", "dilate": 1}, [("rock", 36)]),
        ({"keep": "unrecognised", "dilate": 1}, [("unrecognised", 18)]),
    ],
)
def test_label_rules(rules, expected, tmp_path):
    assert segments(panoptic(tmp_path), **rules) == expected


def test_a_label_cannot_be_merged_twice():
    with pytest.raises(CofError, match="'sea' is merged into both"):
        ShortcutTest(labels={"merge": {"water": "sea", "blue": "sea"}})


@pytest.mark.parametrize(
    ("annotation", "pixels"),
    [
        ({"segmentation": [[0, 0, 4, 0, 4, 2, 0, 2], [5, 5, 6, 6]]}, 8),
        ({"segmentation": {"size": [6, 9], "counts": [3, 5, 46]}}, 5),
        ({"segmentation": [], "bbox": [1, 1, 3, 2]}, 6),
    ],
    ids=["polygons", "plain run lengths", "box"],
)
def test_coco_instances(annotation, pixels, tmp_path):
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 6, "width": 9}, {"id": 2, "file_name": "b.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 5} | annotation],
        "categories": [{"id": 5, "name": "mark"}],
    }
    (tmp_path / "a.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    assert segments("masks:a.json") == [("mark", pixels), ("unrecognised", 54 - pixels)]
    assert segments("masks:a.json", image_id="b.jpg") == [("unrecognised", 54)]


def test_cof_segment_writes_what_masks_reads_back(model, data, tmp_path, cof):
    status, out, _ = cof("segment", "--data", data, "--segmenter", "grid:3", "--out", "seen")
    assert (status, out.splitlines()[2].split()) == (0, ["bottom", "8", "8", "11.1%"])
    assert len(COCO("seen/annotations.json").anns) == 72
    assert Image.open("seen/contact_sheet.png").width > 1000
    run = untracked_run(model, data, segmenter="masks:seen/annotations.json", edit="fill:blue", no_controls=True)
    assert flips(run) == planted_flips()


def test_cof_segment_overwrites_its_own_file_but_no_correction(data, tmp_path):
    for cells in (1, 2):
        segment(data, segmenter=f"grid:{cells}", out="seen")
    file = tmp_path / "seen/annotations.json"
    file.write_text(file.read_text().replace("top left", "mark"))
    with pytest.raises(CofError, match="holds changes"):
        segment(data, segmenter="grid", out="seen")
    with pytest.raises(CofError, match="inside the data"):
        segment(data, segmenter="grid", out=data / "seen")


def test_the_same_rules_on_fed_back_masks_give_the_same_segments(data):
    rules = {"dilate": 2, "keep": "centre"}
    first = segment(data, test=ShortcutTest(segmenters="grid", labels=rules), out="one")
    assert first.equals(
        segment(data, test=ShortcutTest(segmenters="masks:one/annotations.json", labels=rules), out="two")
    )


@pytest.mark.parametrize("counts", [[10, 10], "", "::"])
def test_run_lengths_that_fall_short_are_refused(counts, tmp_path):
    annotation = {"image_id": 1, "category_id": 1, "segmentation": {"size": [6, 9], "counts": counts}}
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [annotation],
        "categories": [{"id": 1, "name": "x"}],
    }
    (tmp_path / "a.json").write_text(json.dumps(coco))
    with pytest.raises(ImageError, match="do not add up"):
        segments("masks:a.json")
