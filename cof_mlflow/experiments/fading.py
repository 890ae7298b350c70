"""Does the model need a large cue that none of the test's edits removes, as a blur leaves water blue?

Any way to take a region's colour away gives an unnatural picture, which can mislead a sound model. So it is done in
two ways, and a trial counts only if both change the prediction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cof_mlflow.experiments.answers import Answers
from cof_mlflow.experiments.erasing import GREY_EDIT, HUE_EDIT
from cof_mlflow.experiments.experiment import Cue, Question, Trial
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.removal import removal_of
from cof_mlflow.experiments.swap import Swap


class Fading(Swap):
    name = "fading"
    wording = Swap.wording._replace(
        change="Blurring '{cue}' in {class_images}, once in grey and once in the opposite colour,",
        result="changed the prediction both times",
    )

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [GREY_EDIT] if cue.is_large and not cue.kept else []

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        for trial in super().draw(question, side, pool):
            _, jobs = removal_of(replace(question, edit=HUE_EDIT), trial.change.image_id)
            yield trial._replace(jobs=trial.jobs + jobs)

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        in_grey = super().outcome(trial, answers)
        in_colour = super().outcome(trial._replace(change=trial.change._replace(edit=HUE_EDIT)), answers)
        return in_grey and in_colour and min(in_grey, in_colour)
