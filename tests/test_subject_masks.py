"""The subject's masks as users really save them, and which subject a model keeps."""

import io
import json
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
import requests
from photos import SIDE, register, write_photos
from PIL import Image, ImageFilter
from test_subject import ANIMAL, SHOWN, open_page, save_pngs  # noqa: F401

from cof_mlflow import CofError, ShortcutTest, review, scan, subject
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import with_subject
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.subject_from_masks import fit_subject
from cof_mlflow.imaging import rle
from cof_mlflow.report.subject_editor import PageClick
from cof_mlflow.segmenters.subject.masking import GivenMasks
from cof_mlflow.tracking.kept_subject import kept_subject

ONES, WHITE = ANIMAL.astype(np.uint8), ANIMAL * np.uint8(255)
SQUARE, HOLE = [[15, 15], [32, 15], [32, 32], [15, 32]], [[20, 20], [27, 20], [27, 27], [20, 27]]
BOX, OTHERS = {"bbox": [15, 15, 18, 18]}, ["blue/003", "red/004", "blue/005"]
CLICKS = [PageClick(image=number, x=0.2, y=0.92, is_subject=True) for number in range(4)]
QUICK = {"no_controls": True, "no_samples": True, "probe": "none"}


@pytest.fixture
def said(monkeypatch):
    """What is logged, by level."""
    lines = {"info": [], "warning": []}
    for level, own in lines.items():
        monkeypatch.setattr(logger, level, own.append)
    return lines


@pytest.fixture
def fit(test):
    dataset = open_dataset(write_photos("photos", 8))
    return lambda path="masks": fit_subject(ShortcutTest(segmenters=test.segmenters, subject=path), dataset).subject


@pytest.fixture
def save(monkeypatch):
    """Runs `subject` for a user who saves these clicks."""

    def run(model, clicks, **options):
        monkeypatch.setattr("cof_mlflow.api.subject.ask_for_clicks", lambda *_: clicks)
        subject(model, **options)

    return run


def decoded(fitted):
    return [rle.region({"size": [SIDE, SIDE], "counts": counts}).mask for counts in fitted.masks.values()]


def pngs(pixels, suffix=".png", names=SHOWN, classes=None):
    save_pngs(pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels), suffix, names)
    if classes:
        Path("masks/classes.txt").write_text("\n".join(classes))


def palette(indices, colours, **info):
    picture = Image.fromarray(indices)
    picture.putpalette(colours)
    picture.info |= info
    return picture


def as_voc(border=255):
    indices = np.zeros((SIDE, SIDE), np.uint8)
    indices[13:35, 13:35], indices[ANIMAL] = border, 1
    return indices


def once_jpeg(pixels, quality):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def with_transparent_strip():
    pixels = np.array(Image.fromarray(WHITE).convert("RGBA"))
    pixels[:2, :, 3] = 0
    return pixels


def beside_their_images():
    shutil.copytree("photos", "masks")
    pngs(WHITE, "_mask.png")


def shape(points, kind="polygon", label="cow"):
    return {"label": label, "shape_type": kind, "points": points}


def labelme(*shapes, names=SHOWN):
    for name in names:
        (file := Path("masks", name + ".json")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"shapes": shapes, "imageHeight": SIDE, "imageWidth": SIDE}))


def coco(annotation, names=SHOWN, file="a.json", category="cow"):
    document = {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in names],
        "categories": [{"id": 1, "name": category}],
        "annotations": [{"image_id": name, "category_id": 1} | annotation for name in names],
    }
    Path("masks").mkdir(exist_ok=True)
    Path("masks", file).write_text(json.dumps(document))


VOC_COLOURS = [0, 0, 0, 128, 0, 0] + [224, 224, 192] * 254
SAME_AS_CLEAN = {
    "quantised, with white first": lambda: pngs(Image.fromarray(WHITE).convert("RGB").quantize(2)),
    "a palette with white first": lambda: pngs(palette(1 - ONES, [255, 255, 255, 0, 0, 0])),
    "a palette that is all black": lambda: pngs(palette(ONES, [0] * 6)),
    "a transparent palette entry": lambda: pngs(palette(1 - ONES, [0, 0, 0, 255, 255, 255], transparency=1)),
    "a transparent strip": lambda: pngs(with_transparent_strip()),
    "a photo that is cut out": lambda: pngs(np.dstack([np.asarray(Image.open("photos/red/000.png")), WHITE])),
    "VOC's palette": lambda: pngs(palette(as_voc(), VOC_COLOURS)),
    "VOC's colours": lambda: pngs(palette(as_voc(), VOC_COLOURS).convert("RGB")),
    "VOC's indices": lambda: pngs(as_voc()),
    "once a good JPEG": lambda: pngs(once_jpeg(WHITE, 95)),
    "once a poor JPEG": lambda: pngs(once_jpeg(WHITE, 50).convert("RGB")),
    "greys for classes": lambda: pngs(ONES * np.repeat(np.uint8([10, 128, 255]), [20, 6, 22])),
    "thin instances": lambda: pngs(ONES * np.arange(SIDE, dtype=np.uint8)),
    "0 and 255 beside one class": lambda: pngs(WHITE, classes=["cow"]),
    "0 and 1 beside one class": lambda: pngs(ONES, classes=["cow"]),
    "0 and 255 beside three classes": lambda: pngs(WHITE, classes=["cow", "horse", "sheep"]),
    "a suffix and a legend": lambda: pngs(ONES, "_mask.png", classes=["background", "cow"]),
    "beside their images": beside_their_images,
    "two COCO files": lambda: (coco(BOX, SHOWN[:1]), coco(BOX, SHOWN[1:], "b.json")),
    "a COCO category called shapes": lambda: coco(BOX, category="shapes"),
    "a capital S": lambda: labelme(shape(SQUARE, label="Subject"), shape([[0, 0], [47, 9]], "rectangle", "sky")),
    "a key point too": lambda: labelme(shape(SQUARE), shape([[20, 20]], "point", "eye")),
    "a backdrop drawn last": lambda: labelme(shape(SQUARE), shape([[0, 0], [47, 47]], "rectangle", "_background_")),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_masks_as_users_save_them_are_read_as_clean_ones(form, fit, said):
    SAME_AS_CLEAN[form]()
    assert list(fit().masks.values()) == [rle.encode(ANIMAL)["counts"]] * 3
    assert said["warning"] == [] and "covers 14% of a picture" in said["info"][0]


def test_a_class_without_a_mask_is_named(fit, said):
    pngs(ANIMAL, names=["red/000", "red/002", "red/004"])
    fit()
    assert any("No mask shows the subject of" in line and "blue" in line for line in said["warning"])


def test_a_soft_outline_lies_where_it_is_half_white(fit):
    pngs(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1)))
    assert all((mask ^ ANIMAL).sum() <= 4 for mask in decoded(fit()))


@pytest.mark.parametrize("order", [1, -1])
def test_background_inside_a_labelme_shape_is_a_hole(order, fit):
    labelme(*[shape(SQUARE), shape(HOLE, label="_background_")][::order])
    ring = ANIMAL.copy()
    ring[20:28, 20:28] = False
    assert np.array_equal(decoded(fit()), [ring] * 3)


ODD = ["blue/003"]
LEFT_OUT = {
    "covers the whole picture": (pngs, WHITE, WHITE | 255),
    "seems to be inverted": (pngs, WHITE, ~WHITE),
    "much of 255": (pngs, WHITE, np.where(np.arange(SIDE) < 4, 1, WHITE).astype(np.uint8)),
    "shades of a photo": (pngs, WHITE, np.random.default_rng(0).normal(120, 20, (SIDE, SIDE)).astype(np.uint8)),
    "shares of the picture": (coco, BOX, {"bbox": [0.3, 0.3, 0.4, 0.4]}),
    "must be pixels": (coco, BOX, {"segmentation": [[0.3, 0.3, 0.7, 0.3, 0.7, 0.7]]}),
    "a coordinate is missing": (coco, BOX, {"bbox": [15, None, 18, 18]}),
    "missing or": (labelme, shape(SQUARE), shape([*SQUARE, [None, 3]])),
    "or infinite": (labelme, shape(SQUARE), shape([*SQUARE, [float("inf"), 3]])),
    "a circle needs more than one point": (labelme, shape(SQUARE), shape([[24, 24]], "circle")),
    "only as a linestrip": (labelme, shape(SQUARE), shape(SQUARE, "linestrip")),
    "is empty but for sky": (labelme, shape(SQUARE, label="subject"), shape(SQUARE, label="sky")),
}


@pytest.mark.parametrize("cause", LEFT_OUT)
def test_a_mask_that_would_be_wrong_is_left_out_and_named_with_the_cause(cause, fit, said):
    write, good, bad = LEFT_OUT[cause]
    write(good)
    write(bad, names=ODD, **{"file": "b.json"} if write is coco else {})
    assert np.array_equal(decoded(fit()), [ANIMAL] * 3)
    (warning,) = said["warning"]
    assert "blue/003.png" in warning and cause in warning


def test_black_on_white_is_refused(fit):
    pngs(~WHITE)
    with pytest.raises(CofError, match="seem to be inverted"):
        fit()


def test_files_that_cannot_be_used_are_named(fit):
    coco(BOX)
    coco(BOX, file="b.json")
    with pytest.raises(CofError, match=r"several COCO files: .*a\.json, .*b\.json"):
        fit()
    Path("masks/b.json").write_text('[{"shapes": []}]')
    with pytest.raises(CofError, match=r"b\.json holds a list"):
        fit()


@pytest.mark.parametrize("rest", [': {"source": "all",}}', ': {"source": "clicks"}}', ": {}}", 's": 1}', ": 3}"])
def test_a_damaged_subject_file_is_named(rest):
    Path("mine.json").write_text('{"cof_subject' + '"' * (rest[0] == ":") + rest)
    with pytest.raises(CofError, match=r"mine\.json"):
        ShortcutTest(subject="mine.json")


@pytest.fixture
def many(fit, monkeypatch):
    """A subject whose masks are too many to store, and so stay in their files."""
    monkeypatch.setattr("cof_mlflow.engine.subject_from_masks._MOST_KEPT", 3)
    pngs(WHITE)
    pngs(np.roll(WHITE, 5), names=OTHERS)
    return fit()


def test_a_mask_that_stays_in_its_file_serves_only_the_image_that_it_was_drawn_for(many):
    find, image = GivenMasks(many), np.asarray(Image.open("photos/red/000.png"))
    assert many.path and np.array_equal(find(image, "red/000.png"), ANIMAL)
    assert find(image[::-1], "red/000.png") is None and find(image[:30], "red/000.png") is None
    assert find(image, "red/004.png") is None


@pytest.mark.parametrize("change", [lambda: Path("masks").rename("moved"), lambda: pngs(np.roll(WHITE, 9))])
def test_what_was_learned_outlives_the_masks_files(change, many, fit, said):
    Path("subject.json").write_text(many.as_file())
    assert fit("subject.json") == many and said["warning"] == []
    identity = many.identity()
    change()
    later = fit("subject.json")
    assert (later.detector, later.path) == (many.detector, None) and "moved or changed" in said["warning"][0]
    assert many.identity() == identity != later.identity()


def test_confirming_an_old_guess_keeps_the_clicks(name, test, save, said):
    scan(model := register(name, 0), write_photos("photos", 12, 0), test=test, **QUICK)
    save(model, CLICKS)
    review(model, expect="subject")
    assert kept_subject(name).subject.source == "clicks" and "for this run only" in said["warning"][-1]
    assert scan(register(name, 0), "photos", **QUICK).test.subject.source == "clicks"
    assert any(line.startswith("The subject is the one that is kept") for line in said["info"])


def test_a_tests_subject_is_kept_unless_it_is_a_guess_or_the_model_has_one(name, test, said):
    model, photos = register(name, 0), write_photos("photos", 12, 0)
    guessed = scan(None, photos, test=test, no_samples=True).test
    scan(model, photos, test=guessed, **QUICK)
    assert kept_subject(name) is None
    pngs(WHITE)
    scan(model, photos, test=with_subject(test, "masks"), **QUICK)
    assert kept_subject(name).subject.source == "masks"
    assert scan(model, photos, test=with_subject(test, "all"), **QUICK).test.subject.source == "all"
    assert kept_subject(name).subject.source == "masks" and "keeps another" in said["warning"][-1]


def test_subject_all_is_no_fault_and_the_page_says_that_saving_replaces_it(name, test, save, said):
    first, photos = register(name, 0), write_photos("photos", 12, 0)
    scan(first, photos, test=test, **QUICK)
    scan(register(name, 0), photos, test=test, subject="all", **QUICK)
    assert not any("over 90%" in line for line in said["warning"])
    save(first, [])
    assert any("--subject all" in line and "saving replaces it" in line for line in said["info"])
    assert kept_subject(name).subject.source == "confirmed guess"


def test_clicks_survive_a_failure_of_the_disk_or_of_the_registry(name, test, save, monkeypatch):
    def fail(*_):
        raise PermissionError

    scan(model := register(name, 0), write_photos("photos", 12, 0), test=test, **QUICK)
    Path("file").touch()
    with pytest.raises(CofError, match=r"Cannot write .* Choose another --out"):
        save(model, CLICKS, out="file/subject.json")
    assert kept_subject(name) is None
    with monkeypatch.context() as patch, pytest.raises(CofError, match="Cannot write"):
        patch.setattr("cof_mlflow.api.subject.atomically", fail)
        save(model, CLICKS, out="subject.json")
    assert kept_subject(name).subject.source == "clicks"
    monkeypatch.setattr("cof_mlflow.api.subject.log_subject", fail)
    with pytest.raises(PermissionError):
        save(model, CLICKS, out="subject.json")
    assert ShortcutTest(subject="subject.json").subject.source == "clicks"


def test_the_page_shows_given_masks_as_they_are_and_keeps_clicks_over_a_reload(name, test, page, open_page):  # noqa: F811
    pngs(np.pad(WHITE[:, :24], [(0, 0), (0, 24)]) | 255 * np.eye(SIDE, dtype=np.uint8)[::-1])
    scan(model := register(name, 0), write_photos("photos", 8, 0), test=test, subject="masks", **QUICK)
    address, thread = open_page(model)
    layers = requests.post(f"{address}masks", json={"clicks": [], "images": list(range(8))}).json()
    layers = [np.asarray(Image.open(io.BytesIO(b64decode(layer.split(",")[1])))) for layer in layers]
    given = [layer for layer in layers if layer[..., 2].any()]  # Their outline is blue.
    assert len(given) == 3 and all(layer[4, -5, 3] == 0 for layer in given)
    page.goto(address)
    page.get_by_text("a mask that you gave").wait_for()
    page.get_by_text("0 clicks").wait_for()
    page.locator("figure").first.click()
    page.get_by_text("1 click").wait_for()
    page.reload()
    page.get_by_text("1 click").wait_for()
    page.get_by_role("button", name="Save").click()
    thread.join(60)
    kept = kept_subject(name).subject
    assert (kept.source, len(kept.masks), page.problems) == ("clicks", 3, [])


def test_a_scan_without_a_model_says_and_shows_that_its_subject_is_a_guess(test, client):
    run = scan(None, write_photos("photos", 12, 0), test=test)
    report = Path(client.download_artifacts(run.run_id, "report.html", ".")).read_text()
    assert "It is a guess" in run._repr_html_() and "The subject, as the scan guessed it" in report
