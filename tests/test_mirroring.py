"""The donor's surroundings must reach the model as they were, or their sway comes out too low."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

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


def test_level_bands_continue_through_a_hole_and_keep_their_texture():
    filled = with_holes_filled(PLACES, DISTANCE > 35).astype(int)
    assert np.array_equal(filled[..., 0], ROWS)
    assert (np.abs(np.diff(filled[..., 1])) == 1).mean() > 0.9  # Neighbours were neighbours, so nothing is stretched.


def test_rows_with_only_a_sliver_are_mirrored_from_other_rows():
    filled = with_holes_filled(PLACES, (ROWS < 30) | (COLUMNS < 2))
    assert np.array_equal(filled[30:60, 2:], PLACES[29::-1, 2:])


@pytest.mark.parametrize(("label", "is_given"), [("subject", True), ("boat", False)])
def test_what_lies_close_to_a_scans_subject_is_given_but_a_rougher_mask_is_trimmed(label, is_given):
    image = np.zeros((100, 100, 3), np.uint8)
    image[DISTANCE <= 27] = 100  # A shadow
    image[DISTANCE <= 22] = 255  # The subject, which reaches a little beyond its mask
    donor = MaskedImage(image, {label: {0: rle.encode(DISTANCE <= 20)}}).around((label,))
    assert donor.filled("surroundings").max() == 100 * is_given
