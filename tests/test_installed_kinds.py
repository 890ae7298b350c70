"""Another package adds a segmenter and an edit through entry points."""

import pytest
from scenes import flips, planted_flips
from untracked import untracked_run

from cof_mlflow import CofError, ShortcutTest, cof_table, load_run

MODULE = """
import numpy as np
from cof_mlflow import Segment

def corner(side: int = 4, label: str = "top left"):
    def segment(image):
        mask = np.zeros(image.shape[:2], bool)
        mask[:side, :side] = True
        return [Segment(label, mask)]
    return segment

def paint(blue: int):
    return lambda image, segment: np.full_like(image, (0, 0, blue))
"""
ENTRY_POINTS = """
[cof_mlflow.segmenters]
corner = their_kinds:corner
broken = their_kinds:missing
[cof_mlflow.edits]
paint = their_kinds:paint
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "site/their_kinds-1.0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: their-kinds\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(ENTRY_POINTS)
    (folder.parent / "their_kinds.py").write_text(MODULE)
    monkeypatch.syspath_prepend(folder.parent)
    return folder


def test_they_run_and_their_run_opens_without_the_package(package, model, data, cof):
    assert cof("explain", "--model", model, "--data", data, "--segmenter", "corner:8", "--edit", "paint:255")[0] == 0
    run = load_run(model)
    assert flips(run) == planted_flips()
    assert run.test.fingerprint == ShortcutTest(segmenters={"corner": {"side": 8}}, edits="paint:255").fingerprint
    assert flips(untracked_run(model, data, test=run.test)) == planted_flips()
    (package / "entry_points.txt").unlink()
    assert cof_table(run.run_id)["count"].item() == 4
    assert "No installed package adds 'paint'" in cof("show", model, "red/1.png", "--out", "flip.png")[2]


def test_the_fingerprint_follows_the_settings_and_the_packages_version(package):
    fingerprints = [ShortcutTest(segmenters=text).fingerprint for text in ("corner", "corner:4", "corner:5")]
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: their-kinds\nVersion: 2.0\n")
    assert fingerprints[0] == fingerprints[1] not in (fingerprints[2], ShortcutTest(segmenters="corner").fingerprint)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segmenters": "cornr"}, "Did you mean 'corner'"),
        ({"segmenters": "corner:big"}, "side: Input should be a valid integer"),
        ({"segmenters": {"corner": {"sid": 3}}}, "Did you mean 'side'"),
        ({"edits": "paint"}, "blue: Field required"),
        ({"segmenters": "broken"}, "their_kinds:missing.*failed to load"),
    ],
)
def test_a_mistake_is_named(options, message, package):
    with pytest.raises(CofError, match=message):
        ShortcutTest(**options)
