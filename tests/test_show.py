import shutil

import numpy as np
import pytest
from PIL import Image
from scenes import PLANTED_FLAGS, scene

from cof_mlflow import CofError, explain, show
from cof_mlflow.report.pictures import PANEL, fit


def test_it_draws_the_random_edit_that_the_model_saw(data):
    seen = []

    def model(images):
        seen.extend(images)
        return (images[:, 12:, 12:].std(axis=(1, 2, 3)) > 40).astype(int)

    run = explain(model, data / "red/1.png", segmenter="grid:2", edit="noise", seed=3, no_controls=True)
    drawn = np.asarray(show(run.run_id, "1.png"))[-12 - PANEL : -12, -12 - PANEL : -12]
    assert np.array_equal(drawn, fit(seen[-1], PANEL))


def test_moved_changed_and_unknown_images(model, data, tmp_path, cof):
    cof("explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--no-samples", "--no-controls")
    assert cof("show", model, "red/1.png", "--out", "new/flip.png")[0] == 0
    assert cof("show", model, "blue/1.png", "--out", "calm.png")[0] == 0
    assert Image.open("new/flip.png").width > 2 * Image.open("calm.png").width
    assert "Did you mean 'red/" in cof("show", model, "red/1.jpg", "--out", "x.png")[2]
    assert "the image itself" in cof("show", model, "red/1.png", "--out", data / "red/1.png")[2]

    moved = shutil.move(data, tmp_path / "moved")
    assert "Give --data" in cof("show", model, "red/1.png", "--out", "x.png")[2]
    for place in (moved, f"{moved}/red/1.png"):
        assert show(model, "red/1.png", data=place).tobytes() == Image.open("new/flip.png").tobytes()
    Image.fromarray(scene("blue")).save(f"{moved}/red/1.png")
    with pytest.raises(CofError, match="as the run saw it"):
        show(model, "red/1.png", data=moved)


def test_an_edit_that_has_changed_is_not_passed_off_as_the_runs(model, data, tmp_path):
    (tmp_path / "mine.py").write_text("def paint(image, segment):\n    image[:] = (0, 0, 255)\n    return image")
    explain(model, data, segmenter="grid:3", edit="python:mine.py:paint", no_controls=True)
    (tmp_path / "mine.py").write_text("def paint(image, segment):\n    return image // 2")
    with pytest.raises(CofError, match="no longer gives the picture"):
        show(model, "red/1.png")


def test_a_script_that_defined_an_edit_is_never_run_again():
    images = np.stack([scene("blue"), scene("red")])
    run = explain(lambda batch: batch[:, 0, 0, 0] > 0, images, segmenter="grid:1", edit=lambda image, _: image * 0)
    assert show(run, 1, data=images[1:]).width > 3 * PANEL
    with pytest.raises(CofError, match="was a function in memory"):
        show(run.run_id, 1, data=images)


@pytest.mark.parametrize("later", [lambda image: image // 2, lambda image: 1 / 0])
def test_a_sample_that_cannot_be_repeated_is_left_out_and_the_run_is_kept(later, model, data, client):
    calls = []

    def edit(image, segment):
        calls.append(segment)
        return scene("blue") if len(calls) <= 8 else later(image)

    run = explain(model, data, segmenter="grid:1", edit=edit, no_controls=True)
    assert run.metrics["cof_counterfactual_rate"] == 0.5 and "samples have no picture" in run.warnings[-1]
    assert client.list_artifacts(run.run_id, "samples") == []
