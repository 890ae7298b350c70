"""Does replacing an image's own cue with another class's change the prediction, to whatever class?"""

from collections.abc import Iterator, Sequence

from cof_mlflow.core.schema import Role
from cof_mlflow.experiments.experiment import Cue, Experiment, Question, Trial, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.transplant import TRANSPLANT_EDIT, Paste, pasted_rows


class Replacement(Experiment):
    name = evidence = "replacement"
    control_role = Role.TRANSPLANT_CONTROL
    wording = Wording(
        change="Replacing '{cue}' with another class's in {class_images}",
        result="changed the prediction",
        control="replacing it with their own class's",
        brief="Replaced",
    )

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        """Where a prediction can change in one way only, the transplants already ask this."""
        return [] if cue.is_look or cue.kept or pool.has_yes_no_answers else [TRANSPLANT_EDIT]

    def count(self, cue: Cue, side: str, pool: ImagePool) -> int:
        own = len(pool.holders(cue.label, side))
        return min(own, len(pool.holders(cue.label, None)) - own) if len(pool.members[side]) > 1 else 0

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        """Where two classes have the cue in every image, these are the transplants' own pictures."""
        cue = question.cue
        if not self.count(cue, side, pool):
            return
        for recipient, donor in zip(pool.holders(cue.label, side), pool.other_holders(cue.label, side), strict=False):
            sources = pool.image_id(donor), pool.image_id(pool.classmate(recipient, cue.label, None))
            job = Paste(pool.image_id(recipient), cue.label, sources, cue.kept, calls=2)
            yield Trial(recipient, donor, *pasted_rows(job), (job,), side)
