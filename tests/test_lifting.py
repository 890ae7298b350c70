"""A found mark is given without the photo that its mask also holds, unless that would lose the mark."""

import cv2
import numpy as np
import pytest
from test_mark_colours import COARSE, CROSS, MAGENTA, PLATE, STRIPES, concept, crops, with_cross

from cof_mlflow import ShortcutTest
from cof_mlflow.config.shortcut_test import lifted_marks, opaque_colours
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
    assert ((given.mean(axis=2) - np.mean(BROWN)) * STRIPES)[PLATE & ~NEAR].mean() == pytest.approx(8, abs=1)


@pytest.mark.parametrize(("ink", "donor", "recipient"), [(255, 200, 60), (0, 60, 200), (255, 170, 230)])
def test_translucent_lettering_has_the_contrast_that_it_would_have_if_it_were_drawn_there(ink, donor, recipient):
    def lettered(level):
        return np.where(CROSS[..., None], plain(round(0.7 * level + 0.3 * ink)), plain(level))

    given = lift(lettered(donor), REGION, NONE).onto(plain(recipient), REGION).onto(plain(recipient))
    assert np.abs(given.astype(int) - lettered(recipient)).max() <= 3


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


def test_merged_marks_are_lifted_only_if_each_can_be_and_keep_the_colours_of_all():
    def merged(*opaque):
        marks = [concept(name=f"mark-{number}", opaque=one) for number, one in enumerate(opaque)]
        labels = {"merge": {"logo": [mark.name for mark in marks]}}
        return ShortcutTest(segmenters=Discover(name="discover", concepts=marks), labels=labels)

    dark = np.indices(NONE.shape)[0] < 4
    first, second = encode_colours(dark), encode_colours(~dark)
    assert lifted_marks(merged(first, second))["logo"].all()
    assert lifted_marks(merged(first, None)) == lifted_marks(merged(None, first)) == {}
    assert (opaque_colours(merged(None, first))["logo"] == dark).all()  # An earlier run's pictures can still be drawn.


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


def is_smooth(picture):
    return np.abs(np.diff(picture[80:120, 80:120].astype(int), axis=0)).mean() < 4


def grainy_photos():
    rng = np.random.default_rng(0)
    return [(plain(GREEN) + rng.normal(0, 10, (*CROSS.shape, 1))).clip(0, 255).astype(np.uint8) for _ in range(8)]


def with_flat_plate(picture, colour):
    return np.where(PLATE[..., None], np.uint8(colour), picture)


def test_a_patch_that_is_known_only_by_its_lack_of_detail_is_pasted_whole():
    grainy = grainy_photos()
    copies = [(with_flat_plate(picture, GREEN), COARSE) for picture in grainy]
    assert all(is_smooth(picture) for picture, _ in copies) and not any(map(is_smooth, grainy))
    assert not can_be_lifted(copies, NONE, grainy[::-1], is_smooth)


def test_the_control_of_a_flat_sticker_is_not_flat_too():
    donor, recipient, *_ = grainy_photos()
    mark = lift(with_flat_plate(donor, MAGENTA), REGION, NONE)
    assert is_smooth(mark.onto(recipient, REGION).onto(recipient))
    control = mark.hidden_in(recipient, REGION).onto(recipient)
    assert control[PLATE][:, 1].std() == pytest.approx(10, abs=2) and not is_smooth(control)


def test_a_mark_is_pasted_whole_if_its_detector_finds_it_in_the_controls_too():
    grainy = grainy_photos()
    copies = [(with_flat_plate(picture, MAGENTA), COARSE) for picture in grainy]

    def is_edited(picture):
        return not any((picture == photo).all() for photo in grainy)

    assert can_be_lifted(copies, NONE, grainy[::-1], is_smooth)
    assert not can_be_lifted(copies, NONE, grainy[::-1], is_edited)
