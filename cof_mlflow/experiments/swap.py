"""Does editing the cue away change the prediction more often than swapping it for another image's copy?

Suppose that a model sees no boat without water, and that every image has water. A transplant only trades one water
for another, and a moved mask lands on the boat. The swap overwrites the same pixels as the edit and keeps the cue.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cof_mlflow.core.schema import Role
from cof_mlflow.cues.pasting import swap
from cof_mlflow.engine.attempts import EditAttempt
from cof_mlflow.experiments.answers import RowKey
from cof_mlflow.experiments.erasing import removing_edits
from cof_mlflow.experiments.experiment import Cue, Experiment, Question, Trial, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.removal import removal_of
from cof_mlflow.experiments.workbench import Job, Workbench

SWAP_EDIT = "swap"


@dataclass(frozen=True)
class Refill(Job):
    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        (recipient, variants), source = bench.for_pasting, bench.source(self.sources[0])
        with variants.timer("edit"):
            recipient, source = recipient.with_context(self.kept), source.with_context(self.kept)
            if self.label not in recipient.labels or self.label not in source.labels:
                return []
            region, patch = swap(self.label, recipient, source)
        attempt = EditAttempt(Role.SWAP, self.label, SWAP_EDIT, source_id=self.sources[0])
        return [attempt.submitted(variants, region, patch)]


class Swap(Experiment):
    name = evidence = "swap"
    control_role = Role.SWAP
    can_convict = False  # An edit that merely looks unnatural gives the same counts as a cue that is needed.
    wording = Wording(
        change="Editing '{cue}' ({edit}) in {class_images}",
        result="changed the prediction",
        control="swapping it for another image's '{cue}'",
        brief="Edited away",
        advice="The model may need it, the edit may look unnatural, or the masks may hold part of the subject. The "
        "report's pictures help to tell. If the model may rely on it, accept it with `cof review`.",
    )

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return removing_edits(cue)

    def count(self, cue: Cue, side: str, pool: ImagePool) -> int:
        return super().count(cue, side, pool) if len(pool.holders(cue.label, None)) > 1 else 0

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        cue = question.cue
        for image in pool.holders(cue.label, side):
            image_id, source_id = pool.image_id(image), pool.image_id(pool.next_holder(cue.label, image))
            change, jobs = removal_of(question, image_id)
            control = RowKey(Role.SWAP, cue.label, SWAP_EDIT, image_id, source_id=source_id)
            refill = Refill(image_id, cue.label, (source_id,), cue.kept)
            yield Trial(image, image, change, control, (*jobs, refill), side, jobs)
