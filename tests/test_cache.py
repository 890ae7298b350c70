import shutil
from concurrent.futures import ThreadPoolExecutor

import diskcache
import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from scenes import log_sklearn, scene
from untracked import untracked_run

from cof_mlflow import Segment, explain, segment
from cof_mlflow._util.disk_cache import bytes_on_disk, count_entries, read_entry, write_entry
from cof_mlflow.core.segment import Context
from cof_mlflow.engine.cache import cached_segmenter

PLUGIN = """
from cof_mlflow import Segment

def log(what):
    with open("calls.txt", "a") as file:
        print(what, file=file)

def corner(image):
    log("segment")
    return [Segment("corner", image[..., 1] == 0)]

def by_file(image):
    return [Segment(open("label.txt").read(), image[..., 1] == 0)]

def speckle(image, segment, context):
    log("edit")
    return context.rng.integers(0, 256, image.shape)
"""


CACHED = {"kind": "python", "file": "mine.py", "function": "corner", "cache": True}


@pytest.fixture
def calls(tmp_path):
    """Returns the plug-ins' calls since it was last asked."""
    (tmp_path / "mine.py").write_text(PLUGIN)

    def since():
        (tmp_path / "calls.txt").touch()
        made = (tmp_path / "calls.txt").read_text().split()
        (tmp_path / "calls.txt").unlink()
        return made

    return since


def test_a_second_version_segments_and_edits_nothing(model, name, data, calls):
    edit = {"kind": "python", "file": "mine.py", "function": "speckle", "cache": True}
    options = {"segmenter": CACHED, "edit": edit}
    first = untracked_run(model, data, **options)
    assert calls().count("segment") == 8
    log_sklearn(name)
    assert_frame_equal(explain(f"models:/{name}/2", data, **options).results, first.results)
    assert calls() == []
    untracked_run(model, data, **options, seed=1)
    assert set(calls()) == {"edit"}


def test_the_key_follows_the_pixels_and_the_code(data, tmp_path, calls):
    def segmented(folder=data):
        segment(folder, segmenter=CACHED, out="out")
        return len(calls())

    assert segmented() == 8
    assert segmented(shutil.copytree(data, tmp_path / "moved")) == 0
    Image.fromarray(scene("red", 99)).save(data / "red/0.png")
    assert segmented() == 1
    (tmp_path / "mine.py").write_text(PLUGIN + "# changed")
    assert segmented() == 8
    (tmp_path / "neighbour.py").write_text("")
    (tmp_path / "mine.py").write_text(PLUGIN + "import neighbour")
    assert (segmented(), segmented()) == (8, 0)
    (tmp_path / "neighbour.py").write_text("# changed")
    assert segmented() == 8


def test_a_plug_in_that_reads_a_changed_file_gives_new_segments_by_default(model, data, tmp_path, calls):
    for label in ("old", "new"):
        (tmp_path / "label.txt").write_text(label)
        run = untracked_run(model, data, segmenter="python:mine.py:by_file")
        assert set(run.results.query("role == 'segment'")["label"]) == {label}


def test_a_damaged_entry_is_made_again(data, tmp_path, calls):
    first = segment(data, segmenter=CACHED, out="out")
    with diskcache.Cache(tmp_path / "cache/entries") as entries:
        for length, key in enumerate(list(entries)):
            entries[key] = entries[key][: length * 5] if length else ["This is stored as a pickle."]
    assert_frame_equal(segment(data, segmenter=CACHED, out="out"), first)
    assert len(calls()) == 16


def test_concurrent_writers_leave_one_whole_entry(tmp_path):
    mask = np.random.default_rng(0).random((300, 300)) < 0.5

    def speckled(image, *, context):
        return [Segment("speckle", mask)]

    speckled.cache_key = "key"
    image = np.zeros((300, 300, 3), np.uint8)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: cached_segmenter(speckled)(image, context=Context("a", None)), range(64)))
    assert all(np.array_equal(segments[0].mask, mask) for segments in found)
    assert count_entries() == {"segments": 1}


def test_what_was_used_longest_ago_makes_room(monkeypatch):
    monkeypatch.setenv("COF_CACHE_GB", "0.002")
    for number in range(100):
        write_entry("features", str(number), bytes(50_000))
        assert read_entry("features", "0")
    assert bytes_on_disk() < 2_100_000
    assert read_entry("features", "99") and read_entry("features", "1") is None


def test_the_command_shows_the_cache_and_clears_nothing_else(data, tmp_path, calls, cof, monkeypatch):
    segment(data, segmenter=CACHED, out="out")
    (mine := tmp_path / "cache/notes.txt").touch()
    assert "The limit is 10 GB (COF_CACHE_GB).\n  segments: 8" in cof("cache")[1]
    assert cof("cache", "--clear")[0] == 0 and list(mine.parent.iterdir()) == [mine]
    assert "segments" not in cof("cache")[1]
    monkeypatch.setenv("COF_CACHE_GB", "5 GB")
    assert "must be a number of gigabytes" in cof("cache")[2]


def test_a_damaged_index_stops_no_run(data, tmp_path, calls, capsys):
    (tmp_path / "cache/entries").mkdir(parents=True)
    (tmp_path / "cache/entries/cache.db").write_text("This is no database. " * 100)
    assert len(segment(data, segmenter=CACHED, out="out"))
    assert capsys.readouterr().err.count("cof cache --clear") == 1
