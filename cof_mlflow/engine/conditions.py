"""Chooses the pictures that measure a test's conditions."""

from cof_mlflow._util.errors import CofError, EditError, ImageError
from cof_mlflow._util.hashing import path_digest, rng_for
from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, expected_labels, has_whole_subject
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import CONDITION_EDIT, Role
from cof_mlflow.core.segment import SURROUNDINGS, Context, segment_of
from cof_mlflow.cues.conditions import BACKDROP, BUILT_IN, OTHER_SURROUNDINGS
from cof_mlflow.datasets import open_dataset
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.cue_facts import CueFacts
from cof_mlflow.engine.preflight import example_images
from cof_mlflow.evidence.judging import accepted_cues
from cof_mlflow.evidence.questions import CueType
from cof_mlflow.imaging.region import Region

_PICTURES, _LEAST_IMAGES = 800, 100  # For all conditions together, and for each.


def check_conditions(test: ShortcutTest, dataset: Dataset) -> None:
    """Fails before the long work on a condition of the user's own that cannot be measured."""
    own = [one for one in test.conditions if one.name not in BUILT_IN]
    around = [one.name for one in own if one.needs_subject] + [BACKDROP] * (test.backdrop is not None)
    if around and (has_whole_subject(test) or not (test.subject or test.expect or discover_of(test))):
        raise CofError(
            f"The condition '{around[0]}' changes what surrounds the subject, and this test has no such part. "
            "Give --subject with masks, or --expect."
        )
    for item in open_dataset(test.backdrop).items if test.backdrop else ():
        try:
            item.load()
        except ImageError as error:
            raise CofError(f"--backdrop: {item.image_id} cannot be read: {error}.") from None
    for image in [item.load() for item in example_images(dataset, 1)] if own else ():
        for condition in own:
            whole, context = segment_of(condition.name, Region.whole(image)), Context("", rng_for(test.seed))
            try:
                condition.build()(image, whole, context=context)
            except EditError as error:
                raise CofError(f"The condition '{condition.name}' failed on an image: {error}") from None


def condition_recipes(test: ShortcutTest, facts: CueFacts) -> list[Recipe]:
    """The images come in the seeded order, which no prediction affects, so all versions get the same ones."""
    pool, regions = facts.pool, {cue.label for cue in facts.cues if cue.type in (CueType.REGION, CueType.PART)}
    kept = tuple(sorted(regions.intersection(expected_labels(accepted_cues(test))) - {SURROUNDINGS}))
    pool.add_surroundings(kept)
    with_subject = pool.holders(SURROUNDINGS)
    conditions = [one for one in test.conditions if one.name != OTHER_SURROUNDINGS]
    size, recipes = max(_LEAST_IMAGES, _PICTURES // max(1, len(conditions))), []
    for condition in conditions:
        images, around = (with_subject, kept) if condition.needs_subject else (range(len(pool)), ())
        recipes += [
            Recipe(pool.image_id(image), Role.CONDITION, condition.name, CONDITION_EDIT, kept=around)
            for image in images[:size]
        ]
    if test.backdrop and not with_subject:
        logger.warning("No image has a mask of the subject, so the backdrop is not measured.")
    edit = f"photos {path_digest(test.backdrop)[:12]}" if test.backdrop else ""
    for image in with_subject[: _PICTURES // 2] if test.backdrop else ():
        change = Recipe(pool.image_id(image), Role.CONDITION, BACKDROP, edit, kept=kept)
        classmate_id = pool.image_id(pool.like(image, SURROUNDINGS))
        recipes += [change, change._replace(role=Role.CONDITION_CONTROL, source_id=classmate_id)]
    return recipes
