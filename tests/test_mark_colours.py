"""A mark's coarse mask is trimmed to the mark's own colours, unless that would lose some of the mark."""

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.datasets import load_sample_image

from cof_mlflow import ShortcutTest
from cof_mlflow.segmenters.discover import Discover
from cof_mlflow.segmenters.discover.colours import SIDE, Copy, carries_mark, learn_colours, trimmed
from cof_mlflow.segmenters.discover.concept import Concept, decode_colours, encode_colours, encode_detector
from cof_mlflow.tracking.upgrade import short_test_identity

PHOTO, MAGENTA = load_sample_image("china.jpg"), (255, 0, 255)
CROSS, COARSE, PLATE = np.zeros((3, SIDE, SIDE), bool)
CROSS[95:105, 60:140] = CROSS[60:140, 95:105] = COARSE[52:148, 52:148] = PLATE[60:140, 60:140] = True
STRIPES = np.where(np.arange(SIDE) % 2, 1, -1)[:, None]


def crops(seed, count=12):
    rng = np.random.default_rng(seed)
    corners = rng.integers(np.subtract(PHOTO.shape[:2], SIDE), size=(count, 2))
    return [PHOTO[top : top + SIDE, left : left + SIDE] for top, left in corners]


def with_cross(picture, colour=MAGENTA):
    return Copy(np.where(CROSS[..., None], np.uint8(colour), picture), COARSE)


def concept(**more):
    return Concept(number=1, kind="artefact", layer="mark", detectors=[encode_detector(np.ones(5))], **more)


def test_a_cross_keeps_all_of_its_pixels_and_loses_the_photo_between_its_arms():
    colours = learn_colours(map(with_cross, crops(0)))
    for picture in crops(1):
        mask = trimmed(with_cross(picture), colours)
        assert mask[CROSS].all() and mask.sum() < COARSE.sum() / 2


@pytest.mark.parametrize("content", [np.s_[80:120, 80:120], np.s_[60:140, 94:106]], ids=["hole", "band"])
def test_what_a_tag_holds_stays_in_its_mask_though_the_photos_have_that_colour(content):
    def tagged(picture):
        marked = np.where(PLATE[..., None], np.uint8(MAGENTA), picture)
        marked[content] = picture[content]
        return Copy(marked, COARSE)

    colours = learn_colours(map(tagged, crops(0)))
    for picture in crops(1):
        mask = trimmed(tagged(picture), colours)
        assert mask[PLATE].all() and mask.sum() < COARSE.sum()


def test_a_copy_in_a_colour_of_the_photos_keeps_its_whole_mask():
    colours = learn_colours(map(with_cross, crops(0)))
    usual_colour = np.argwhere(~colours)[0] * 16
    copy = with_cross(np.broadcast_to(np.uint8(usual_colour), (SIDE, SIDE, 3)), usual_colour)
    assert np.array_equal(trimmed(copy, colours), COARSE)


@pytest.mark.parametrize("has_faint_plate", [False, True])
def test_trimming_is_refused_if_it_would_leave_a_faint_part_behind(has_faint_plate):
    def marked(picture):
        plate = 6 * has_faint_plate * (STRIPES * PLATE)[..., None]
        return with_cross((picture + plate).clip(0, 255).astype(np.uint8))

    def score(picture):
        """One patch for the cross and one for the plate's stripes. Each is above 0 if most of its part is there."""
        stripes = (picture[..., 1] * STRIPES)[PLATE & ~CROSS].mean() / 6
        return np.array([(picture[CROSS] == MAGENTA).all(axis=1).mean(), stripes * has_faint_plate]) - 0.5

    copies = list(map(marked, crops(0)))
    assert carries_mark(learn_colours(copies), copies, crops(1), score) != has_faint_plate


def test_a_thin_mark_is_trimmed_though_what_lies_beside_it_raises_its_score():
    copies = list(map(with_cross, crops(0)))

    def score(picture):
        beside = max((picture[COARSE] == copy.picture[COARSE]).mean() for copy in copies)
        return np.array([(picture[CROSS] == MAGENTA).all() * (1 + beside) - 0.5])

    assert carries_mark(learn_colours(copies), copies, crops(1), score)


def test_colours_are_stored_whole_and_damaged_ones_are_refused():
    colours = learn_colours(map(with_cross, crops(0)))
    assert np.array_equal(decode_colours(concept(colours=encode_colours(colours)).colours), colours)
    with pytest.raises(ValidationError, match="damaged"):
        concept(colours=encode_colours(colours)[:-8])


def test_only_a_concept_that_has_colours_has_them_in_its_identity():
    colours = encode_colours(learn_colours(map(with_cross, crops(0))))
    kinds = (Discover(name="discover", concepts=[concept(colours=one)]) for one in (None, colours))
    without, with_them = (kind.identity()["concepts"][0] for kind in kinds)
    assert with_them == without | {"colours": colours} and "colours" not in without
    test = ShortcutTest(segmenters=Discover(name="discover", concepts=[concept()]))
    assert short_test_identity(test)["segmenters"][0]["concepts"] == [concept().model_dump(exclude_defaults=True)]
