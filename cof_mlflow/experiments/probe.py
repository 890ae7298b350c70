"""Does drawing a known artefact into images pull them toward one class, more than a control does?

Which class that might be is not known beforehand, and no image need have it. `execution/probing.py` chooses a few.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cof_mlflow.core.schema import PROBE_EDIT, Role
from cof_mlflow.cues.probes import probes_by_label
from cof_mlflow.cues.probes.overlay import control_of
from cof_mlflow.engine.attempts import EditAttempt
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.evidence.rule import ALLOWANCE
from cof_mlflow.experiments.answers import Answers, RowKey
from cof_mlflow.experiments.experiment import Cue, Experiment, Question, Target, Trial, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.workbench import Job, Workbench
from cof_mlflow.imaging.region import Patch, Region

UNCHANGED_EDIT = "none"
LEAST_CLASSES_PASSED = 10


@dataclass(frozen=True)
class DrawProbe(Job):
    with_control: bool = False
    ranked_ids: Sequence[int] = ()
    ranked_classes: tuple[str, ...] | None = None

    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        (recipient, variants), seed = bench.for_pasting, (bench.test.seed, self.image_id)
        with variants.timer("edit"):
            changes = {Role.PROBE: probes_by_label(bench.test.probes)[self.label].drawn(recipient.image, *seed)}
            if self.with_control:
                changes[Role.PROBE_CONTROL] = control_of(recipient.image, changes[Role.PROBE][1], *seed)
        shared = EditAttempt(
            Role.PROBE, self.label, PROBE_EDIT, ranked_ids=self.ranked_ids, ranked_classes=self.ranked_classes
        )
        return [replace(shared, role=role).submitted(variants, *change) for role, change in changes.items()]


@dataclass(frozen=True)
class RankUnchanged(DrawProbe):
    """Records every class's rank in the image as it is."""

    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        whole, attempt = (
            Region.whole(bench.recipient.image),
            EditAttempt(Role.PROBE_CONTROL, self.label, UNCHANGED_EDIT),
        )
        unchanged = Patch(whole.window, bench.recipient.image)
        return [replace(attempt, ranked_ids=self.ranked_ids).submitted(bench.variants, whole, unchanged)]


def is_lifted(rank: Any, before: Any) -> Any:
    """Whether a class has passed half of the classes that stood before it, and at least ten. Arrays work too."""
    return before - rank >= np.maximum(before / 2, LEAST_CLASSES_PASSED)


class ProbeInPredictions(Experiment):
    name = evidence = "probe"
    stage, control_role, brings_cue, is_guess = Stage.PROBES, Role.PROBE_CONTROL, True, True
    wording = Wording(
        change="Drawing '{cue}' into {images}",
        result="made the model {say} {their_class}",
        control="a scrambled change of the same area and contrast",
        brief="Drawn in",
    )

    def targets(self, cue: Cue) -> dict[str, Target]:
        return {target.side: target for target in cue.targets if target.class_id is None}

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [PROBE_EDIT]

    def questions(self, cue: Cue, pool: ImagePool) -> Iterator[Question]:
        for side, target in self.targets(cue).items():
            yield Question(self, cue, side, PROBE_EDIT, len(target.recipients), target.flips)

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        """All of a probe's questions share their pictures."""
        cue = question.cue
        ranked = {target.side: target.class_id for target in cue.targets if target.class_id is not None}
        for image in self.targets(cue)[side].recipients:
            job = DrawProbe(pool.image_id(image), cue.label, calls=2, with_control=True)
            job = replace(job, ranked_ids=tuple(ranked.values()), ranked_classes=tuple(ranked) or None)
            change = RowKey(Role.PROBE, cue.label, PROBE_EDIT, job.image_id)
            yield Trial(image, image, change, change._replace(role=Role.PROBE_CONTROL), (job,), side)

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        change, control = answers.rows(trial.change), answers.rows(trial.control)
        if not (change and control and trial.side):
            return None
        return answers.gives(change[0], trial.side), answers.gives(control[0], trial.side)


class ProbeInRanks(ProbeInPredictions):
    """Among a thousand classes a watermark seldom wins against the subject, but it lifts its class past hundreds."""

    name = evidence = "probe in ranks"
    allowance = ALLOWANCE  # Any mark resembles a few of so many classes a little.
    wording = ProbeInPredictions.wording._replace(
        result="made the model rank {their_class} at least twice as high as in the other picture",
        brief="Drawn in, by the class's rank",
        sways="lifts the class far up the model's ranking in",
    )

    def targets(self, cue: Cue) -> dict[str, Target]:
        return {target.side: target for target in cue.targets if target.class_id is not None}

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        change, control = answers.rows(trial.change), answers.rows(trial.control)
        if not (change and control):
            return None
        own, other = (row["class_ranks"][row["ranked_classes"].index(trial.side)] for row in (change[0], control[0]))
        return is_lifted(own, other), is_lifted(other, own)
