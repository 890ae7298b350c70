"""Takes all of a cue out of an image at once.

The test's own edits can miss a cue that the model needs: each covers one segment only, and a blur leaves water blue.
"""

from dataclasses import dataclass

from cof_mlflow._util.errors import EditError
from cof_mlflow._util.hashing import rng_for
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import Context, segment_of
from cof_mlflow.cues.moved_mask import moved
from cof_mlflow.edits import EditKind
from cof_mlflow.edits.blur import Blur
from cof_mlflow.edits.grey import Grey
from cof_mlflow.edits.hue import Hue
from cof_mlflow.edits.inpaint import Inpaint
from cof_mlflow.engine.attempts import EditAttempt
from cof_mlflow.experiments.experiment import Cue
from cof_mlflow.experiments.workbench import Job, Workbench
from cof_mlflow.imaging.region import Patch, Region, RGBImage

INPAINT_EDIT, GREY_EDIT, HUE_EDIT = "inpaint (control)", "grey and blur (control)", "hue and blur (control)"
EFFECTS = {
    INPAINT_EDIT: Inpaint.effect,
    GREY_EDIT: "removes a region's colour and its texture",
    HUE_EDIT: "gives a region the opposite colour, and removes its texture",
}
_STEPS: dict[str, list[EditKind]] = {
    INPAINT_EDIT: [Inpaint(name="inpaint")],
    GREY_EDIT: [Blur(name="blur"), Grey(name="grey")],
    HUE_EDIT: [Blur(name="blur"), Hue(name="hue", degrees=180)],
}


def removing_edits(cue: Cue) -> list[str]:
    """The test's edits, and inpainting. That would smear the subject over a large region, which is faded instead."""
    if cue.is_look or cue.kept:
        return []
    return [*cue.edits] if cue.is_large or cue.is_inpainted else [*cue.edits, INPAINT_EDIT]


def erased(edit: str, image: RGBImage, region: Region) -> Patch:
    picture, segment = image, segment_of(edit, region)
    for step in _STEPS[edit]:
        picture = step.build()(picture, segment, context=Context("", rng_for()))
    return region.patch(image, picture[region.window])


def moved_cue(region: Region, seed: int, image_id: str) -> Region:
    return moved(region, rng_for(seed, image_id))


@dataclass(frozen=True)
class Erase(Job):
    """With the role of a moved mask, it erases the same shape elsewhere."""

    edit: str = INPAINT_EDIT
    role: Role = Role.REMOVAL

    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        with bench.variants.timer("edit"):
            recipient = bench.recipient.with_context(self.kept)
            if self.label not in recipient.labels:
                return []
            region = recipient.region(self.label)
            if self.role == Role.MOVED_MASK:
                region = moved_cue(region, bench.test.seed, self.image_id)
            try:
                patch = erased(self.edit, recipient.image, region)
            except EditError as error:
                return [EditAttempt(self.role, self.label, self.edit, error=str(error))]
        return [EditAttempt(self.role, self.label, self.edit).submitted(bench.variants, region, patch)]
