"""Each look is measured, moved to another picture's value, and found in a model that reads it."""

import cv2
import numpy as np
import pytest
from rule_models import judged, scenes, segmenter
from sklearn.datasets import load_sample_image

from cof_mlflow import CofError, ShortcutTest
from cof_mlflow.cues.looks import LOOKS, measure_looks
from cof_mlflow.tables.consequences import consequences


def crops(count, side=32):
    photo, rng = load_sample_image("china.jpg")[150:, 50:300], np.random.default_rng(0)
    corners = rng.integers(0, np.subtract(photo.shape[:2], side), (count, 2))
    return np.stack([photo[top : top + side, left : left + side] for top, left in corners])


@pytest.mark.parametrize("label", LOOKS)
@pytest.mark.parametrize("scale", [0.5, 2])
def test_a_picture_is_moved_to_the_value_of_its_changed_copy(label, scale):
    look, photo = LOOKS[label], cv2.resize(load_sample_image("china.jpg"), None, fx=scale, fy=scale)
    untouched = photo.copy()
    for strength in filter(None, look.strengths):
        own, target = (measure_looks(one, [label])[label] for one in (photo, look.change(photo, strength / 2)))
        assert np.sign(target - own) == np.sign(strength)
        reached = measure_looks(look.moved(photo, target), [label])[label]
        assert abs(reached - target) < 0.2 * abs(own - target)
    assert look.moved(photo, own) is photo and (photo == untouched).all()


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (17, 5)])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_flat_and_tiny_pictures_have_finite_looks(shape, level):
    image = np.full((*shape, 3), level, np.uint8)
    for label, value in measure_looks(image, LOOKS).items():
        assert np.isfinite(value)
        assert all(LOOKS[label].moved(image, value + step).shape == image.shape for step in (-1, 1))


@pytest.mark.parametrize("channels", [1, 3])
def test_noise_is_as_coloured_as_the_donors(channels):
    look, flat = LOOKS["look-noise"], np.full((320, 320, 3), 120, np.uint8)
    donor = (flat + np.random.default_rng(0).normal(0, 12, (320, 320, channels))).astype(np.uint8)
    moved = look.moved(flat, look.measure(donor), lambda: donor)
    own, wanted = (np.corrcoef(picture.reshape(-1, 3).T) for picture in (moved, donor))
    assert np.abs(own - wanted).max() < 0.3  # The channels of grey grain move together, and those of coloured do not.


def test_a_model_that_reads_the_exposure_gets_that_look_first():
    images = crops(80)
    images = (images / images.mean(axis=(1, 2, 3), keepdims=True) * 100).clip(0, 255).astype(np.uint8)
    images[::2] //= 2

    def model(batch):
        return (batch.mean(axis=(1, 2, 3)) > 75).astype(int)

    run = judged(model, images, segmenters=segmenter("sky"), looks="all", expect=[])
    assert run.results.verdicts.named("relied on")[0] == "look-brightness" and run.gate.outcome == "failed"
    assert run.verdicts["look-warmth"] == "no evidence"
    first = consequences(run.results.tables, run.results.verdicts).iloc[0]
    assert (first["images"], first["images_in_class"]) == (40, 40)


def test_looks_alone_do_not_clear_a_model():
    images = crops(80)
    images[::2, 16, 16] = 255
    images[1::2, 16, 16] = 0
    run = judged(
        lambda batch: (batch[:, 16, 16, 0] > 9).astype(int), images, ("animal",), looks="saturation", expect="dog"
    )
    assert run.verdicts["look-saturation"] == "no evidence" and not run.gate


def test_the_test_file_names_looks_in_any_order_and_only_they_change_the_fingerprint():
    assert ShortcutTest(looks=["noise", "look-warmth"]).looks == ["look-warmth", "look-noise"]
    assert ShortcutTest(looks="all").looks == ShortcutTest(looks=True).looks == list(LOOKS)
    fingerprints = [ShortcutTest(segmenters="grid", looks=looks).fingerprint for looks in (None, [], False, "noise")]
    assert len(set(fingerprints[:3])) == 1 and fingerprints[0] != fingerprints[3]
    with pytest.raises(CofError, match="Did you mean 'vignette'"):
        ShortcutTest(looks="vignete")


@pytest.mark.parametrize("seed", range(32, 36))
def test_a_look_that_turns_a_fifth_of_one_class_is_not_settled_by_a_lucky_first_sample(seed):
    species = np.arange(200) % 2
    images = scenes(species, seed=seed)
    images[:, 16, 16] = 0
    images[species == 1, 16, 16, 0], images[::10, 16, 16, 2] = 200, 200
    images[species == 1] = np.minimum(images[species == 1] * 1.4, 255)

    def model(batch):  # The middle pixel tells the species, and which images the light can turn.
        is_bright = batch[:, 10:22, 10:22, 2].mean(axis=(1, 2)) > 105
        return ((batch[:, 16, 16, 0] > 100) | (is_bright & (batch[:, 16, 16, 2] > 100))).astype(int)

    run = judged(model, images, ("animal",), looks="brightness", seed=seed)
    assert run.verdicts["look-brightness"] == "shortcut"


def test_coloured_noise_is_still_seen_as_coloured_after_jpeg():
    look, flat = LOOKS["look-noise"], np.full((224, 224, 3), 120, np.uint8)
    noisy = (flat + np.random.default_rng(0).normal(0, 12, flat.shape)).astype(np.uint8)
    donor = cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 95])[1], 1)
    moved = look.moved(flat, look.measure(donor), lambda: donor)
    assert np.corrcoef(moved.reshape(-1, 3).T)[0, 2] < 0.46  # The channels of grey grain move together, with 1.


@pytest.mark.parametrize(("turned", "outcome"), [(0, "passed"), (13, "inconclusive")])
def test_grain_that_cannot_be_removed_does_not_halve_the_sway_of_the_grain_that_is_given(turned, outcome):
    """Grain turns 13 of the 100 clean images, so its sway could be over the tolerance."""
    species = np.arange(200) % 2
    images = np.full((200, 32, 32, 3), 120.0)
    images += np.random.default_rng(0).normal(0, 1, (200, 32, 32, 1)) * (1 + 11 * species[:, None, None, None])
    images[:, 10:22, 10:22, 0] = 40 + 160 * species[:, None, None]
    images[: 2 * turned : 2, 10:22, 10:22, 2] = 230

    def model(batch):
        middle, is_grainy = batch[:, 12:20, 12:20].mean(axis=(1, 2)), batch[:, 12:20, 12:20, 1].std(axis=(1, 2)) > 6
        return ((middle[:, 0] > 150) | is_grainy & (middle[:, 2] > 180)).astype(int)

    run = judged(model, images.round().astype(np.uint8), ("animal",), looks="noise")
    row = run.results.verdicts.labels.set_index("label").loc["look-noise"]
    assert run.gate.outcome == outcome and row["effect"] == pytest.approx(turned / 100)


@pytest.mark.parametrize(("turned", "outcome"), [(0, "passed"), (13, "inconclusive")])
def test_nor_does_blur_that_cannot_be_undone(turned, outcome):
    species = np.arange(200) % 2
    images = 120 + np.random.default_rng(0).normal(0, 15, (200, 32, 32, 1)).repeat(3, axis=3)
    images[1::2] = [cv2.GaussianBlur(image, (0, 0), 2) for image in images[1::2]]
    images[..., 0] += 100 * species[:, None, None] - 50
    images[: 2 * turned : 2, ..., 2] += 70

    def model(batch):
        middle = batch[:, 12:20, 12:20].astype(int)
        colour, detail = middle.mean(axis=(1, 2)), np.abs(np.diff(middle[..., 1])).mean(axis=(1, 2))
        return ((colour[:, 0] > 120) | (detail < 8) & (colour[:, 2] > 155)).astype(int)

    run = judged(model, images.round().clip(0, 255).astype(np.uint8), ("animal",), looks="sharpness")
    assert run.gate.outcome == outcome
