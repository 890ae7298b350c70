"""Does editing the cue away change the prediction more often than the same edit elsewhere in the image?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cof_mlflow._util.hashing import rng_for
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import segment_of
from cof_mlflow.cues.moved_mask import moved
from cof_mlflow.engine.attempts import EditAttempt, try_edits
from cof_mlflow.experiments.answers import Answers, RowKey
from cof_mlflow.experiments.erasing import Erase, removing_edits
from cof_mlflow.experiments.experiment import Cue, Experiment, Question, Trial, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.workbench import Job, Workbench
from cof_mlflow.imaging import rle

_MAX_MOVED_SEGMENTS = 10  # Of one cue in one image, the largest first.


@dataclass(frozen=True)
class MoveMasks(Job):
    """Moves each of the cue's masks elsewhere in the image, and makes the test's edits there."""

    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        masks, attempts = bench.explained[self.image_id].masks[self.label], []
        for number in sorted(masks, key=lambda number: -rle.area(masks[number]))[:_MAX_MOVED_SEGMENTS]:
            with bench.variants.timer("edit"):
                region = moved(rle.region(masks[number]), rng_for(bench.test.seed, self.image_id, number))
            attempts += try_edits(bench.variants, bench.editor, number, segment_of(self.label, region), Role.MOVED_MASK)
        return attempts


def removal_of(question: Question, image_id: str) -> tuple[RowKey, tuple[Job, ...]]:
    """The rows of the change, and the job that makes them. The test's own edits have been made already."""
    cue, edit = question.cue, question.edit
    if edit in cue.edits:
        return RowKey(Role.SEGMENT, cue.label, edit, image_id), ()
    return RowKey(Role.REMOVAL, cue.label, edit, image_id), (Erase(image_id, cue.label, kept=cue.kept, edit=edit),)


class Removal(Experiment):
    name, evidence, control_role = "removal", "moved mask", Role.MOVED_MASK
    wording = Wording(
        change="Editing '{cue}' ({edit}) in {class_images}",
        result="changed the prediction",
        control="the same edit elsewhere in each image",
        brief="Edited away",
    )

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return removing_edits(cue)

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        cue = question.cue
        for image in pool.holders(cue.label, side):
            change, jobs = removal_of(question, image_id := pool.image_id(image))
            calls = min(_MAX_MOVED_SEGMENTS, pool.segments(cue.label, image)) * len(cue.edits)
            control: Job = MoveMasks(image_id, cue.label, calls=calls)
            if jobs:
                control = Erase(image_id, cue.label, edit=question.edit, role=Role.MOVED_MASK)
            yield Trial(image, image, change, change._replace(role=Role.MOVED_MASK), (*jobs, control), side, jobs)

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        """An image counts as flipped if any of the cue's segments flips it, in place or moved."""
        control = answers.rows(trial.control)
        segments = {row["segment"] for row in control}
        if not (change := [row for row in answers.rows(trial.change) if row["segment"] in segments]):
            return None
        return answers.flips(change, trial.side), answers.flips(control, trial.side)
