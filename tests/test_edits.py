import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cof_mlflow import CofError, Segment, ShortcutTest
from cof_mlflow._util.errors import EditError
from cof_mlflow.engine.editor import Editor


def apply(edit, image, mask=None, image_id="a.png", seed=0):
    test = ShortcutTest(edits=[edit], seed=seed)
    mask = np.ones(image.shape[:2], bool) if mask is None else mask
    return Editor(test).apply(test.edits[0].name, image, Segment("thing", mask), image_id, 0)


def vandal(image, segment):
    segment.mask[:] = True
    image[:] = 7
    return image


EDITS = ["blur", "blur:40", "fill", "fill:mean", "hue", "grey", "noise", "noise:20", "inpaint", vandal]


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: getattr(edit, "__name__", edit))
@given(height=st.integers(1, 40), width=st.integers(2, 40), seed=st.integers(0, 999))
def test_nothing_changes_outside_the_mask(edit, height, width, seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (height, width, 3), np.uint8)
    mask = rng.random((height, width)) < rng.random()
    mask[0, :2] = True, False
    before, mask_before = image.copy(), mask.copy()
    edited = apply(edit, image, mask)
    assert (edited.dtype, edited.shape) == (np.uint8, image.shape)
    assert np.array_equal(edited[~mask_before], before[~mask_before])
    assert np.array_equal(image, before)
    assert np.array_equal(mask, mask_before)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("fill", (0, 0, 0)),
        ("fill:#102030", (16, 32, 48)),
        ("fill:1,2,3", (1, 2, 3)),
        ("fill:mean", (255, 0, 0)),
        ("hue:60", (255, 255, 0)),
        ("hue:-120", (0, 0, 255)),
        ("grey", (76, 76, 76)),
    ],
)
def test_what_red_becomes(edit, expected):
    assert tuple(apply(edit, np.full((2, 2, 3), (255, 0, 0), np.uint8))[0, 0]) == expected


def test_a_large_photo_is_blurred_as_much_as_a_small_one():
    small = np.random.default_rng(0).integers(0, 256, (15, 20, 3), np.uint8).repeat(10, 0).repeat(10, 1)
    large = small.repeat(12, 0).repeat(12, 1)
    shrunk = cv2.resize(apply("blur", large), (200, 150), interpolation=cv2.INTER_AREA)
    assert np.abs(shrunk.astype(int) - apply("blur", small)).mean() < 2
    assert shrunk.std() < 0.7 * small.std()


def test_noise_follows_the_seed_and_the_image():
    image = np.zeros((8, 8, 3), np.uint8)
    assert np.array_equal(apply("noise", image), apply("noise", image))
    assert not np.array_equal(apply("noise", image), apply("noise", image, seed=1))
    assert not np.array_equal(apply("noise", image), apply("noise", image, image_id="b.png"))


@pytest.mark.parametrize("side", [20, 900])
def test_inpainting_removes_a_mark_in_the_corner(side):
    image = np.full((side, side, 3), 100, np.uint8)
    image[: side // 2, : side // 2] = 255
    assert np.abs(apply("inpaint", image, image[..., 0] == 255).astype(int) - 100).max() < 15
    with pytest.raises(EditError, match="whole image"):
        apply("inpaint", image)


def test_texture_fills_from_any_of_the_users_pictures(tmp_path):
    (tmp_path / "grass").mkdir()
    with pytest.raises(CofError, match="holds no pictures"):
        apply("texture:grass", np.zeros((2, 2, 3), np.uint8))
    Image.new("RGB", (7, 3), (0, 200, 0)).save(tmp_path / "grass/a.png")
    Image.new("RGB", (90, 301), (0, 100, 0)).save(tmp_path / "grass/b.PNG")
    image, mask = np.zeros((21, 33, 3), np.uint8), np.tri(21, 33, dtype=bool)
    edited = [apply("texture:grass", image, mask, seed=seed) for seed in range(8)]
    assert {tuple(np.unique(picture[mask][:, 1])) for picture in edited} == {(100,), (200,)}
    assert not any(picture[~mask].any() for picture in edited)
