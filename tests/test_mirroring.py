"""The donor's surroundings must reach the model as they were, or their sway comes out too low."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from rule_models import judged

from cof_mlflow import Segment
from cof_mlflow.cues.mirroring import with_holes_filled
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.imaging import rle

ROWS, COLUMNS = np.indices((100, 100), np.uint8)
PLACES = np.dstack([ROWS, COLUMNS, ROWS])  # Each pixel says where it came from.
DISTANCE = np.hypot(ROWS - 50.0, COLUMNS - 45.0)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=60)).filter(np.any))
def test_the_masked_pixels_stay_and_only_they_are_copied(mask):
    image = PLACES[: mask.shape[0], : mask.shape[1]]
    filled = with_holes_filled(image, mask)
    assert np.array_equal(filled[mask], image[mask])
    assert mask[filled[..., 0], filled[..., 1]].all()


def test_no_texture_is_stretched_into_streaks():
    filled = with_holes_filled(PLACES, DISTANCE > 40)
    for lines in (filled, filled.transpose(1, 0, 2)):
        is_repeated = (lines[1:] == lines[:-1]).all(axis=2)  # Once is usual, where a mirror image begins.
        assert (is_repeated[1:] & is_repeated[:-1]).mean() < 0.005


@pytest.mark.parametrize("turns", range(4))
def test_a_model_that_reads_the_post_that_its_subject_touches_does_not_pass(turns):
    """The post reaches the other subject only if the fill continues it through the rim."""
    images = np.random.default_rng(0).integers(60, 120, (120, 64, 64, 3), np.uint8)
    images[1::2, 44:, 24:40, 2] = 250
    images[:, 20:44, 20:44, 1] = 250
    images[1::2, 20:44, 20:44, 0] = 250

    def model(batch):
        batch = np.rot90(batch, -turns, axes=(1, 2))
        is_on_post = (batch[:, 44:48, 28:36, 2] > 230).mean(axis=(1, 2)) > 0.5
        return (is_on_post | (batch[:, 32, 32, 0] > 230)).astype(int)

    def segmenter(image):
        return [Segment("animal", image[..., 1] > 240)]

    run = judged(model, np.rot90(images, turns, axes=(1, 2)).copy(), segmenters=segmenter, expect="animal")
    assert (run.verdicts["surroundings"], run.gate.outcome) == ("shortcut", "failed")


@pytest.mark.parametrize(("label", "is_given"), [("subject", True), ("boat", False)])
def test_what_lies_close_to_the_subject_is_given_but_more_is_trimmed_around_other_regions(label, is_given):
    image = np.zeros((100, 100, 3), np.uint8)
    image[DISTANCE <= 27] = 100  # A shadow
    image[DISTANCE <= 22] = 255  # The subject, which reaches a little beyond its mask
    donor = MaskedImage(image, {label: {0: rle.encode(DISTANCE <= 20)}}).around((label,))
    assert donor.filled("surroundings").max() == 100 * is_given
