"""The subject: guessed, learned from masks or clicks, and kept with the model. `photos.py` describes the images."""

import io
import json
import re
import subprocess
import sys
import threading
from base64 import b64encode
from pathlib import Path
from queue import Queue

import numpy as np
import pytest
import requests
from photos import MARK, SIDE, register, write_photos
from PIL import Image

from cof_mlflow import CofError, ShortcutTest, explain, gate, history, load_run, review, scan, segment, subject
from cof_mlflow.cues.naming.places import usual_place
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.subject_from_masks import fit_subject
from cof_mlflow.imaging import rle
from cof_mlflow.segmenters.subject.learning import learn_subject, subject_scores

ANIMAL = np.zeros((SIDE, SIDE), bool)
ANIMAL[15:33, 15:33] = True
SHOWN = ["red/000", "blue/001", "red/002"]


def masks_of(run, label="subject"):
    rows = run.segments[run.segments["label"] == label]
    return {name: rle.region(mask).mask for name, mask in zip(rows["image_id"], rows["mask"], strict=True)}


def mean_iou(masks):
    return np.mean([(mask & ANIMAL).sum() / (mask | ANIMAL).sum() for mask in masks.values()])


def save_pngs(picture, suffix=".png", names=SHOWN):
    for name in names:
        (file := Path("masks", name + suffix)).parent.mkdir(parents=True, exist_ok=True)
        picture.save(file)
    return "masks"


def as_palette():
    picture = Image.fromarray(ANIMAL.astype(np.uint8) * 3, "P")
    picture.putpalette([255, 255, 255] + [128, 0, 0] * 3)
    return save_pngs(picture)


def as_coco(annotation, other_category="background"):
    coco = {
        "images": [{"id": number, "file_name": f"{name}.png"} for number, name in enumerate(SHOWN)],
        "categories": [{"id": 1, "name": "subject" if other_category == "sky" else "cow"}],
        "annotations": [{"image_id": number, "category_id": 1} | annotation for number in range(3)],
    }
    coco["categories"].append({"id": 2, "name": other_category})
    coco["annotations"].append({"image_id": 0, "category_id": 2, "bbox": [0, 0, SIDE, 5]})
    Path("masks.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    return "masks.json"


def as_labelme(kind, points, **more):
    for name in SHOWN:
        (file := Path("masks", name + ".json")).parent.mkdir(parents=True, exist_ok=True)
        shapes = [{"label": "cow", "shape_type": kind, "points": points} | more]
        sizes = {"imageHeight": SIDE, "imageWidth": SIDE}
        file.write_text(json.dumps({"shapes": shapes, "imagePath": f"..\\photos\\{name}.png"} | sizes))
        Image.open(f"photos/{name}.png").save(file.with_suffix(".png"))  # LabelMe saves beside the images.
    return "masks"


def as_labelme_mask():
    Image.new("1", (18, 18), 1).save(buffer := io.BytesIO(), "PNG")
    return as_labelme("mask", [[15, 15], [32, 32]], mask=b64encode(buffer.getvalue()).decode())


FORMS = {
    "0 and 255": lambda: save_pngs(Image.fromarray(ANIMAL)),
    "0 and 1, named as ISIC does": lambda: save_pngs(Image.fromarray(ANIMAL.astype(np.uint8)), "_segmentation.png"),
    "16 bits, after the image's suffix": lambda: save_pngs(Image.fromarray(ANIMAL * np.uint16(256)), ".png.png"),
    "opaque RGBA": lambda: save_pngs(Image.fromarray(ANIMAL).convert("RGBA")),
    "black on transparent": lambda: save_pngs(Image.fromarray(ANIMAL[..., None] * np.uint8([0, 0, 0, 200]))),
    "palette": as_palette,
    "COCO polygon": lambda: as_coco({"segmentation": [[15, 15, 33, 15, 33, 33, 15, 33]]}),
    "COCO box beside other labels": lambda: as_coco({"bbox": [15, 15, 18, 18]}, "sky"),
    "LabelMe polygon": lambda: as_labelme("polygon", [[15, 15], [32, 15], [32, 32], [15, 32]]),
    "LabelMe box, drawn backwards": lambda: as_labelme("rectangle", [[32, 32], [15, 15]]),
    "LabelMe mask": as_labelme_mask,
}


@pytest.mark.parametrize("form", FORMS)
def test_what_labelling_tools_write_gives_the_same_masks(form, test):
    dataset = open_dataset(write_photos("photos", 8))
    fitted = fit_subject(ShortcutTest(segmenters=test.segmenters, subject=FORMS[form]()), dataset)
    assert list(fitted.subject.masks.values()) == [rle.encode(ANIMAL)["counts"]] * 3
    assert fitted.expect == {"*": ["subject"]} and fitted.subject.path is None


def test_a_mask_that_is_empty_or_fits_no_image_is_named(test, cof):
    Path("test.yaml").write_text(test.to_yaml())
    arguments = "segment", "--data", write_photos("photos", 8), "--test", "test.yaml", "--out", "out"
    save_pngs(Image.new("L", (SIDE, SIDE)), names=["blue/003"])
    save_pngs(Image.new("L", (9, 9), 1), names=["blue/005"])
    save_pngs(Image.fromarray(ANIMAL), names=[*SHOWN[:2], "red/stray"])
    status, _, err = cof(*arguments, "--subject", "masks")
    assert status == 2 and "has 2 usable" in err
    status, _, warning = cof(*arguments, "--subject", save_pngs(Image.fromarray(ANIMAL)))
    for text in (err, warning):
        assert all(part in text for part in ("stray.png matches no", "003.png is empty", "005.png is left out"))
    assert status == 0
    save_pngs(Image.new("L", (SIDE, SIDE), 255))
    assert "covers its whole picture" in cof(*arguments, "--subject", "masks")[2]


def test_the_guess_leaves_out_a_mark_and_passes_only_once_it_is_confirmed(name, test, cof):
    run = scan(register(name, 0), write_photos("photos", 100, 40), test=test, probe="none")
    masks = masks_of(run)
    assert len(masks) == 100 and mean_iou(masks) > 0.7 and not any(mask[MARK].any() for mask in masks.values())
    assert all((mask ^ masks[key]).all() for key, mask in masks_of(run, "surroundings").items())
    for label in set(run.segments["label"]) - {"subject", "surroundings"}:
        assert not any((mask & masks[key]).any() for key, mask in masks_of(run, label).items())
    assert "It is a guess" in run._repr_html_()
    assert "subject_guessed" in [check.code for check in gate(run, no_shortcuts=True).checks]
    assert cof("review", f"models:/{name}/1", "--expect", "subject")[0] == 0
    assert gate(f"models:/{name}/1", no_shortcuts=True)
    later = scan(register(name, 0), "photos", probe="none")
    assert later.test.subject.identity() == run.test.subject.identity() and gate(later, no_shortcuts=True)


def test_given_masks_are_used_as_they_are_teach_the_rest_and_serve_later_versions(name, test, client):
    photos, options = write_photos("photos", 30), {"test": test, "no_controls": True, "no_samples": True}
    first = scan(register(name, 0), photos, subject=save_pngs(Image.fromarray(ANIMAL)), **options)
    masks = masks_of(first)
    assert all(np.array_equal(masks[f"{one}.png"], ANIMAL) for one in SHOWN) and mean_iou(masks) > 0.8
    Path("masks").rename("gone")
    second = scan(register(name, 0), photos, **options)
    assert second.test.fingerprint == first.test.fingerprint and "kept with the model" in second._repr_html_()
    client.delete_run(first.run_id)
    assert scan(f"models:/{name}/2", photos, **options).test.subject.source == "guess"


def test_the_guess_covers_a_class_without_masks_only_as_far_as_it_agrees_with_the_masks():
    rng, (cow, sheep, grass) = np.random.default_rng(0), np.eye(3, 16)
    mask = np.pad(np.ones((4, 4), bool), 2)

    def features(*animals):
        patches = np.stack([np.where(mask.reshape(-1, 1), animal, grass) for animal in animals])[:, None]
        return (patches + rng.normal(0, 0.05, (len(animals), 2, 64, 16))).astype(np.float32)

    def scores(detector, animal):
        return subject_scores(features(animal), detector)[0][mask.ravel()].mean()

    good_guess, cows = learn_subject(features(cow, sheep), [mask] * 2), features(cow, cow, cow)
    alone, helped, misled = (learn_subject(cows, [mask] * 3, guess) for guess in (None, good_guess, -good_guess))
    assert scores(helped, sheep) > 0.8 > scores(alone, sheep) and scores(helped, grass) < 0.2
    assert misled == pytest.approx(alone)


def test_with_a_mask_for_every_image_no_backbone_is_needed(name):
    names = [f"{file.parent.name}/{file.stem}" for file in Path(write_photos("photos", 6)).glob("*/*")]
    masks = save_pngs(Image.fromarray(ANIMAL), names=names)
    run = explain(register(name, 0), "photos", segmenter="grid:2", subject=masks, no_controls=True)
    assert run.test.subject.detector is None and mean_iou(masks_of(run)) == 1


def test_with_subject_all_there_are_only_marks(test):
    table = segment(write_photos("photos"), test=test, subject="all", out="out").set_index("label")
    assert table.loc[["subject", "concept-1"], "images"].tolist() == [60, 20] and "surroundings" not in table.index
    assert table.loc["subject", "mean_area"] > 0.8


def test_a_finding_under_a_wrong_subject_gives_way_to_a_scan_with_the_right_one(name, test):
    model, photos, options = register(name, 0), write_photos("photos", 80, 0), {"test": test, "probe": "none"}
    sky = Image.fromarray(np.arange(SIDE)[:, None].repeat(SIDE, 1) < 12)
    assert "surroundings" in set(scan(model, photos, subject=save_pngs(sky), **options).findings["label"])
    scan(model, photos, subject=save_pngs(Image.fromarray(ANIMAL)), **options)
    assert "surroundings" not in history(name)["standing"].sum()


@pytest.fixture
def open_page(monkeypatch):
    """Starts `subject` in a thread, and gives the page's address and the thread."""
    addresses = Queue()
    monkeypatch.setattr("webbrowser.open", addresses.put)
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.delenv("SSH_CONNECTION", raising=False)

    def start(*arguments, **options):
        (thread := threading.Thread(target=subject, args=arguments, kwargs=options, daemon=True)).start()
        return addresses.get(timeout=120), thread

    return start


def test_clicks_on_the_page_change_every_mask_and_the_next_scan_has_those_masks(name, test, page, open_page):
    model, options = register(name, 0), {"test": test, "no_controls": True}
    scan(model, write_photos("photos", 30, 0), **options)
    address, thread = open_page(model, out="subject.json")
    page.goto(address)

    def masks(clicks):
        page.get_by_text(re.compile(f"^{clicks} click")).wait_for()
        return [mask.get_attribute("src") for mask in page.locator(".mask").all()]

    before, pictures = masks(0), page.locator("figure")
    side = pictures.first.bounding_box()["width"]
    for number in range(3):
        pictures.nth(number).click(position={"x": 0.2 * side, "y": 0.92 * side})
    assert len(before) == 8 and all(old != new for old, new in zip(before, masks(3), strict=True))
    for _ in range(3):
        page.get_by_role("button", name="Undo").click()
    assert masks(0) == before
    first = page.get_by_alt_text("Picture").first.get_attribute("src")
    page.get_by_role("button", name="Other pictures").click()
    page.locator(f"img[src='{first}']").wait_for(state="detached")
    for number in range(4):
        pictures.nth(number).click(position={"x": 0.2 * side, "y": 0.92 * side})
    page.get_by_role("button", name="Save").click()
    page.get_by_role("heading", name="Saved").wait_for()
    thread.join(60)
    later = scan(register(name, 0), "photos", **options)
    assert not thread.is_alive() and page.problems == []
    assert np.mean([mask[44, 9] for mask in masks_of(later).values()]) > 0.9
    assert later.test.subject == ShortcutTest(subject="subject.json").subject


def test_the_page_needs_its_token_serves_only_its_pictures_and_agreeing_is_a_review(name, test, open_page):
    model = register(name, 0)
    scan(model, write_photos("photos", 20, 0), test=test, no_controls=True)
    address, thread = open_page(model)
    root, token = address.rstrip("/").rsplit("/", 1)
    assert root.startswith("http://127.0.0.1:") and requests.get(f"{address}picture/0").content[:2] == b"\xff\xd8"
    for path in ("/", "/picture/0", f"/{token[::-1]}/", f"/{token}/picture/20", f"/{token}/photos/red/000.png"):
        assert requests.get(root + path).status_code == 404
    assert requests.post(f"{root}/wrong/save", json={"clicks": []}).status_code == 404
    outside = {"image": 20, "x": 0.5, "y": 0.5, "is_subject": True}
    assert requests.post(f"{address}save", json={"clicks": [outside]}).status_code == 400
    assert requests.post(f"{address}save", json={"clicks": []}).ok
    thread.join(60)
    assert load_run(model).test.expect == {"*": ["subject"]}
    with pytest.raises(requests.ConnectionError):
        requests.get(address)
    with pytest.raises(CofError, match="fixed"):
        review(model, rename={"subject": "animal"})


def test_over_ssh_it_says_how_to_forward_the_port(name, test, store, monkeypatch):
    scan(register(name, 0), write_photos("photos", 12, 0), test=test, no_controls=True)
    monkeypatch.setenv("SSH_CONNECTION", "any")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    command = [sys.executable, "-m", "cof_mlflow", "subject", f"models:/{name}/1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        address = next(found for line in process.stderr if (found := re.search(r"http://127.0.0.1:(\d+)/\S+", line)))
        advice = next(process.stderr)
        requests.post(f"{address[0]}save", json={"clicks": []})
        assert process.wait(60) == 0 and f"ssh -N -L {address[1]}:127.0.0.1:{address[1]}" in advice


@pytest.mark.parametrize(
    ("windows", "place"),
    [
        ([np.s_[:8, -8:]], "the top right corner"),
        ([np.s_[:5]], "the top edge"),
        ([np.s_[:8, :8], np.s_[-8:, -8:]], "a corner"),
        ([np.s_[18:30, 18:30]], "the middle"),
        ([np.s_[:3], np.s_[-3:], np.s_[:, :3], np.s_[:, -3:]], "the border"),
        ([np.s_[:]], None),
    ],
)
def test_a_regions_usual_place(windows, place):
    masks = np.zeros((len(windows), SIDE, SIDE), bool)
    for mask, window in zip(masks, windows, strict=True):
        mask[window] = True
    assert usual_place(masks) == place


def test_a_version_with_the_same_weights_passes_after_a_review_that_accepted_every_open_cue(name, test):
    first = scan(register(name, 1), write_photos("photos"), test=test)
    assert len(first.findings) and gate(review(first, expect=["subject", *first.findings["label"]]), no_shortcuts=True)
    assert gate(scan(register(name, 1), "photos"), no_shortcuts=True)
