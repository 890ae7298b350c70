"""Does pasting the cue into an image of another class make the model say the class that it came from?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

from cof_mlflow.config.shortcut_test import expected_labels
from cof_mlflow.core.schema import Role
from cof_mlflow.cues.pasting import transplant
from cof_mlflow.engine.attempts import EditAttempt
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.experiments.answers import Answers, RowKey
from cof_mlflow.experiments.experiment import Cue, Experiment, Question, Trial, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.workbench import Job, Workbench
from cof_mlflow.tables.multilabel import is_absence, opposite

TRANSPLANT_EDIT = "transplant"
ROLES = (Role.TRANSPLANT, Role.TRANSPLANT_CONTROL)


@dataclass(frozen=True)
class Paste(Job):
    """A transplant and its control. The sources are the donor, and another image of the recipient's class."""

    edit: str = TRANSPLANT_EDIT

    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        (recipient, variants), donor_id = bench.for_pasting, self.sources[0]
        images = [recipient, *map(bench.source, self.sources)]
        with variants.timer("edit"):
            recipient, donor, classmate = (image.with_context(self.kept) for image in images)
            if self.label not in donor.labels:
                return []
            spared = self.kept or expected_labels(bench.test.expect)
            region, *patches = transplant(self.label, recipient, donor, classmate, spared)
        answer = bench.explained[donor_id].prediction
        attempts = (
            EditAttempt(role, self.label, self.edit, donor_id=donor_id, donor=answer, source_id=source)
            for role, source in zip(ROLES, self.sources, strict=True)
        )
        return [attempt.submitted(variants, region, patch) for attempt, patch in zip(attempts, patches, strict=True)]


def pasted_rows(job: Paste) -> tuple[RowKey, RowKey]:
    """The keys of the change and of the control."""
    donor, classmate = job.sources
    change = RowKey(Role.TRANSPLANT, job.label, job.edit, job.image_id, donor, donor)
    return change, change._replace(role=Role.TRANSPLANT_CONTROL, source_id=classmate)


class Transplant(Experiment):
    name = evidence = "transplant"
    stage, reuses_copies, control_role = Stage.FIRST, True, Role.TRANSPLANT_CONTROL
    wording = Wording(
        change="Pasting '{cue}' into {images} of other classes",
        result="made the model {say} {their_class}",
        control="filling the same area from an image of their own class",
        brief="Pasted into other classes",
    )
    job_type = Paste

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [] if cue.is_look or cue.kept else [TRANSPLANT_EDIT]

    def count(self, cue: Cue, side: str, pool: ImagePool) -> int:
        """A class can be withheld only from the images that have it, and those may be few."""
        copies = super().count(cue, side, pool)
        return min(copies, len(pool.members[opposite(side)])) if is_absence(side) else copies

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        label = question.cue.label
        donors, used_donors, used_recipients = pool.holders(label, side), set(), set()
        for donor, recipient, classmate in pool.shared_pairs(label, side):
            used_donors.add(donor)
            used_recipients.add(recipient)
            yield self.trial(question, donor, recipient, classmate, side, pool)
        unused = (donor for donor in donors if donor not in used_donors)
        recipients = (image for image in pool.outsiders(label, side) if image not in used_recipients)
        for turn in (unused, cycle(donors if question.repeats_copies else ())):
            for donor, recipient in zip(turn, recipients, strict=False):
                yield self.trial(question, donor, recipient, pool.classmate(recipient, label, side), side, pool)

    def trial(
        self, question: Question, donor: int, recipient: int, classmate: int, side: str, pool: ImagePool
    ) -> Trial:
        job = self.job(question, pool.image_id(recipient), (pool.image_id(donor), pool.image_id(classmate)))
        return Trial(donor, recipient, *pasted_rows(job), (job,), side)

    def job(self, question: Question, recipient: str, sources: tuple[str, str]) -> Paste:
        return self.job_type(recipient, question.cue.label, sources, question.cue.kept, calls=2, edit=question.edit)

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        change, control = answers.rows(trial.change), answers.rows(trial.control)
        if not (change and control):
            return None
        return answers.pulls(change[0], trial.side), answers.pulls(control[0], trial.side)
