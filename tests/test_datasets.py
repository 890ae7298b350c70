import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scenes import write_scenes

from cof_mlflow.datasets import open_dataset

UPRIGHT = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
AS_STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def load(file):
    return open_dataset(file).items[0].load()


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".webp"])
@pytest.mark.parametrize("orientation", AS_STORED)
def test_exif_orientation_is_applied(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(AS_STORED[orientation]).save(tmp_path / f"a{suffix}", exif=exif, lossless=True)
    assert np.array_equal(load(tmp_path / f"a{suffix}"), UPRIGHT)


def test_the_digest_follows_ids_and_contents_but_not_the_place(data, tmp_path):
    original = open_dataset(data).digest
    copy = shutil.copytree(data, tmp_path / "elsewhere")
    assert open_dataset(copy).digest == original
    shutil.copy(copy / "red/1.png", copy / "red/0.png")
    (data / "red/0.png").rename(data / "red/00.png")
    assert len({original, open_dataset(copy).digest, open_dataset(data).digest}) == 3


def test_a_limit_samples_across_classes_by_seed(tmp_path):
    dataset = open_dataset(write_scenes(tmp_path / "many", each=20))
    assert Counter(item.true_class for item in dataset.sample(6, 0).items) == {"blue": 3, "red": 3}
    assert dataset.sample(6, 0).items == dataset.sample(6, 0).items != dataset.sample(6, 1).items


def test_linked_folders_are_followed_but_not_in_a_circle(data, tmp_path):
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/red").symlink_to(data / "red")
    (data / "red/loop").symlink_to(tmp_path / "linked")
    assert [item.image_id for item in open_dataset(tmp_path / "linked").items] == [f"red/{n}.png" for n in range(4)]
