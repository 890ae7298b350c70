"""Makes the picture of a recipe. The trials, the report and `cof show` all get theirs here."""

from collections.abc import Callable

from cof_mlflow._util.hashing import rng_for
from cof_mlflow.config.shortcut_test import ShortcutTest, expected_labels, opaque_colours
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import INPAINT_EDIT, OTHER_BACKDROP_EDIT, Role
from cof_mlflow.core.segment import SURROUNDINGS, segment_of
from cof_mlflow.cues.erasing import as_clouds, as_negative, inpainted
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.looks.compression import COMPRESSION
from cof_mlflow.cues.moved_mask import moved
from cof_mlflow.cues.pasting import MaskedImage, give, resize_region, swap
from cof_mlflow.cues.probes import probes_by_label
from cof_mlflow.cues.probes.overlay import control_of
from cof_mlflow.cues.under_condition import Conditions
from cof_mlflow.engine.editor import Editor
from cof_mlflow.evidence.judging import accepted_cues
from cof_mlflow.imaging.region import Patch, Region, combined

Change = tuple[Region, Patch]


def needs_full_size(recipe: Recipe) -> bool:
    """JPEG blocks exist only at a photo's own size, and the test's own edits are always made at that size."""
    return recipe.label == COMPRESSION.label or recipe.role in (Role.SEGMENT, Role.MOVED_MASK, Role.SET, Role.SET_STEP)


class Renderer:
    def __init__(self, test: ShortcutTest, editor: Editor, load_source: Callable[[str], MaskedImage]) -> None:
        """`load_source` gives any other image that a recipe takes pixels from."""
        self._seed, self._editor, self._load_source = test.seed, editor, load_source
        self._probes, self._subjects = probes_by_label(test.probes), expected_labels(accepted_cues(test))
        self._opaque = opaque_colours(test)
        self._conditions = Conditions(test.conditions, test.backdrop, test.seed)

    def render(self, recipe: Recipe, image: MaskedImage) -> Change:
        """The region of the image that changes, and its new pixels. Raises `EditError` if an edit fails."""
        match recipe.role:
            case Role.SEGMENT | Role.MOVED_MASK | Role.SET | Role.SET_STEP:
                members = recipe.members or [(recipe.segment or 0, recipe.label, recipe.edit)]
                return combined(image.image, [self._edited(recipe, image, *member) for member in members])
            case Role.CONDITION:
                return self._conditions.applied(recipe.label, image, recipe.kept, recipe.image_id)
            case Role.CONDITION_CONTROL:
                return self._region(recipe._replace(role=Role.SWAP, label=SURROUNDINGS), image)
            case Role.PROBE | Role.PROBE_CONTROL:
                seed = self._seed, recipe.image_id
                drawn = self._probes[recipe.label].drawn(image.image, *seed)
                return drawn if recipe.role == Role.PROBE else control_of(image.image, drawn[1], *seed)
            case Role.TRANSPLANT | Role.TRANSPLANT_CONTROL if recipe.source_id is None:
                return self._lifted_mark(recipe, image)
        return self._look(recipe, image) if recipe.look_value is not None else self._region(recipe, image)

    def _edited(self, recipe: Recipe, image: MaskedImage, number: int, label: str, edit: str) -> Change:
        region = image.segment(label, number)
        if recipe.role == Role.MOVED_MASK:
            region = moved(region, rng_for(self._seed, recipe.image_id, int(number)))
        return region, self._editor.patch(edit, image.image, segment_of(label, region), recipe.image_id, int(number))

    def _look(self, recipe: Recipe, image: MaskedImage) -> Change:
        assert recipe.look_value is not None
        whole, look = Region.whole(image.image), LOOKS[recipe.label]
        pixels = look.moved(image.image, recipe.look_value, lambda: self._load_source(str(recipe.source_id)).image)
        return whole, Patch(whole.window, pixels)

    def _lifted_mark(self, recipe: Recipe, image: MaskedImage) -> Change:
        donor = self._load_source(str(recipe.donor_id))
        mark = donor.lifted(recipe.label, self._opaque[recipe.label])
        region = resize_region(donor.region(recipe.label), image.image.shape[:2])
        return region, (mark.onto if recipe.role == Role.TRANSPLANT else mark.hidden_in)(image.image, region)

    def _region(self, recipe: Recipe, image: MaskedImage) -> Change:
        label, image = recipe.label, image.around(recipe.kept)
        source = image if recipe.source_id is None else self._load_source(recipe.source_id).around(recipe.kept)
        if recipe.kept and not all(label in one.labels for one in (image, source)):  # The subject fills the picture.
            return (whole := Region.whole(image.image)), Patch(whole.window, image.image)
        if recipe.role == Role.REMOVAL:
            region = image.region(label)
            if recipe.edit == INPAINT_EDIT:
                return region, inpainted(image.image, region)
            if recipe.edit == OTHER_BACKDROP_EDIT:
                return region, as_clouds(image.image, region, rng_for(self._seed, recipe.image_id, recipe.edit))
            return region, as_negative(image.image, region)
        if recipe.role == Role.SWAP:
            return swap(label, image, source)
        donor = source if recipe.role == Role.TRANSPLANT else self._load_source(str(recipe.donor_id))
        return give(label, image, donor, source, self._subjects)
