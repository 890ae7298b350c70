"""A found mark is given without the photo that its mask also holds, unless that would lose the mark."""

import cv2
import numpy as np
import pytest
from test_mark_colours import COARSE, CROSS, MAGENTA, PLATE, STRIPES, concept, crops, with_cross

from cof_mlflow import ShortcutTest
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import TRANSPLANT_EDIT, Role
from cof_mlflow.cues.lifting import can_be_lifted, lift
from cof_mlflow.cues.pasting import MaskedImage
from cof_mlflow.engine.rendering import Renderer
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Region
from cof_mlflow.segmenters.discover import Discover
from cof_mlflow.segmenters.discover.colours import learn_opaque_colours
from cof_mlflow.segmenters.discover.concept import COLOUR_LEVELS, encode_colours

REGION, GREEN, BROWN = Region.of(COARSE), (40, 160, 40), (120, 90, 60)
NONE = np.zeros([COLOUR_LEVELS] * 3, bool)  # No colour is opaque.
CORE, NEAR = (change(CROSS.view(np.uint8), np.ones((5, 5))) > 0 for change in (cv2.erode, cv2.dilate))


def plain(colour):
    return np.full((*CROSS.shape, 3), colour, np.uint8)


def test_the_mark_arrives_and_the_donors_subject_around_it_does_not():
    for recipient in crops(1):
        given = lift(with_cross(plain(GREEN)).picture, REGION, NONE).onto(recipient, REGION).onto(recipient)
        assert (given[CORE] == MAGENTA).all()
        assert np.abs(given.astype(int) - recipient)[~NEAR].max() <= 3


def test_a_faint_part_beside_a_solid_one_keeps_its_contrast():
    faint = (plain(GREEN) + 8 * (STRIPES * PLATE)[..., None]).astype(np.uint8)
    given = lift(with_cross(faint).picture, REGION, NONE).onto(plain(BROWN), REGION).onto(plain(BROWN))
    assert ((given[..., 0].astype(int) - BROWN[0]) * STRIPES)[PLATE & ~NEAR].mean() == pytest.approx(8, abs=1)


def test_a_plate_that_hardly_stands_out_from_its_photos_arrives_whole():
    def with_plate(level):
        return with_cross(np.where(PLATE[..., None], np.uint8(120), plain(level)))

    copies = list(map(with_plate, range(70, 180, 10)))
    for picture, _ in copies:
        given = lift(picture, REGION, learn_opaque_colours(copies)).onto(plain(10), REGION).onto(plain(10))
        assert (given[64:90, 64:90] == 120).all()


def test_the_photo_behind_a_few_copies_is_not_taken_for_the_marks_own_colour():
    copies = [with_cross(np.where(PLATE[..., None], np.uint8(one), plain(10))) for one in (GREEN, BROWN, (9, 9, 200))]
    assert np.argwhere(learn_opaque_colours(copies)).mean(axis=0) == pytest.approx([15, 0, 15], abs=0.5)


def test_the_control_hides_what_the_mark_would_hide_and_nothing_else():
    recipient = plain(BROWN)
    recipient[97:103, 97:103] = recipient[70:76, 70:76] = 255  # One lies under the cross, and one beside it.
    control = lift(with_cross(plain(GREEN)).picture, REGION, NONE).hidden_in(recipient, REGION).onto(recipient)
    assert np.abs(control[CROSS].astype(int) - BROWN).max() <= 3 and (control[~NEAR] == recipient[~NEAR]).all()


def test_a_recipe_says_whether_its_mark_was_lifted_so_a_stored_run_is_drawn_as_its_model_saw_it():
    donor = MaskedImage(with_cross(plain(GREEN)).picture, {"mark": {0: rle.encode(COARSE)}})
    recipient = MaskedImage(cv2.resize(plain(BROWN), (512, 128)), {})
    test = ShortcutTest(
        segmenters=Discover(name="discover", concepts=[concept(name="mark", opaque=encode_colours(NONE))])
    )
    renderer = Renderer(test, None, lambda _: donor)
    for source_id, between_arms in ((None, BROWN), ("donor", GREEN)):
        recipe = Recipe("recipient", Role.TRANSPLANT, "mark", TRANSPLANT_EDIT, "donor", source_id)
        given = renderer.render(recipe, recipient)[1].onto(recipient.image)
        assert tuple(given[50, 200]) == MAGENTA and given[35, 140] == pytest.approx(between_arms, abs=3)


def test_a_solid_mark_can_be_lifted_unless_there_is_no_picture_to_try_that_on():
    def has_cross(picture):
        return (picture[CORE] == MAGENTA).all()

    copies = list(map(with_cross, crops(0)))
    assert can_be_lifted(copies, NONE, crops(1), has_cross) and not can_be_lifted(copies, NONE, [], has_cross)


@pytest.mark.parametrize("colour", [GREEN, MAGENTA], ids=["lifting loses it", "its control has it too"])
def test_a_patch_that_is_known_by_its_lack_of_detail_is_pasted_whole(colour):
    def is_smooth(picture):
        return np.abs(np.diff(picture[80:120, 80:120].astype(int), axis=0)).mean() < 4

    rng = np.random.default_rng(0)
    grainy = [(plain(GREEN) + rng.normal(0, 10, (*CROSS.shape, 1))).clip(0, 255).astype(np.uint8) for _ in range(8)]
    copies = [(np.where(PLATE[..., None], np.uint8(colour), picture), COARSE) for picture in grainy]
    assert all(is_smooth(picture) for picture, _ in copies) and not any(map(is_smooth, grainy))
    assert not can_be_lifted(copies, NONE, grainy[::-1], is_smooth)
